"""The tables on disk. A new table, column or nested field upgrades stores by itself; none may be removed or retyped."""

import pyarrow as pa

from spangate.ingest.otlp.schema import ATTRIBUTES, LOGS, SPANS, TEXT, TIME

_INT, _REAL, _BOOL, _TEXTS = pa.int64(), pa.float64(), pa.bool_(), pa.list_(TEXT)


def _all(type_: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, type_) for name in names.split()]


EVALUATIONS = pa.schema([("name", TEXT), ("score", _REAL), *_all(TEXT, "label explanation")])
RUNS = pa.schema(
    [
        *_all(TEXT, "run_id conversation_id user_id agent release environment task_id task_family"),
        ("trial", _INT),
        ("cohort", TEXT),
        *_all(ATTRIBUTES, "labels keys"),
        *_all(TIME, "start_time end_time"),
        ("duration_s", _REAL),
        *_all(_INT, "steps model_calls tool_calls tool_errors input_tokens output_tokens"),
        ("cost_usd", _REAL),
        ("final_answer", TEXT),
        *_all(_BOOL, "claimed_success abandoned corrected"),
        ("queue_time_s", _REAL),
        *_all(TEXT, "evidence evidence_gap"),
        *_all(TEXT, "model provider prompt_version policy_version index_version tools_hash"),
        *_all(TEXT, "framework framework_version dialect"),
        *_all(TEXT, "scenario_set_version environment_snapshot incident_link retention_class"),
        ("tool_definitions", TEXT),
        *_all(_BOOL, "has_top_span release_on_span"),
        ("origin", TEXT),
        ("releases", ATTRIBUTES),
        ("declared_steps", _INT),
        *_all(_TEXTS, "trace_ids links"),
        ("last_received_at", TIME),
        ("revision", _INT),
        ("sampled_at", TIME),
        ("remembered", pa.map_(TEXT, _REAL)),
        ("sample_probability", _REAL),
        ("clock_problem", TEXT),
        ("earlier_answers", _TEXTS),
        ("given_run_id", TEXT),
        ("restarted_at", TIME),
        ("evaluation_results", pa.list_(pa.struct(EVALUATIONS))),
        ("unread_spans", _INT),
        ("unread_shapes", _TEXTS),
        ("user_request", TEXT),
    ]
)
STEPS = pa.schema(
    [
        ("run_id", TEXT),
        ("step", _INT),
        *_all(TEXT, "kind name arguments result status error_type error_message"),
        *_all(TIME, "start_time end_time"),
        *_all(TEXT, "trace_id span_id call_id acting_agent source user_input"),
        *_all(_INT, "input_tokens output_tokens"),
        ("cost_usd", _REAL),
        ("idempotency_key", TEXT),
        *_all(_INT, "retry_of requested_by ended_before"),
        *_all(TEXT, "approver decision"),
    ]
)
SAMPLED = pa.schema([*RUNS, ("outline", pa.list_(pa.struct(STEPS))), ("fingerprints", pa.list_(_INT))])
GAPS = pa.schema([("conversation_id", TEXT), ("start_time", TIME)])
OUTCOMES = pa.schema(
    [
        *_all(TEXT, "outcome_id run_id"),
        ("key", ATTRIBUTES),
        ("check_name", TEXT),
        ("passed", _BOOL),
        *_all(TIME, "observed_at received_at"),
        *_all(TEXT, "effect expected observed source for_release"),
    ]
)
_SCORING = [
    *_all(TEXT, "contract contract_hash contract_version"),
    ("evaluator_version", _INT),
    ("scored_at", TIME),
    ("run_id", TEXT),
]
FINDINGS = pa.schema(
    [
        *_SCORING,
        *_all(TEXT, "rule_id severity verdict"),
        ("step", _INT),
        *_all(TEXT, "span_id reason"),
        *_all(_BOOL, "executed crashed"),
    ]
)
SCORES = pa.schema(
    [
        *_SCORING,
        *_all(_BOOL, "verified claimed false_success passed rules_held"),
        ("required_checks", _TEXTS),
        ("last_received_at", TIME),
        *_all(_INT, "inputs_version digest"),
        ("eligible", _BOOL),
    ]
)
CANARY_EVENTS = pa.schema([("time", TIME), ("sequence", _INT), *_all(TEXT, "canary event detail")])
DECISIONS = pa.schema([("time", TIME), *_all(TEXT, "contract contract_hash release baseline decision inputs report")])
VERDICTS = pa.schema(
    [
        *_all(TEXT, "run_id judge judge_version judge_hash model served_model content_hash"),
        ("judged_at", TIME),
        *_all(_BOOL, "passed correct grounded"),
        ("reason", TEXT),
        ("cited_steps", pa.list_(_INT)),
        *_all(_INT, "input_tokens output_tokens"),
        ("cost_usd", _REAL),
    ]
)
LABELS = pa.schema(
    [
        *_all(TEXT, "run_id judge reviewer"),
        ("labelled_at", TIME),
        ("passed", _BOOL),
        ("note", TEXT),
        ("disagrees_with", _TEXTS),
        ("prompted", _BOOL),
    ]
)

TABLES = {
    "spans": SPANS,
    "logs": LOGS,
    "runs": RUNS,
    "steps": STEPS,
    "sampled": SAMPLED,
    "gaps": GAPS,
    "outcomes": OUTCOMES,
    "findings": FINDINGS,
    "scores": SCORES,
    "decisions": DECISIONS,
    "canary_events": CANARY_EVENTS,
    "verdicts": VERDICTS,
    "labels": LABELS,
}
