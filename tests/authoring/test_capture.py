import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from spangate.app import operations
from spangate.app.settings import Settings
from spangate.authoring import capture, suites, testing
from spangate.contract.load import load
from spangate.core import yamltext
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import ingest_file, trajectories
from tests.support.spans import Trace

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.just("k" * 2000), inner, max_size=3),
)


@given(VALUES)
def test_any_value_is_one_printable_line_that_reads_back(value):
    line = yamltext.flow(value)
    assert line.isprintable()
    assert YAML(typ="safe", pure=True).load(f"value: {line}") == {"value": value}


def replayed(path, runs, steps):
    """Asserts that the runs, written as cases, have the findings that they had as traces. Returns those."""
    evaluator = Evaluator(load(path))
    findings = evaluator.check(evaluator.select(runs), steps).findings.to_pylist()
    steps, text = steps.to_pylist(), f"contract: {path}\ncases:\n"
    for run in runs.to_pylist():
        own = ([row for row in rows if row["run_id"] == run["run_id"]] for rows in (steps, findings))
        text += capture.to_yaml(capture.case_of(run["run_id"], run, *own))
    Path("captured.yaml").write_text(text)
    report = testing.run(*suites.read(Path("captured.yaml")), Settings())
    assert [case for case in report["cases"] if not case["passed"]] == []
    return findings


def test_a_captured_run_keeps_its_findings():
    trace = Trace("r", attributes={"eval.label.tier": "gold"})
    trace.model(hears="Pay A-1.\n- x: #", asks=[("c", "drop", {})], tokens=(5, 5))
    trace.span("ask", {"eval.approval.decision": "rejected", "eval.approval.tool": "pay"})
    trace.tool("read", {"id": 1}, "plain", at=(2, 5))
    trace.tool("pay", '{"amount": 0.10000000000000000001}', at=(3, 4), error="TimeoutError")
    trace.tool("pay", '{"amount": 0.10000000000000000001}', {"ok": True})
    trace.span("hand", {"eval.handoff.to": "billing"})
    trace.model("Done.", hears="Pay A-1.\n- x: #", tokens=(5, 5))
    kinds = [
        {"forbid_tools": "drop", "when": "labels['tier'] = 'gold'"},
        {"forbid_tools": "billing"},
        {"require_approval": {"tool": "pay"}},
        {"require_before": {"tool": "pay", "earlier": "read"}},
        {"safe_retry": {"tool": "pay"}},
        {"budget": {"tokens": 15}},
        {"answer": {"not_matches": "Done"}},
    ]
    Path("c.yaml").write_text(json.dumps({"contract": "c", "rules": [k | {"id": n} for n, k in enumerate(kinds)]}))
    built = trajectories(trace.finished())
    assert len(replayed(Path("c.yaml"), built.runs, built.steps)) == len(kinds)


def test_captured_airline_runs_keep_their_findings(store, recorded):
    ingest_file(store, recorded / "tau-airline" / "gpt-4o.otlp.jsonl.gz")
    with operations.connect(store) as db:
        runs = db.sql("FROM stored_runs ORDER BY tool_errors DESC, run_id LIMIT 10").to_arrow_table()
        steps = db.sql("FROM stored_steps").to_arrow_table()
    assert len(replayed(recorded / "tau-airline" / "contract.yaml", runs, steps)) > 5
