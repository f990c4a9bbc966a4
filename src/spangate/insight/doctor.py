"""What has arrived in a store, what keeps it from being scored, and how to fix each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from spangate.core import clock, duck
from spangate.core.jsontext import rows_of
from spangate.evidence.concern import Concern
from spangate.evidence.review import review
from spangate.evidence.subject import Subject
from spangate.insight import capture_advice, unread_shapes
from spangate.reports.doctor import DoctorReport, ExaminedRelease, Problem
from spangate.scoring import coverage
from spangate.scoring.scorecard import SCHEMA_VERSION

_MOST_EXAMPLES = 3

_WITHOUT_CONTENT = """
    sampled_at IS NULL AND (
        model_calls > 0 AND final_answer IS NULL
            AND run_id NOT IN (SELECT run_id FROM steps WHERE user_input IS NOT NULL OR requested_by IS NOT NULL)
        OR run_id IN (SELECT run_id FROM steps WHERE kind = 'tool' AND arguments IS NULL)
    )
"""
# The spans of the steps that lack content, with their run's dialect.
_SILENT_SPANS = f"""
    SELECT run_id, dialect, trace_id, span_id
    FROM steps JOIN (SELECT run_id, dialect FROM runs WHERE {_WITHOUT_CONTENT}) USING (run_id)
    WHERE kind = 'tool' AND arguments IS NULL OR kind = 'model' AND result IS NULL AND user_input IS NULL
"""
_CAPTURE_SOURCES = f"""
    SELECT DISTINCT scope_name, dialect FROM ({_SILENT_SPANS}) LEFT JOIN stored_spans USING (trace_id, span_id)
"""
_REFERENCES = [f"gen_ai.{side}.messages{mark}ref" for side in ("input", "output") for mark in "._"]
_BY_REFERENCE = f"""
    run_id IN (
        SELECT run_id FROM steps WHERE trace_id IN (
            SELECT trace_id
            FROM (SELECT trace_id, attributes FROM stored_spans UNION ALL SELECT trace_id, attributes FROM stored_logs)
            SEMI JOIN ({_SILENT_SPANS}) USING (trace_id)
            WHERE list_has_any(map_keys(attributes), {_REFERENCES})
        )
    )
"""

# By `outcome.eligible`: as the given contract has it for the runs in `assessed`, else as every contract that scored it.
_NEEDS_OUTCOME = """
    run_id NOT IN (
        SELECT run_id FROM assessed GROUP BY run_id HAVING NOT bool_or(eligible)
        UNION ALL
        SELECT run_id FROM scores ANTI JOIN assessed USING (run_id) GROUP BY run_id HAVING NOT bool_or(eligible)
    )
