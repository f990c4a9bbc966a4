"""A rule's findings as one query over a store's tables. The evaluator's own SQL scripts become its CTEs."""

import re

from spangate import scoring
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core import duck
from spangate.scoring import compiler, evaluator
from spangate.scoring.sampled_results import SampledResults
from spangate.scoring.selection import EVERYTHING

# The query of each table, in an order in which none reads a later one.
Tables = dict[str, str]

_CREATE = re.compile(r"CREATE (?:OR REPLACE TEMP )?(?:TABLE|VIEW) (\w+) AS\s(.*?);$", re.DOTALL | re.MULTILINE)
_SHOWN = "run_id, rule_id, severity, verdict, step, step_name, span_id, reason, executed"
# As `context.with_gaps`: a run that was removed stands in its conversation as one whose content is gone.
_OTHER_RUNS = """
    FROM stored_runs SEMI JOIN given_runs USING (conversation_id) ANTI JOIN given_runs USING (run_id)
    UNION ALL BY NAME
    SELECT 'removed from ' || conversation_id AS run_id, conversation_id, start_time, start_time AS sampled_at
    FROM stored_gaps SEMI JOIN given_runs USING (conversation_id)
"""
# As `evaluator.unsettled`.
_ATTEMPTS = """
    SELECT * REPLACE (CASE
        WHEN source = 'messages' AND run_id IN (SELECT run_id FROM runs WHERE evidence = 'partial') THEN 'requested'
        ELSE status
    END AS status)
    FROM steps
"""
_WITH_TOOL_ERRORS = """
    SELECT * EXCLUDE (failures) REPLACE (CASE
        WHEN tool_errors + coalesce(failures, 0) > 0 OR run_id NOT IN (SELECT run_id FROM reported WHERE NOT certain)
        THEN tool_errors + coalesce(failures, 0)
    END AS tool_errors)
    FROM {runs} LEFT JOIN (SELECT run_id, count(*) AS failures FROM failed GROUP BY run_id) USING (run_id)
"""
_WITHOUT_CONVERSATIONS = {
    "after_gaps": "SELECT run_id FROM runs WHERE false",
    "whole_conversations": "SELECT run_id, 0 AS last_heard, false AS has_gap FROM runs WHERE false",
}


def findings(contract: Contract, rule: Rule, values: duck.Parameters) -> str:
    """Follows `Evaluator.check`, but for a rule that crashes: here that is the query's error."""
    offences = f"""
        SELECT {values.bind(rule.id)} AS rule_id, run_id, step::BIGINT AS step, violated::BOOLEAN AS violated,
            reason::VARCHAR AS reason, false AS crashed
        FROM (
            -- The rule itself: every step that breaks it, or may.
            {compiler.offences(rule, values)}
        )
    """
    selected = compiler.selected_runs("stored_runs", contract.applies_to, EVERYTHING, values)
    tables = {
        "given_runs": selected or "FROM stored_runs",
        "other_runs": _OTHER_RUNS if rule.kind.looks_back else "FROM stored_runs WHERE false",
        "given_related_runs": "FROM given_runs UNION ALL BY NAME FROM other_runs",
        "given_steps": "FROM stored_steps SEMI JOIN given_related_runs USING (run_id)",
        **({"reported": compiler.reported_failures(contract, values)} if contract.failed_when else {}),
        **_laid_out(contract, rule, evaluator.SEEN_FAILURES),
        "found": offences,
    }
    latest = "found"
    for least, failures in evaluator.SUPPOSED_FAILURES.items() if contract.failed_when else ():
        supposed = _with(_laid_out(contract, rule, failures), offences)
        compared = {"offences_so_far": f"FROM {latest}", "offences": supposed}
        latest = f"found_supposing_failures_{least}"
        tables[latest] = _with(compared, _script("failures_unseen.sql")["offences"])
    scope = compiler.runs_in_scope(rule, values) or "SELECT run_id, true AS applies FROM runs"
    tables |= {
        "offences": f"FROM {latest}",
        "skips": f"SELECT {values.bind(rule.id)} AS rule_id, run_id FROM ({scope}) WHERE NOT applies",
        "rules": _row(evaluator.describe([rule]).to_pylist()[0], values),
        "rule_digests": _row(SampledResults(contract, [rule]).digests()[0], values),
    }
    recalled, first = _script("sampled_results.sql"), _text("findings.sql")
    judged = _with({"offences": "FROM recalled_offences", "skips": "FROM recalled_skips"}, f"FROM (\n{first}\n)")
    return _with(tables | recalled, f"SELECT {_SHOWN}\nFROM (\n{judged}\n)\nORDER BY run_id")


def _laid_out(contract: Contract, rule: Rule, failures: str) -> Tables:
    """The tables that rules read. `failures` says which of the steps in `reported` count as failed."""
    tables = {"known_steps": "FROM given_steps", "runs": "FROM given_runs", "related_runs": "FROM given_related_runs"}
    if contract.failed_when:
        tables = {
            "failed": f"FROM reported {failures}",
            "known_steps": _text("failed_steps.sql"),
            "runs": _WITH_TOOL_ERRORS.format(runs="given_runs"),
            "related_runs": _WITH_TOOL_ERRORS.format(runs="given_related_runs"),
        }
    tables |= {"steps": "FROM known_steps SEMI JOIN runs USING (run_id)", "attempts": _ATTEMPTS}
    tables |= _script("prepare.sql")
    return tables | (_script("conversations.sql") if rule.kind.looks_back else _WITHOUT_CONVERSATIONS)


def _with(tables: Tables, query: str) -> str:
    """`query`, after those of the tables that it needs."""
    needed, words = [], set(re.findall(r"\w+", query.lower()))
    for name, definition in reversed(tables.items()):
        if name in words:
            needed.append(f"{name} AS (\n{definition}\n)")
            words.update(re.findall(r"\w+", definition.lower()))
    return "WITH " + ",\n".join(reversed(needed)) + f"\n{query}" if needed else query


def _row(fields: dict[str, object], values: duck.Parameters) -> str:
    return "SELECT " + ", ".join(f"{values.bind(value)} AS {name}" for name, value in fields.items())


def _text(name: str) -> str:
    return duck.load(scoring.__name__, name)


def _script(name: str) -> Tables:
    return dict(_CREATE.findall(_text(name)))
