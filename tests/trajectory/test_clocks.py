import time

import pytest

from tests.support.pipeline import one_run, verdict
from tests.support.spans import SECOND, START, Trace

DAY = 86_400
LOOKUP_FIRST = {"require_before": {"tool": "refund", "earlier": "lookup"}}


def refund(order=("lookup", "refund"), **options):
    trace = Trace("r", **options)
    for name in order:
        trace.tool(name)
    return trace


def retime(span, change):
    span.start_time_unix_nano, span.end_time_unix_nano = map(
        change, (span.start_time_unix_nano, span.end_time_unix_nano)
    )


FALSE_TIMES = {
    "milliseconds": lambda ns: ns // 10**6,
    "seconds": lambda ns: ns // SECOND,
    "an hour early": lambda ns: ns - 3600 * SECOND,
    "an hour late": lambda ns: ns + 3600 * SECOND,
    "decades late": lambda ns: ns + 20_000 * DAY * SECOND,
}


@pytest.mark.parametrize("change", FALSE_TIMES.values(), ids=FALSE_TIMES)
@pytest.mark.parametrize(("order", "which"), [(("lookup", "refund"), 1), (("refund", "lookup"), 0)])
def test_a_step_with_a_false_time_neither_stretches_the_run_nor_decides_its_order(change, order, which):
    trace = refund(order)
    retime(trace.spans[which], change)
    assert verdict(LOOKUP_FIRST, trace)[0] == "unknown"
    run, _ = one_run(trace.request())
    assert run["clock_problem"] in run["evidence_gap"]
    assert (run["start_time"].timestamp(), run["duration_s"]) == (START / SECOND, 2)


def test_a_forbidden_call_counts_whatever_its_time():
    trace = refund()
    retime(trace.spans[1], FALSE_TIMES["milliseconds"])
    assert verdict({"forbid_tools": ["refund"]}, trace)[0] == "violated"


def test_a_root_in_milliseconds_leaves_the_steps_their_order():
    trace = refund()
    retime(trace.root(), FALSE_TIMES["milliseconds"])
    run, _ = one_run(trace.request())
    assert (run["evidence"], run["duration_s"], "2000" in run["clock_problem"]) == ("complete", 2, True)


@pytest.mark.parametrize(("unit", "evidence"), [(10**6, "complete"), (100 * SECOND, "partial")])
def test_a_run_in_another_unit_keeps_its_order_unless_steps_tie(unit, evidence):
    trace = refund()
    trace.root()
    for span in trace.spans:
        retime(span, lambda ns: ns // unit)
    run, _ = one_run(trace.request())
    assert (run["evidence"], run["duration_s"], "2000" in run["clock_problem"]) == (evidence, None, True)


@pytest.mark.parametrize(("ahead_s", "noted"), [(-9 * DAY, False), (30, False), (600, True), (400 * DAY, True)])
def test_a_fast_clock_is_noted_and_an_old_file_is_not(ahead_s, noted):
    run, _ = one_run(refund(start=time.time_ns() + ahead_s * SECOND).finished())
    assert (run["clock_problem"] is not None, run["evidence"], run["duration_s"]) == (noted, "complete", 2)


@pytest.mark.parametrize("how", ["queue", "remote parent", "agent", "approval"])
def test_work_that_resumes_days_later_in_the_same_trace_is_no_clock_problem(how):
    trace, later = refund(["lookup"]), (3 * DAY, 3 * DAY + 1)
    trace.root()
    options = {"queue": {"kind": 5}, "remote parent": {"flags": 0x301}}.get(how, {})
    if how == "agent":
        options["parent"] = trace.span("agent", {"gen_ai.operation.name": "invoke_agent"}, at=later)
    if how == "approval":
        trace.span("approval", {"eval.approval.decision": "approved"}, at=(3 * DAY - 1, 3 * DAY))
    trace.tool("refund", at=later, **options)
    run, _ = one_run(trace.request())
    assert (run["clock_problem"], run["evidence"]) == (None, "complete")


@pytest.mark.parametrize(
    ("state", "probability"),
    [
        ("ot=th:8", 0.5),
        ("vendor=a, ot=rv:0123456789abcd;th:e666;x:y,other=b", pytest.approx(0.1, abs=1e-4)),
        ("ot=th:ffffffffffffff", 2**-56),
        *((state, None) for state in ("", "ot=th:0", "ot=th:xyz", "ot=th:" + "8" * 15, "bot=th:8", "ot=p:1,a=b;th:8")),
    ],
)
def test_the_sampling_probability_comes_from_the_trace_state(state, probability):
    trace = refund()
    trace.root(trace_state=state)
    assert one_run(trace.request())[0]["sample_probability"] == probability