"""
_ASSESSED = pa.schema({"run_id": pa.string(), "eligible": pa.bool_()})


@dataclass(frozen=True)
class _Check:
    id: str
    # Gives the `name` of each thing that has the problem.
    query: str
    problem: str
    fix: str | Callable[[duck.Connection], str]
    most_examples: int = _MOST_EXAMPLES


def _runs(condition: str) -> str:
    return f"SELECT run_id AS name FROM runs WHERE {condition}"


_CHECKS = (
    _Check(
        "no_agent_spans",
        "SELECT DISTINCT scope_name AS name FROM stored_spans WHERE NOT EXISTS (FROM runs)",
        "Spans arrived from these instrumentations, and none is an agent, model or tool span",
        "Turn on the framework's own tracing. docs/instrumenting.md has the lines for each.",
    ),
    _Check(
        "content_capture_off",
        _runs(f"{_WITHOUT_CONTENT} AND NOT {_BY_REFERENCE}"),
        "Content capture is off: runs lack messages or tool arguments, so rules and claims that need them are unknown",
        lambda db: capture_advice.for_sources(db.sql(_CAPTURE_SOURCES).fetchall() or [(None, None)]),
    ),
    _Check(
        "content_by_reference",
        _runs(_BY_REFERENCE),
        "Content is stored elsewhere, and spans only refer to it, so rules and claims that need it are unknown",
        capture_advice.BY_REFERENCE,
    ),
    _Check(
        "unread_spans",
        _runs("unread_spans > 0"),
        "Runs have spans that look like tool or model calls and were not read, so they are partial",
        "Check these entries and add them to the settings. For a shape that is no call, keep the lines that select it "
        'and set kind = "none".',
    ),
    _Check(
        "no_release",
        _runs("release IS NULL"),
        "Runs name no release, so no gate or canary can select them",
        "Set OTEL_RESOURCE_ATTRIBUTES=service.version=YOUR_RELEASE.",
    ),
    _Check(
        "no_root_span",
        _runs("evidence_gap LIKE '% span has not arrived'"),
        "Runs lack their root span or a parent span, so they are partial",
        "Shut the tracer provider down before the process exits, and filter no span out of an agent's trace. "
        "A run in progress looks the same.",
    ),
    _Check(
        "lone_model_calls",
        _runs(
            "model_calls = 1 AND run_id IN (SELECT run_id FROM steps WHERE status = 'requested') AND run_id IN "
            "(SELECT trace_id FROM stored_spans GROUP BY 1 HAVING count(DISTINCT span_id) = 1)"
        ),
        "Model calls have no root span around them, so each is a run of its own",
        "Start one span around each request, as spangate.instrument.run does.",
    ),
    _Check(
        "dropped_attributes",
        "SELECT DISTINCT run_id AS name FROM (SELECT *, unnest(trace_ids) AS trace_id FROM runs) "
        "SEMI JOIN (FROM stored_spans WHERE dropped_attributes + dropped_events > 0 "
        "AND scope_name IS DISTINCT FROM 'spangate.evals') USING (trace_id) "
        "WHERE evidence = 'partial'",
        "Spans report dropped attributes or events, so their runs are partial",
        "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT; the default of 128 is soon reached.",
    ),
    _Check(
        "other_gaps",
        "SELECT run_id || ': ' || evidence_gap AS name FROM runs "
        "WHERE evidence_gap NOT LIKE '% span has not arrived' AND evidence_gap NOT LIKE '% dropped %' "
        "AND evidence_gap NOT LIKE '% not read'",
        "Runs are partial for other reasons",
        "spangate show RUN_ID prints what did arrive.",
    ),
    _Check(
        "no_tokens",
        _runs("model_calls > 0 AND input_tokens IS NULL"),
        "Runs lack token counts, so token budgets are unknown",
        "When streaming, ask the provider to include usage.",
    ),
    _Check(
        "unpriced_models",
        "SELECT DISTINCT name FROM steps SEMI JOIN (FROM runs WHERE cost_usd IS NULL) USING (run_id) "
        "WHERE kind = 'model' AND cost_usd IS NULL AND input_tokens IS NOT NULL AND output_tokens IS NOT NULL",
        "Models have no known price, so their runs have no cost",
        "Give each a price under [prices] in the settings, or upgrade genai-prices and run: spangate store rebuild",
        most_examples=20,
    ),
    _Check(
        "no_outcomes",
        _runs(f"run_id NOT IN (SELECT run_id FROM outcomes WHERE run_id IS NOT NULL) AND {_NEEDS_OUTCOME}"),
        "Runs have no outcome, so they cannot be verified",
        "Have something other than the agent check the state, and load its findings with spangate outcomes.",
    ),
    _Check(
        "unmatched_outcomes",
        "SELECT DISTINCT coalesce(run_id, key::VARCHAR) AS name "
        "FROM outcomes ANTI JOIN runs USING (run_id) WHERE run_id IS NOT NULL OR given_run_id IS NULL",
        "Outcomes match no run, so they count as lost runs",
        "Give the run the same eval.run.id, or the same eval.key.* attributes and a start before the outcome's time.",
    ),
    _Check(
        "outcomes_of_other_executions",
        "SELECT DISTINCT given_run_id AS name FROM outcomes WHERE run_id IS NULL AND given_run_id IS NOT NULL",
        "Outcomes have a run's id and do not verify it: they predate it, name another release, or fit two executions",
        "Give each execution its own eval.run.id, or give each outcome its observed_at and release.",
    ),
)

_SOURCES = """
    SELECT agent, release, dialect, framework, framework_version, count(*) AS runs,
        sum(model_calls)::BIGINT AS model_calls, sum(tool_calls)::BIGINT AS tool_calls,
        max(last_received_at) AS last_received_at
    FROM runs GROUP BY ALL ORDER BY last_received_at DESC, runs DESC, agent, release, dialect LIMIT 50
