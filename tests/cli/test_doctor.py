from spangate.app import operations
from tests.support.pipeline import cli, ingest, report
from tests.support.spans import Trace


def problems(store):
    return {problem["id"]: problem["examples"] for problem in operations.examine(store)["problems"]}


def sound(run_id, **options):
    trace = Trace(run_id, **options)
    trace.model(asks=[("c", "lookup", {})], hears="Hello", tokens=(1, 1))
    trace.tool("lookup", {}, "found", call_id="c")
    return trace


def test_before_any_run(store):
    assert list(problems(store)) == ["no_spans"]
    trace = Trace()
    trace.span("GET /", parent=b"")
    ingest(store, trace.request())
    assert problems(store) == {"no_agent_spans": ["tests"]}


def test_each_problem_names_its_runs_and_no_other(store):
    ingest(store, sound("sound").finished())
    report(store, {"run_id": "sound", "passed": True})
    assert problems(store) == {"unpriced_models": ["small"]}

    silent, lossy, rootless, lone = Trace("silent"), sound("lossy"), sound(None), Trace()
    silent.model()
    lossy.root(dropped_attributes_count=2)
    lone.model(asks=[("c", "lookup", {})], tokens=(1, 1), parent=b"")
    ingest(
        store,
        silent.finished(),
        lossy.request(),
        rootless.request(),
        lone.request(),
        sound("nameless", release=None).finished(),
    )
    checked = ("silent", "lossy", "stranger", rootless.trace_id.hex(), lone.trace_id.hex())
    report(store, *({"run_id": run_id, "passed": True} for run_id in checked))
    assert problems(store) == {
        "content_capture_off": ["silent"],
        "no_release": ["nameless"],
        "no_root_span": [rootless.trace_id.hex()],
        "lone_model_calls": [lone.trace_id.hex()],
        "dropped_attributes": ["lossy"],
        "no_tokens": ["silent"],
        "unpriced_models": ["small"],
        "no_outcomes": ["nameless"],
        "unmatched_outcomes": ["stranger"],
    }
    shown = cli("doctor", "--store", store.path).stdout
    assert "otel-genai" in shown
    assert "service.version=" in shown


def test_capture_advice_fits_the_instrumentation(store):
    def fixes():
        return {problem["id"]: problem for problem in operations.examine(store)["problems"]}

    uploaded, silent, other = Trace("uploaded"), Trace("silent"), Trace("other")
    uploaded.model(more={"gen_ai.input.messages_ref": "s3://bucket/a.json"})
    silent.model(), other.model()
    request = other.finished()
    request.resource_spans[0].scope_spans[0].scope.name = "agent_framework"
    ingest(store, request)
    assert fixes()["content_capture_off"]["fix"] == "Set ENABLE_SENSITIVE_DATA=true."
    ingest(store, uploaded.finished(), silent.finished())
    found = fixes()
    assert found["content_by_reference"]["examples"] == ["uploaded"]
    assert found["content_capture_off"]["examples"] == ["other", "silent"]
    assert "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY" in found["content_capture_off"]["fix"]
