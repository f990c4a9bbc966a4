"""CrewAI, which has no spans of its own: what it adds to those of OpenInference and OpenLLMetry."""

from spangate.core import duck
from spangate.trajectory.dialects.dialect import Dialect

# How CrewAI tells the model that a call failed or was not made. OpenLLMetry and OpenLIT record nothing else of it.
FAILED_REPLY = (
    r"^\s*(Error executing tool[:.] |I encountered an error while trying to use the tool\."
    r"|Tool execution blocked by hook\.|I tried reusing the same input, |You tried to use the tool )"
)
_FROM_CREWAI = "starts_with({span:scope_name}, 'openinference.instrumentation.crewai')"
_ARGUMENTS = "nullif(regexp_extract(field({input.value}, '$.calling'), '(?s)^tool_name=.*? arguments=(.*)', 1), '')"
_REQUEST = '{"id": "VARCHAR", "function": {"name": "VARCHAR", "arguments": "VARCHAR"}}'
_REQUESTS = f"from_json({{output.value}}, '[{_REQUEST}]')"


def _of_crew(value: str) -> str:
    return f"CASE WHEN {{openinference.span.kind}} IS NOT NULL AND {_FROM_CREWAI} THEN {value} END"


def _usage(name: str) -> tuple[str, ...]:
    """The crew's total. CrewAI leaves it at 0 for a model that reports none."""
    return (
        rf"nullif(regexp_extract({{crewai.crew.token_usage}}, '\b{name}=(\d+)', 1), '0')",
        _of_crew(f"nullif(field({{output.value}}, '$.token_usage.{name}'), '0')"),
    )


DIALECTS = (
    Dialect(
        "crewai",
        None,
        {
            "agent": (
                "{crewai.agent.role}",
                f"CASE WHEN {{graph.node.id}} <> '' AND {_FROM_CREWAI} THEN {{graph.node.id}} END",
            ),
            # Early versions of OpenInference trace the method that runs a tool, which catches the tool's errors.
            "arguments": _of_crew(f"coalesce(from_python({_ARGUMENTS}), {_ARGUMENTS})"),
            "failed": _of_crew(f"nullif(regexp_matches({{output.value}}, {duck.literal(FAILED_REPLY)}), false)"),
            "input_tokens": _usage("prompt_tokens"),
            "cached_tokens": _usage("cached_prompt_tokens"),
            "output_tokens": _usage("completion_tokens"),
            "output": (
                "said('assistant', {crewai.crew.result})",
                # The output of a crew, a task or an agent.
                _of_crew("said('assistant', field({output.value}, '$.raw'))"),
                # The event listener gives a model's tool requests here only.
                _of_crew(
                    f"CASE WHEN json_exists({{output.value}}, '$[0].function.name') THEN list_transform({_REQUESTS},"
                    " lambda c: part('call', 'assistant', c.id, c.function.name, c.function.arguments)) END"
                ),
            ),
        },
    ),
)