"""


def releases(db: duck.Connection) -> list[str]:
    """The latest first."""
    return list(dict.fromkeys(filter(None, duck.fetch(db, _SOURCES)["release"].to_pylist())))


def narrow_to_arrivals(db: duck.Connection, since: datetime) -> None:
    """Make the views of spans, logs and runs in `db` leave out what was received earlier."""
    for table, column in (("spans", "received_at"), ("logs", "received_at"), ("runs", "last_received_at")):
        db.execute(f"ALTER VIEW stored_{table} RENAME TO whole_{table}")
        db.execute(f"CREATE VIEW stored_{table} AS FROM whole_{table} WHERE {column} >= '{clock.iso(since)}'")


def examine(db: duck.Connection, subjects: Iterable[Subject] = ()) -> DoctorReport:
    """`db` has the store's views. The contract of the `subjects` says which of their runs need an outcome."""
    assessed = [each.runs.select(run_id="run_id", eligible="eligible").to_arrow() for each in subjects if each.runs]
    db.register("assessed", pa.concat_tables(rows.cast(_ASSESSED) for rows in (_ASSESSED.empty_table(), *assessed)))
    counts = ", ".join(f"(SELECT count(*) FROM {name}) AS {name}" for name in ("spans", "logs", "runs", "outcomes"))
    (arrived,) = rows_of(duck.fetch(db, f"SELECT {counts}"))
    problems = [problem for check in _CHECKS if (problem := _apply(db, check))]
    for problem in problems:
        if problem["id"] == "unread_spans":
            shapes = unread_shapes.of_store(db)
            problem |= {"shapes": shapes, "settings": unread_shapes.as_settings(shapes)}
    if not arrived["spans"] and not arrived["runs"]:
        fix = "Run spangate serve, and set OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 for the agent."
        problems.insert(0, {"id": "no_spans", "count": 0, "problem": "No span has arrived", "fix": fix, "examples": []})
    sources = list(rows_of(duck.fetch(db, _SOURCES)))
    return {"schema_version": SCHEMA_VERSION, "arrived": arrived, "sources": sources, "problems": problems}


def with_contract(report: DoctorReport, subjects: Iterable[Subject]) -> DoctorReport:
    """Add each release's doubts and warnings to the problems, and what the rules examined in it."""
    problems = list(report["problems"])
    examined: dict[str, ExaminedRelease] = {}
    for subject in subjects:
        found = review(subject)
        concerns = found.doubts | found.warnings
        if not subject.runs:
            concerns["no_runs"] = Concern("doubt", "No run counts.", "Check applies_to, and the release's name.")
        examined[subject.release] = {
            "runs": len(subject.runs),
            "coverage": coverage.of_rules(subject.contract, subject.runs),
        }
        problems += [
            {
                "id": id_,
                "count": 0,
                "problem": f"Release {subject.release}, a {each.level}: {each.cause.removesuffix('.')}",
                "fix": each.fix,
                "examples": each.example_runs[:_MOST_EXAMPLES],
                "release": subject.release,
                "level": each.level,
            }
            for id_, each in concerns.items()
        ]
    return report | {"problems": problems, "releases": examined}


def _apply(db: duck.Connection, check: _Check) -> Problem | None:
    summary = f"SELECT count(*) AS count, min(name, {check.most_examples}) AS examples"
    (found,) = rows_of(duck.fetch(db, f"{summary} FROM ({check.query})"))
    if not found["count"]:
        return None
    return {
        "id": check.id,
        "count": found["count"],
        "problem": check.problem,
        "fix": check.fix if isinstance(check.fix, str) else check.fix(db),
        "examples": found["examples"] or [],
    }
