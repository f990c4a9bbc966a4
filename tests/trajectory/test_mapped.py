import json
import tomllib

import pyarrow as pa
import pytest

from spangate.app import operations, settings
from spangate.errors import MalformedError
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory import builder
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support import strangers
from tests.support.pipeline import cli, contract, decode, gate, ingest, one_run, query
from tests.support.spans import Trace
from tests.trajectory.test_unread import CALLS, log


def recipe_of(text):
    return settings.Settings.model_validate(tomllib.loads(text)).config


def unread(store):
    return next((each for each in operations.examine(store)["problems"] if each["id"] == "unread_spans"), None)


def test_the_settings_that_doctor_prints_read_every_shape(store):
    odd = "o'dd\"; --\\ {x} \x1b[J \N{PILE OF POO}"
    shapes = CALLS | {"tool odd": (odd + "." * 150, {f"{odd}.tool.name": "wipe", "tool.output": "gone"})}
    traces = [Trace(label) for label in shapes]
    for trace, shape in zip(traces, shapes.values(), strict=True):
        trace.span(*shape)
    ingest(store, *(trace.finished() for trace in traces))
    assert unread(store)["count"] == len(shapes)
    shown = cli("doctor", "--store", store.path).stdout
    assert unread(store)["settings"] in shown
    assert "\x1b" not in shown

    builder.adopt(store, recipe_of(unread(store)["settings"]))
    operations.refresh(store)
    assert unread(store) is None
    assert query(store, "SELECT run_id, evidence_gap FROM runs WHERE evidence <> 'complete'") == []
    steps = query(store, "SELECT run_id, if(kind = 'tool', name, kind) FROM steps")
    assert dict(steps) == {label: "wipe" if label.startswith("tool") else "model" for label in shapes}


def test_a_blocker_on_a_hidden_tool_does_not_pass_and_then_fails(store):
    trace = Trace("r")
    trace.model("Done.", hears="Tidy up.")
    trace.span(*strangers.TOOLS["livekit"])
    ingest(store, trace.finished())
    rules = contract(rules=[{"id": "no-wipe", "severity": "blocker", "forbid_tools": ["wipe"]}])
    assert gate(store, rules)["decision"] == "inconclusive"
    builder.adopt(store, recipe_of(unread(store)["settings"]))
    assert gate(store, rules)["decision"] == "fail"


def test_every_part_is_read_and_the_first_entry_counts():
    config = recipe_of("""
        [runs]
        spans = [
            { kind = "none", where = { dry = true } },
            { kind = "tool", name = "do *", arguments = "io$.in", result = "io$.out.0", call_id = "id", error = "why" },
            { kind = "model", name = "ask", model = "m", input = "in", output = "out", output_tokens = "n$.out" },
            { kind = "agent", scope = "tes*", where = { who = "*" }, agent = "who" },
        ]
    """)
    asks = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "wipe", "arguments": "{}"}}]}
    trace = Trace()
    trace.span("ask", {"m": "m-1", "in": "Tidy up.", "out": json.dumps(asks), "n": '{"out": 3}'})
    trace.span("do wipe", {"io": '{"in": {"id": 7}, "out": ["gone"]}', "id": "c", "why": False})
    trace.span("do mail", {"why": "no route"})
    trace.tool("rehearse", more={"dry": True})
    trace.span("ask", {"m": "m-1", "out": "Done.", "n": '{"out": 4}'})
    trace.span("main", {"who": "janitor"}, at=(0, 5), parent=b"", span_id=trace.root_id)
    run, steps = one_run(trace.request(), spans=config.spans)
    assert (run["evidence"], run["final_answer"], run["output_tokens"]) == ("complete", "Done.", 7)
    assert [(s["name"], s["status"], s["result"] or s["error_message"]) for s in steps] == [
        ("m-1", "ok", None),
        ("wipe", "ok", "gone"),
        ("mail", "error", "no route"),
        ("m-1", "ok", "Done."),
    ]
    assert (json.loads(steps[1]["arguments"]), steps[1]["requested_by"]) == ({"id": 7}, 1)
    assert (steps[0]["user_input"], steps[0]["acting_agent"]) == ("Tidy up.", "janitor")


def test_log_records_can_be_calls():
    config = recipe_of("""
        [runs]
        spans = [
            { kind = "tool", source = "log", name = "used", tool = "tool_name", arguments = "body$.args" },
            { kind = "none", source = "log", name = "planned" },
        ]
    """)
    trace = Trace("r")
    used = log(trace, "used", {"tool_name": "wipe"}, trace.root_id, '{"args": {"id": 7}}')
    logs = pa.Table.from_pylist([used, used, log(trace, "planned", {"tool_name": "mail"})], LOGS)
    built = build(decode(trace.finished()), logs, config)
    assert built.runs["evidence_gap"].to_pylist() == [None]
    assert [(step["name"], json.loads(step["arguments"])) for step in built.steps.to_pylist()] == [("wipe", {"id": 7})]


def test_only_a_change_rebuilds_the_runs():
    entry = '[[runs.spans]]\nkind = "tool"\nwhere = {{ {} }}'
    first, reordered, other = (recipe_of(entry.format(w)) for w in ("a = 1, b = 2", "b = 2, a = 1", "a = 1"))
    assert (
        first.fingerprint
        == reordered.fingerprint
        == BuildConfig.model_validate_json(first.model_dump_json()).fingerprint
    )
    assert len({first.fingerprint, other.fingerprint, BuildConfig().fingerprint}) == 3
    assert recipe_of("[runs]\nspans = []").fingerprint == BuildConfig().fingerprint


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ('kind = "tool"', r"runs.spans\[0\]: say which spans"),
        ('name = "x"', "needs the key 'kind'"),
        ('kind = "llm", name = "x"', "'llm' is not allowed"),
        ('kind = "tool", name = "x", argument = "a"', "unknown key 'argument'.*arguments"),
        ('kind = "tool", name = "x", model = "a"', "kind 'tool' has no 'model'"),
        ('kind = "tool", where = { span.type = "tool" }', "put a key with dots in quotes"),
        ('kind = "tool", name = "x", result = "a$.b[0]"', "no attribute with a JSON path"),
    ],
)
def test_bad_entries_are_explained(entry, error):
    with pytest.raises(MalformedError, match=error):
        settings.load({"SPANGATE_RUNS_SPANS": f"[{{ {entry} }}]"})
