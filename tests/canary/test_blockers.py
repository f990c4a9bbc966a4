from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from spangate.canary.blockers import BlockerCheck
from spangate.canary.canary import Canary, Declaration
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import contract, trajectories
from tests.support.spans import Trace, merged

LONG_AGO, STARTED = datetime(2020, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
RULES = [
    {"id": "forbidden", "severity": "blocker", "forbid_tools": "delete"},
    {"id": "first", "severity": "blocker", "require_before": {"tool": "refund", "earlier": "lookup"}},
    {"id": "once", "severity": "blocker", "at_most_once": {"tool": "pay"}},
    {"id": "mild", "forbid_tools": "*"},
]


def waits(request, **keys):
    """For each suspect, the seconds of silence that make it certain."""
    canary = Canary("c", Declaration(contract="test", release="v1"), contract(rules=RULES, **keys), LONG_AGO)
    built, check = trajectories(request), BlockerCheck(canary.contract)
    suspects = list(check.suspects([canary], built.runs, built.steps, STARTED, lambda _: 0))
    # Beside other canaries it finds the same, and one of another environment finds nothing.
    elsewhere = replace(canary, name="d", declaration=Declaration(contract="test", release="v1", environment="other"))
    assert list(check.suspects([elsewhere, canary], built.runs, built.steps, STARTED, lambda _: 0)) == suspects
    return [((s.certain_at or STARTED) - STARTED) / timedelta(seconds=1) for s in suspects]


@pytest.mark.parametrize(
    ("tool", "on_span", "has_root", "keys", "expected"),
    [
        ("delete", {}, True, {}, [0]),
        ("delete", {}, False, {}, [120]),
        ("delete", {"gen_ai.agent.version": "v1"}, False, {}, [0]),
        ("delete", {"gen_ai.agent.version": "v1"}, False, {"applies_to": "agent = 'support-agent'"}, [120]),
        ("delete", {}, False, {"applies_to": "task_family = 'refunds'"}, []),
        ("delete", {"gen_ai.agent.version": "v0"}, True, {}, []),
        ("refund", {}, True, {}, [30]),
        ("refund", {}, False, {}, []),
        ("refund", {"eval.step_count": 1}, True, {}, [0]),
        ("refund", {"eval.step_count": 2}, True, {}, []),
        ("lookup", {}, True, {}, []),
    ],
)
def test_a_violation_counts_once_nothing_can_undo_it(tool, on_span, has_root, keys, expected):
    trace = Trace()
    trace.tool(tool, more=on_span)
    assert waits(trace.finished() if has_root else trace.request(), **keys) == expected


@pytest.mark.parametrize(("read", "verdict"), [("web-1", "unknown"), ("web-2", "violated")])
def test_a_wrong_name_in_same_aborts_nothing_unless_the_calls_are_about_different_things(read, verdict):
    trace = Trace()
    trace.tool("get_pod", {"name": read, "zone": "eu"})
    trace.tool("delete_pod", {"pod": "web-1", "zone": "eu"})
    trace.tool("get_pod", {"name": read, "zone": "eu"})
    before = {"tool": "delete_pod", "earlier": "get_pod"}
    kinds = [
        {"require_before": before | {"same": {"pod": "nmae"}}},
        {"require_before": before | {"same": {"pdo": "name"}, "within": "5m"}},
        {"require_before": before | {"same": {"pod": "nmae", "zone": "zone"}, "scope": "conversation"}},
        {"require_before": before | {"same": ["pod"]}},
        {"require_after": {"tool": "delete_pod", "then": "get_pod", "same": ["pod"]}},
    ]
    rules = contract(rules=[{"id": f"r{n}", "severity": "blocker"} | kind for n, kind in enumerate(kinds)])
    built = trajectories(trace.finished())
    canary = Canary("c", Declaration(contract="test", release="v1"), rules, LONG_AGO)
    suspects = list(BlockerCheck(rules).suspects([canary], built.runs, built.steps, STARTED, lambda _: 0))
    assert len(suspects) == (len(kinds) if verdict == "violated" else 0)
    evaluator = Evaluator(rules)
    findings = evaluator.check(evaluator.select(built.runs), built.steps).findings.to_pylist()
    told = [(each["verdict"], "other names" in each["reason"]) for each in findings]
    assert told == [(verdict, verdict == "unknown")] * len(kinds)


def test_a_sub_agents_version_is_not_the_runs():
    trace = Trace(release="v0")
    helper = trace.span("helper", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.version": "v1"})
    trace.tool("delete", parent=helper)
    assert waits(trace.request()) == [120]


def test_two_calls_may_be_one_while_the_span_between_is_missing():
    trace = Trace()
    trace.tool("pay", {}, at=(0, 3))
    trace.tool("pay", {}, at=(1, 2), parent=b"the HTTP")
    assert waits(trace.finished()) == [30]


@pytest.mark.parametrize(("offender", "expected"), [("v0", []), ("v1", [0])])
def test_in_a_shared_run_only_the_canarys_own_call_counts(offender, expected):
    traces = {release: Trace("shared", release) for release in ("v0", "v1")}
    traces[offender].tool("delete")
    assert waits(merged(trace.finished() for trace in traces.values())) == expected
