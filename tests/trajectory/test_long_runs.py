"""A run long enough for the builder's searches and bulk paths reads as a short one does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import decode, trajectories
from tests.support.spans import SECOND, START, Trace


def steps_of(trace, kind):
    return [step for step in trajectories(trace.finished()).steps.to_pylist() if step["kind"] == kind]


@pytest.mark.parametrize("turns", [3, 120])
@pytest.mark.parametrize(("asked", "with_ids"), [("track", True), ("track", False), ("mcp__depot__track", False)])
def test_each_span_is_paired_with_its_own_request(turns, asked, with_ids):
    trace = Trace("run")
    for turn in range(turns):
        call_id = f"call-{turn % 100}" if with_ids else None
        trace.model(asks=[(call_id, asked, {"parcel": turn})])
        trace.tool("track", {"parcel": turn}, "found", call_id=call_id)
    assert [step["requested_by"] for step in steps_of(trace, "tool")] == list(range(1, 2 * turns, 2))


def test_a_rejection_is_found_behind_many_later_decisions_on_other_calls():
    trace = Trace("run")
    for order, decision in [(0, "approved"), (0, "rejected"), *((order, "approved") for order in range(1, 40))]:
        about = {"eval.approval.tool": "refund", "eval.approval.arguments": json.dumps({"order": order})}
        trace.span("approval", {"eval.approval.decision": decision} | about)
    orders = (0, 1, 99)
    trace.model(asks=[(f"call-{order}", "refund", {"order": order}) for order in orders])
    trace.model("Done.", reads=[(f"call-{order}", "not done") for order in orders])
    assert [step["status"] for step in steps_of(trace, "tool")] == ["blocked", "ok", "ok"]


def test_a_message_without_a_span_goes_to_the_only_call_under_way():
    trace = Trace("run")
    for at in ((0, 1), (2, 6), (3, 4), (7, 8)):
        trace.model("Yes.", at=at)
    record = {"trace_id": trace.trace_id.hex(), "event_name": "gen_ai.user.message", "attributes": [], "position": 0}
    record |= {"dropped_attributes": 0}
    records = [
        record | {"time_unix_nano": START + round(at * SECOND), "body": json.dumps({"content": f"at {at}"})}
        for at in (1, 1.5, 3.5, 5, 7)
    ]
    steps = build(decode(trace.finished()), pa.Table.from_pylist(records, LOGS), BuildConfig()).steps
    assert steps["user_input"].to_pylist() == ["at 1", "at 5", None, "at 7"]


def test_neither_chunks_nor_other_threads_change_a_build():
    traces = [Trace(f"run-{number}") for number in range(4)]
    for number, trace in enumerate(traces):
        for turn in range(3 + number):
            trace.model("Looking.", asks=[(f"call-{turn}", "track", {"parcel": turn})], hears=f"Parcel {number}?")
            trace.tool("track", {"parcel": turn}, "found", call_id=f"call-{turn}")
    tables = [decode(trace.finished()) for trace in traces]

    def built(spans):
        return build(spans, LOGS.empty_table(), BuildConfig())

    scattered = [pa.Table.from_batches(spans.to_batches(1)) for spans in tables]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(built, scattered * 2)) == list(map(built, tables)) * 2
