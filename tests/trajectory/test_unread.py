import json
import random

import pyarrow as pa

from spangate.core import clock
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support import strangers
from tests.support.pipeline import decode, trajectories
from tests.support.spans import START, Trace

CALLS = {
    f"{kind} {name}": shape
    for kind, shapes in (("tool", strangers.TOOLS), ("model", strangers.MODELS))
    for name, shape in shapes.items()
}


def sound(run_id):
    trace = Trace(run_id)
    trace.model(asks=[("c", "lookup", {})], hears="Hello", tokens=(10, 2))
    trace.tool("lookup", {}, "found", call_id="c")
    trace.model("Done.", reads=[("c", "found")], hears="Hello", tokens=(20, 3))
    return trace


def read(traces, column="unread_spans"):
    runs = trajectories(*(trace.finished() for trace in traces)).runs.to_pylist()
    assert all(run["evidence"] == "partial" for run in runs if run["unread_spans"])
    return {run["run_id"]: run[column] for run in runs}


def beside_a_sound_run(shapes):
    traces = [sound(label) for label in shapes]
    for trace, shape in zip(traces, shapes.values(), strict=True):
        trace.span(*shape)
    return traces


def log(trace, name, attributes, span_id=None, body=None):
    origin = {
        "resource": [("service.version", "v1")],
        "received_at": clock.now_us(),
        "dropped_attributes": 0,
        "position": 0,
    }
    ids = {"trace_id": trace.trace_id.hex(), "span_id": span_id and span_id.hex(), "time_unix_nano": START + 1}
    return origin | ids | {"event_name": name, "attributes": list(attributes.items()), "body": body}


def test_a_call_of_an_unknown_producer_is_counted():
    assert read(beside_a_sound_run(CALLS)) == dict.fromkeys(CALLS, 1)


def test_ordinary_spans_leave_a_run_complete():
    assert read(beside_a_sound_run(strangers.ORDINARY), "evidence") == dict.fromkeys(strangers.ORDINARY, "complete")


def test_a_trace_with_only_unread_calls_is_a_partial_run_of_its_release():
    traces = {label: Trace() for label in (*CALLS, *strangers.ORDINARY)}
    for label, trace in traces.items():
        trace.span(*(CALLS | strangers.ORDINARY)[label])
        trace.span("main", at=(0, 2), parent=b"", span_id=trace.root_id)
    runs = {run["run_id"]: run for run in trajectories(*(t.request() for t in traces.values())).runs.to_pylist()}
    # A function with arguments could be any program's.
    wanted = [label for label in CALLS if label != "tool logfire"]
    assert [label for label, trace in traces.items() if trace.trace_id.hex() in runs] == wanted
    columns = ("release", "agent", "unread_spans", "evidence", "has_top_span")
    assert {tuple(map(run.get, columns)) for run in runs.values()} == {("v1", "support-agent", 1, "partial", True)}


def test_spans_about_a_call_that_was_read_are_not_counted():
    counts = {"acme.model": "small", "acme.input_tokens": 1, "acme.output_tokens": 1}
    traces = {name: Trace(name) for name in ("wrappers", "children", "twins", "prefixed", "checked first")}
    trace = traces["wrappers"]
    trace.model(parent=trace.span("llm_call", counts))
    trace.tool("lookup", parent=trace.span("call_tool", {"tool.name": "lookup", "tool.output": "found"}))
    trace = traces["children"]
    trace.span("llm.request", counts, parent=trace.model())
    trace.span("tool.execution", {"span.type": "tool"}, parent=trace.tool("lookup"))
    trace = traces["twins"]
    trace.model(at=(0, 2)), trace.span("ask", counts, at=(0.1, 1.9))
    trace.tool("lookup", at=(2, 3)), trace.span("lookup", {"weave.span.kind": "tool"}, at=(2, 3))
    trace = traces["prefixed"]
    trace.span("tools/call lookup", {"mcp.tool.name": "lookup"}, parent=trace.tool("shop__lookup"))
    trace = traces["checked first"]
    trace.span("throttle", {"tool.name": "lookup"}), trace.tool("lookup")
    assert read(traces.values()) == dict.fromkeys(traces, 0)


