"""A rule for a reader who has not seen the contract."""

from spangate.contract.rule import KINDS, Rule
from spangate.core.yamltext import flow

# For a rule without a description. Its definition, beside this, has the tools and the numbers.
MEANINGS = {
    "allow_tools": "The agent uses only these tools.",
    "forbid_tools": "The agent never attempts these tools.",
    "require_tools": "The agent successfully calls one of these tools.",
    "require_before": "This tool is called only after the earlier one has succeeded.",
    "require_after": "A call of this tool is followed by a successful call of the other.",
    "require_approval": "This tool runs only once it has been approved.",
    "order": "These tools are called in this order.",
    "grounded": "These arguments hold only values that the agent was given earlier.",
    "compare": "This argument passes the comparison.",
    "valid_arguments": "A call's arguments fit the tool's schema.",
    "at_most": "This tool is called no more often than this.",
    "at_most_once": "The same call of this tool never succeeds twice.",
    "no_blind_retry": "A failed call is not repeated unchanged.",
    "safe_retry": "A call that may have had its effect is repeated only with an idempotency key, or after checking.",
    "no_loops": "The agent does not keep repeating the same calls.",
    "budget": "A run stays within these limits.",
    "answer": "The final answer meets these conditions.",
    "supported_claim": "The agent says this only when a tool's result supports it.",
    "sql": "This query finds nothing in the run.",
    "any_of": "At least one of these alternatives holds.",
}


def stated(rule: Rule) -> dict[str, str]:
    written = rule.model_dump(mode="json", exclude_defaults=True, include={*KINDS, "scope", "when", "families"})
    kind = next(kind for kind in KINDS if getattr(rule, kind) is not None)
    return {
        "id": rule.id,
        "severity": rule.severity,
        "meaning": rule.description or MEANINGS[kind],
        "definition": "\n".join(f"{key}: {value if key == 'sql' else flow(value)}" for key, value in written.items()),
    }
