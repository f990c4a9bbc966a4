"""What real frameworks sent for one refund scenario, against a reading made apart from spangate."""

import json

import pyarrow as pa
import pytest

from spangate.app import loading, operations
from spangate.ingest import files
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, SPANS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import query

# No id ties its five traces together.
UNRELATED = "openai_v2_no_root"


def records(*paths):
    for path in paths:
        with path.open("rb") as file:
            yield from files.records(file)


def read(*paths):
    rows = batch.decode([record.content for record in records(*paths)], 1).rows
    built = build(rows["spans"], rows.get("logs", LOGS.empty_table()), BuildConfig())
    return built.runs.to_pylist(), built.steps.to_pylist()


def expectations(recorded):
    return json.loads((recorded / "captures/expected.json").read_text())


def differences(expected, runs, steps):
    (run,) = runs
    by_message = expected["error_signal"] == "message_content_only"
    tools = [step for step in steps if step["kind"] != "model"]
    failed = tools[expected["errored_call_index"]]
    calls = [
        {
            "name": step["name"],
            "arguments": json.loads(step["arguments"] or "null"),
            "result": None if step is failed else json.loads(step["result"] or "null"),
            "error": step["status"] != "ok" or (by_message and step is failed),
        }
        for step in tools
    ]
    found = {
        name: run[name] for name in ("model_calls", "input_tokens", "output_tokens", "final_answer", "conversation_id")
    }
    found |= {"tool_calls": calls, "evidence": run["evidence"], "counted": (run["tool_calls"], run["tool_errors"])}
    found["says why"] = (expected["error_message_contains"] or "") in (
        failed["error_message"] or failed["result"] or ""
    )
    found["heard"] = expected["user_input"] in (steps[0]["user_input"] or "")
    found["order"] = [step["kind"] for step in steps]
    expected = expected | {"evidence": "complete", "counted": (4, int(not by_message)), "says why": True, "heard": True}
    expected["order"] = ["model", "tool"] * 4 + ["model"]
    return {name: value for name, value in found.items() if value != expected[name]}


@pytest.mark.parametrize("ending", [".jsonl", ".pb"])
def test_every_capture(recorded, ending):
    wrong = {}
    for name, expected in expectations(recorded).items():
        paths = [recorded / "captures" / file for file in expected["files"] if file.endswith(ending)]
        if paths and name != UNRELATED and (found := differences(expected, *read(*paths))):
            wrong[name] = found
    assert wrong == {}


def test_all_captures_in_one_store_with_their_requests_reversed(recorded, store):
    expected = expectations(recorded)
    requests = list(records(*sorted((recorded / "captures").glob("*.jsonl"))))[::-1]
    for turn in range(4):
        loading.ingest(store, requests[turn::4])
        operations.refresh(store)
    runs, steps = (
        pa.concat_tables(map(store[name].read, store[name].snapshot().files)).to_pylist() for name in ("runs", "steps")
    )
    assert len(runs) == len(expected) + 4
    del expected[UNRELATED]
    for name, each in expected.items():
        own = ([row for row in rows if row["run_id"] == each["main_trace_id"]] for rows in (runs, steps))
        assert differences(each, *own) == {}, name
    offered = query(store, "SELECT DISTINCT json_extract_string(tool_definitions, '$[*].name') FROM runs")
    tools = ["get_policy", "issue_refund", "lookup_order"]
    assert sorted(names for (names,) in offered if names) == [["final_answer", *tools], tools]


def test_an_echo_joins_its_run_whichever_comes_first(recorded, store):
    capture = recorded / "captures/langgraph_openinference_double.pb"
    spans = batch.decode([record.content for record in records(capture)], 1).rows["spans"]
    names = spans["name"].to_pylist()
    echoes = [row for row, name in enumerate(names) if name == "ChatCompletion"]
    for rows in (echoes[:2], [row for row in range(len(names)) if row not in echoes], echoes[2:]):
        store["spans"].append(spans.take(rows).cast(SPANS))
        operations.refresh(store)
    assert query(store, "SELECT model_calls, input_tokens, len(trace_ids) FROM runs") == [(5, 500, 6)]


def test_without_its_logs_a_capture_gives_what_its_spans_hold(recorded):
    (run,), steps = read(recorded / "captures/google_adk.pb")
    assert (run["tool_calls"], run["tool_errors"], run["final_answer"]) == (4, 1, None)
    assert {step["arguments"] for step in steps} == {None}
    (run,), _ = read(recorded / "captures/openai_v2_logs.pb")
    assert (run["model_calls"], run["evidence"]) == (5, "partial")


@pytest.mark.parametrize(("name", "tokens"), [("helm.jaeger", (3776, 130)), ("tempo.otlp-batches", (4648, 129))])
def test_saved_exports(recorded, name, tokens):
    (run,), steps = read(recorded / f"exports/kagent_{name}.json")
    assert (run["model_calls"], (run["input_tokens"], run["output_tokens"]), run["evidence"]) == (2, tokens, "complete")
    assert [(step["name"], step["status"]) for step in steps if step["kind"] != "model"] == [
        ("helm_list_releases", "ok")
    ]
    assert run["final_answer"]
