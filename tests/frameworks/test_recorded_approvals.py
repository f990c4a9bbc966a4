"""The frameworks' own approvals, as `record_approvals.py` recorded them. Each scenario is one conversation."""

import gzip
import json
import re
from functools import cache

import pytest

from spangate.scoring.evaluator import Evaluator
from tests.frameworks.record_approvals import SCENARIOS, recording
from tests.support.pipeline import contract, trajectories
from tests.support.spans import from_json, key_values

# The status and decision of a call, by the answer that it got.
CALLS = {
    **dict.fromkeys(["approve", "edit"], ("ok", "approved")),
    **dict.fromkeys(["reject", "explain", "respond"], ("blocked", "rejected")),
    "unasked": ("ok", None),
    "perhaps": ("ok", "unknown"),
}
# A graph that runs the tool whatever the answer, and one that is resumed with no answer at all.
ODD_CALLS = {"careless/reject": [("ok", "rejected")], "breakpoint/approve": [("ok", "unknown")]}
# Only the paused trace says which call each of these answers is for.
NEED_BOTH_TRACES = ["batched/approve,unasked", "tool/approve,reject"]


def text_of(tracer):
    return gzip.decompress(recording(tracer).read_bytes()).decode()


@cache
def built(tracer, grouping):
    request = from_json(json.loads(text_of(tracer)))
    if grouping == "run id":
        runs = built(tracer, "trace").runs.to_pylist()
        conversations = {bytes.fromhex(run["run_id"]): run["conversation_id"] for run in runs}
        for span in (s for group in request.resource_spans for scope in group.scope_spans for s in scope.spans):
            if not span.parent_span_id and span.trace_id in conversations:
                span.attributes.extend(key_values({"eval.run.id": conversations[span.trace_id]}))
    return trajectories(request, **{"group_by": grouping} if grouping == "conversation" else {})


def calls_of(scenario):
    return ODD_CALLS.get(scenario) or [CALLS[answer] for answer in scenario.split("/")[1].split(",")]


def verdict_of(scenario):
    ran = {decision for status, decision in calls_of(scenario) if status == "ok"}
    return "violated" if ran & {None, "rejected"} else "unknown" if "unknown" in ran else None


def verdicts(found, **options):
    rule = {"id": "approved", "require_approval": {"tool": "issue_refund", "same": ["order_id", "amount"], **options}}
    evaluator = Evaluator(contract(rules=[rule]))
    conversations = {run["run_id"]: run["conversation_id"] for run in found.runs.to_pylist()}
    findings = evaluator.check(evaluator.select(found.runs), found.steps).findings.to_pylist()
    assert len({conversations[f["run_id"]] for f in findings}) == len(findings)
    return dict.fromkeys(conversations.values()) | {conversations[f["run_id"]]: f["verdict"] for f in findings}


@pytest.mark.parametrize("grouping", ["conversation", "run id"])
@pytest.mark.parametrize("tracer", SCENARIOS)
def test_both_traces_as_one_run(tracer, grouping):
    found, calls = built(tracer, grouping), {}
    for step in sorted(found.steps.to_pylist(), key=lambda step: step["call_id"] or ""):
        if step["kind"] == "tool":
            calls.setdefault(step["run_id"], []).append((step["status"], step["decision"]))
    assert calls == {scenario: calls_of(scenario) for scenario in SCENARIOS[tracer]}
    assert verdicts(found) == {scenario: verdict_of(scenario) for scenario in SCENARIOS[tracer]}


@pytest.mark.parametrize("scope", ["run", "conversation"])
@pytest.mark.parametrize("tracer", SCENARIOS)
def test_each_trace_as_its_own_run(tracer, scope):
    expected = {name: "unknown" if name in NEED_BOTH_TRACES else verdict_of(name) for name in SCENARIOS[tracer]}
    assert verdicts(built(tracer, "trace"), scope=scope) == expected


@pytest.mark.parametrize("tracer", SCENARIOS)
def test_a_resumed_run_shows_the_call_that_it_refused(tracer):
    found = built(tracer, "trace")
    runs = [
        run["run_id"] for run in found.runs.to_pylist() if re.match("(declared|batched)/expl", run["conversation_id"])
    ]
    calls = [step for step in found.steps.to_pylist() if step["run_id"] in runs and step["kind"] == "tool"]
    assert {step["status"]: json.loads(step["arguments"])["order_id"] for step in calls} == {
        "requested": "A-1",
        "blocked": "A-1",
    }


@pytest.mark.parametrize("tracer", SCENARIOS)
def test_a_recording_holds_no_path(tracer):
    assert not re.search(r"site-packages|/(home|tmp|usr|Users)/|/agents/", text_of(tracer))