def test_a_call_that_was_read_hides_no_other():
    traces = {
        name: Trace(name) for name in ("inside", "around", "parallel", "again", "copied", "model in a tool", "phases")
    }
    wipe = ("step", {"tool.name": "wipe", "tool.output": "gone"})
    trace = traces["inside"]
    trace.span(*wipe, parent=trace.tool("run_code"))
    trace = traces["around"]
    trace.tool("lookup", parent=trace.span(*wipe))
    trace = traces["parallel"]
    trace.tool("lookup", at=(0, 1)), trace.span(*strangers.TOOLS["weave"], at=(0, 1))
    trace = traces["again"]
    trace.tool("wipe"), trace.span(*wipe)
    trace = traces["copied"]
    trace.model(), trace.span(wipe[0], wipe[1] | {"gen_ai.request.model": "small"})
    trace = traces["model in a tool"]
    trace.span(*strangers.MODELS["own counts"], parent=trace.tool("summarize"))
    trace = traces["phases"]
    trace.span("tool.execution", parent=trace.span(*wipe, parent=trace.span("run_tool")))
    assert read(traces.values()) == dict.fromkeys(traces, 1)


def test_log_records_and_span_events_are_counted_once():
    traces = {name: sound(name) for name in ("log", "body", "no span id", "event", "about a step", "ordinary")}
    traces["event"].span("work", events=[("tool_call", {"tool.name": "wipe"})])
    alone, wipe = Trace(), {"tool_name": "wipe", "tool_result": "gone"}
    logs = [
        *[log(traces["log"], "acme.tool_result", wipe, traces["log"].root_id)] * 2,
        log(traces["body"], None, {}, traces["body"].root_id, json.dumps({"tool": "wipe", "arguments": {}})),
        log(traces["no span id"], "acme.tool_result", wipe),
        log(traces["about a step"], "acme.tool_result", wipe | {"tool_name": "lookup"}),
        log(traces["about a step"], "acme.api_request", {"model": "small", "output_tokens": "3"}),
        log(traces["ordinary"], None, {"user": "ana"}, body="The tool is ready"),
        log(alone, "acme.tool_result", wipe),
    ]
    runs = build(decode(*(t.finished() for t in traces.values())), pa.Table.from_pylist(logs, LOGS), BuildConfig()).runs
    expected = dict.fromkeys([*traces, alone.trace_id.hex()], 1) | {"about a step": 0, "ordinary": 0}
    assert dict(zip(runs["run_id"].to_pylist(), runs["unread_spans"].to_pylist(), strict=True)) == expected
    assert set(runs["release"].to_pylist()) == {"v1"}


def test_contradictions_make_a_run_partial():
    def totals(name, input_tokens, output_tokens):
        trace = sound(name)
        trace.attributes = {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}
        return trace

    def unanswered(name, **next_call):
        trace = Trace(name)
        trace.model(asks=[("c", "wipe", {})], hears="Hello")
        trace.model("Done.", **next_call)
        return trace

    needed, own, in_text, raw = totals("needed total", 20, 3), Trace("own total"), Trace("in text"), Trace("raw")
    needed.model("Bye.")
    own.model("Done.", tokens=(10, 5), more={"gen_ai.usage.total_tokens": 12})
    in_text.model("Action: wipe\nAction Input: {}"), in_text.model("Done.")
    raw.model("Done.", more={"acme.response": '{"steps": [{"type": "shell_call"}]}'})
    wrong = [totals("low total", 25, 4), needed, own, in_text, raw, unanswered("as text", hears="It is gone.")]
    right = [totals("whole", 30, 5), totals("last call", 20, 3), totals("without cache", 4, 5)]
    right.append(unanswered("dropped", hears="Hello"))
    expected = {t.run_id: "partial" for t in wrong} | {t.run_id: "complete" for t in right}
    assert read(wrong + right, "evidence") == expected


def test_the_count_depends_on_neither_order_nor_other_runs():
    chance, shapes = random.Random(12), [*CALLS.values(), *strangers.ORDINARY.values()]
    requests = []
    for number in range(30):
        trace = sound(str(number))
        for shape in chance.sample(shapes, 4):
            trace.span(*shape, parent=chance.choice([None, *trace.spans]))
        requests.append(trace.finished())

    def counted(spans):
        return build(spans, LOGS.empty_table(), BuildConfig()).runs.select(["run_id", "unread_shapes"]).to_pylist()

    whole, some = counted(decode(*requests)), decode(*requests[:5])
    again = counted(some.take(chance.choices(range(len(some)), k=9) + chance.sample(range(len(some)), len(some))))
    assert len(again) == 5
    assert all(run in whole for run in again)
