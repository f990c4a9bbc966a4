import json
import random
import re
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from spangate import SpangateError
from spangate.app import settings
from spangate.app.server_settings import SinkSettings
from spangate.core import clock
from spangate.maintenance.scorings import Scorings
from spangate.server.metrics import Metrics
from spangate.server.sinks import sink as sinks
from spangate.store import compaction
from tests.conftest import ROOT
from tests.support import programs, stepped
from tests.support.canaries import declare, reaches, send, tell, write_contract
from tests.support.pipeline import PROTOBUF, contract, ingest, post, score
from tests.support.sinks import CONTENT, PUBLIC_KEY, RULES, SECRET_KEY, attributes, backend, run
from tests.support.spans import Trace, merged


@pytest.fixture
def other():
    with stepped.controlled_clock() as own_clock, backend() as own:
        own.clock = own_clock
        yield own


def both(other, **keys):
    langfuse = {"format": "langfuse", "url": other.url, "public_key": PUBLIC_KEY, "secret": SECRET_KEY}
    return [SinkSettings(**langfuse | keys), SinkSettings(format="otlp", url=f"{other.url}/v1/logs/", **keys)]


def four_runs(store):
    traces = [run(name) for name in "abc"] + [run("d", resource={"service.name": "billing"})]
    ingest(store, merged(trace.request() for trace in traces))


def record(store, at, **verified):
    """One commit of scores, as of the time `at`."""
    same = {"contract": "c", "contract_hash": "h", "scored_at": clock.moment(at)}
    rows = [same | {"run_id": run_id, "verified": value} for run_id, value in verified.items()]
    store["scores"].append(pa.Table.from_pylist(rows, store["scores"].schema))


def start(store, other, **keys):
    metrics = Metrics()
    own = [sinks.Sink(store, each, metrics) for each in both(other, **keys)]

    def deliver(after_s=400):
        other.clock.advance(after_s)
        for sink in own:
            sink.deliver()

    deliver.metric = lambda name, **labels: metrics.registry.get_sample_value(f"spangate_sink_{name}", labels)
    return deliver


def test_a_server_sends_verdicts_once_and_again_when_they_change(store, tmp_path, other):
    rules = write_contract(tmp_path / "c.yaml", rules=RULES)
    good, bad = run("good", resource={"deployment.environment.name": "Prod EU"}), run("bad", "refund")
    options = {"sinks": both(other), "public_url": "https://spangate.example.com"}
    with stepped.running(store.path, rules, drains=False, **options) as server:
        post(server, merged([good.request(), bad.request()])).raise_for_status()
        server.until(lambda: other.events)
        (event,) = [e for e in other.events if "step" in attributes(e).get("gen_ai.evaluation.explanation", "")][:1]
        assert (event.event_name, event.trace_id) == ("gen_ai.evaluation.result", bad.trace_id)
        assert event.span_id == bad.spans[2].span_id
        expected = {
            "gen_ai.evaluation.score.value": 0.0,
            "gen_ai.evaluation.explanation": "known-order (error): violated at step 2.",
            "spangate.url": "https://spangate.example.com/runs/bad",
        }
        assert attributes(event).items() >= expected.items()
        first = [("bad", "refund.passed", "false"), ("bad", "refund.rules_held", "false")]
        first += [("good", "refund.rules_held", "true")]
        assert other.take_events() == other.shown() == first
        (reason,) = server.client.post("/api/sql", json={"query": "SELECT reason FROM findings"}).json()
        assert CONTENT in reason["reason"]

        # A Collector routes the events back, beside a record of the agent's own.
        echo = other.bodies[-1]
        server.client.post("/v1/logs", content=echo, headers=PROTOBUF).raise_for_status()
        own = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"eventName": "gen_ai.evaluation.result"}]}]}]}
        server.client.post("/v1/logs", json=own).raise_for_status()
        other.fault = lambda: (503, b"", {})
        tell(server, [good], True)
        server.until(lambda: other.bodies[-1] != echo)
        assert sum(file.rows for file in store["logs"].snapshot().files.values()) == 1
    other.fault = lambda: None
    with stepped.running(store.path, rules, **options) as server:
        server.until(lambda: other.events)
        assert [each for each in other.take_events() if each[1] != "refund.false_success"] == [
            ("good", "refund.passed", "true"),
            ("good", "refund.verified", "true"),
        ]
        tell(server, [good], False)
        server.until(lambda: other.events)
    assert [each for each in other.shown() if each[1] == "refund.verified"] == [("good", "refund.verified", "false")]
    assert not [body for body in other.bodies if b"Wilhelmina" in body]
    assert not [path for path in store.path.glob("sink-*") if SECRET_KEY in path.read_text()]


def test_a_sink_that_hangs_holds_up_neither_scoring_nor_an_abort(store, tmp_path, other):
    hanging, released = threading.Event(), threading.Event()

    def hang():
        hanging.set()
        released.wait(60)

    other.fault = hang
    with stepped.running(store.path, write_contract(tmp_path / "c.yaml")) as server:
        deliver = start(server.service.store, other)
        declare(server, "canary", "v2")
        send(server, "v2", 1)
        server.until(lambda: store["scores"].snapshot().files)
        sending = threading.Thread(target=deliver, args=(0,))
        sending.start()
        try:
            assert hanging.wait(60)
            send(server, "v2", 1, tool="delete")
            reaches(server, "canary", "abort")
            server.until(lambda: sum(file.rows for file in store["scores"].snapshot().files.values()) >= 2)
            assert sending.is_alive()
        finally:
            released.set()
            sending.join()


@pytest.mark.parametrize("seed", [11])
def test_the_other_side_ends_up_right_after_outages_restarts_late_commits_and_pruning(
    prefilled, other, monkeypatch, seed
):
    monkeypatch.setattr(sinks, "_RUNS_A_REQUEST", 1)
    monkeypatch.setattr(sinks, "_RUNS_A_ROUND", 3)
    store, dice, newest = prefilled(four_runs), random.Random(seed), {}
    deliver = start(store, other)
    other.fault = lambda: (503, b"", {}) if dice.random() < 0.4 else None
    for number in range(1, 15):
        at = 1000 * number - dice.choice([0, 0, 0, 1500, 2500]) + 10_000 + number
        values = {run_id: dice.choice([True, False, None]) for run_id in dice.sample("abcd", dice.randint(1, 4))}
        record(store, at, **values)
        newest |= {run_id: (at, value) for run_id, value in values.items() if at > newest.get(run_id, (0,))[0]}
        match dice.randrange(6):
            case 0:
                deliver = start(store, other)
            case 1:
                list(Scorings(store).apply(()))
                compaction.vacuum(store, keep_s=0)
            case _:
                deliver()
    other.fault = lambda: None
    for _ in range(30):
        deliver()
    expected = {run_id: str(value).lower() for run_id, (_, value) in newest.items() if value is not None}
    known = [(run_id, value) for run_id, name, value in other.shown() if name == "c.verified" and value != "unknown"]
    assert known == sorted(expected.items())
    events = [attributes(each) for each in sorted(other.events, key=lambda each: each.time_unix_nano)]
    last = {e["spangate.run_id"]: e for e in events if e["gen_ai.evaluation.name"] == "c.verified"}
    labels = {run_id: each["gen_ai.evaluation.score.label"] for run_id, each in last.items()}
    assert {run_id: label for run_id, label in labels.items() if label != "unknown"} == expected
    assert deliver.metric("lag_seconds", sink="otlp") == 0


def test_only_changes_are_sent_and_a_restart_goes_on_in_the_middle_of_a_commit(prefilled, other, monkeypatch):
    store = prefilled(four_runs)
    record(store, 10, a=True)
    start(store, other)()
    assert other.bodies == []
    monkeypatch.setattr(sinks, "_RUNS_A_ROUND", 2)
    record(store, 20, a=True, b=False, c=None, d=True)
    start(store, other)()
    assert other.take_events() == [("a", "c.verified", "true"), ("b", "c.verified", "false")]
    record(store, 30, a=True, b=None, gone=True)
    deliver = start(store, other)
    for _ in range(3):
        deliver()
    assert other.take_events() == [("b", "c.verified", "unknown"), ("d", "c.verified", "true")]


def test_a_verdict_is_taken_back_although_its_scoring_was_pruned(prefilled, other):
    store = prefilled(four_runs)
    deliver = start(store, other)
    record(store, 10, a=True)
    deliver()
    other.fault = lambda: (503, b"", {})
    record(store, 15, b=True)
    record(store, 20, a=None)
    list(Scorings(store).apply(()))
    deliver()
    record(store, 30, a=None)
    other.fault = lambda: None
    deliver()
    assert [value for _, name, value in other.shown() if name == "c.verified"] == ["unknown", "true"]


def test_a_backfill_of_one_agent_has_its_judges_verdicts_without_their_reasons(prefilled, other):
    store = prefilled(four_runs)
    record(store, 10, a=True, d=True)
    record(store, 20, d=False)
    verdict = {"run_id": "d", "judge": "tone", "judge_hash": "j", "passed": True, "reason": CONTENT}
    store["verdicts"].append(pa.Table.from_pylist([verdict | {"judged_at": clock.now()}], store["verdicts"].schema))
    start(store, other, backfill=True, agents=["billing"])()
    assert other.take_events() == other.shown() == [("d", "c.verified", "false"), ("d", "judge.tone", "true")]
    assert not [body for body in other.bodies if b"Wilhelmina" in body]


def test_a_run_that_gets_its_name_late_replaces_the_scores_of_its_trace(store, other):
    deliver, trace = start(store, other), Trace("named")
    ingest(store, trace.request([trace.tool("delete")]))
    record(store, 10, **{trace.trace_id.hex(): False})
    deliver()
    assert other.shown() == [(trace.trace_id.hex(), "c.verified", "false")]
    ingest(store, trace.request([trace.root()]))
    record(store, 20, named=None)
    deliver()
    assert other.shown() == [("named", "c.verified", "unknown")]


def test_a_run_whose_top_span_names_its_agent_is_sent_then(store, other):
    deliver, trace = start(store, other, agents=["billing"]), Trace(attributes={"gen_ai.agent.name": "billing"})
    for span, expected in ((trace.tool("delete"), []), (trace.root(), ["false", "false"])):
        ingest(store, trace.request([span]))
        score(store, contract(rules=RULES[:1]))
        deliver()
        assert [label for _, _, label in other.take_events()] == expected


def test_refusals_are_waited_out_and_logged_without_keys_and_rejections_are_counted(prefilled, other, caplog):
    store = prefilled(four_runs)
    deliver = start(store, other)
    record(store, clock.now_us(), a=True)
    page = f"<html>Sign in, {SECRET_KEY}</html>".encode()
    for fault in [
        (401, page, {}),
        (200, page, {}),
        (307, b"", {"location": other.url}),
        (429, b"", {"retry-after": 99}),
    ]:
        other.fault, other.bodies = lambda fault=fault: fault, []
        deliver()
        assert len(other.bodies) == 2
    deliver(after_s=90)
    assert len(other.bodies) == 2
    assert deliver.metric("lag_seconds", sink="langfuse") > 1600
    closed = SinkSettings(format="otlp", url=f"http://u:{SECRET_KEY}@{programs.LOOPBACK}:{programs.free_ports(1)[0]}")
    sinks.Sink(store, closed, Metrics()).deliver()
    assert "401; check the sink's keys" in caplog.text
    assert "cannot be reached" in caplog.text
    assert SECRET_KEY not in caplog.text

    answers = iter([(207, json.dumps({"accepted": 0, "rejected": 1, "errors": []}).encode(), {}), (400, b"", {})])
    other.fault = lambda: next(answers)
    deliver()
    deliver()
    for sink in ("langfuse", "otlp"):
        assert deliver.metric("verdicts_total", sink=sink, result="rejected") == 1
        assert deliver.metric("lag_seconds", sink=sink) == 0


def test_the_documented_sinks_load():
    _opening, example = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sinks.md").read_text(), re.DOTALL)
    Path("spangate.toml").write_text(example)
    assert [sink.label for sink in settings.load({}).sinks] == ["otlp", "langfuse", "phoenix"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ('{format = "langfuse", url = "http://h", secret = "KEY"}', "needs public_key and secret"),
        ('{format = "pheonix", url = "http://h"}', "did you mean 'phoenix'"),
        ('{format = "otlp", url = "KEY@h:4317"}', "starts with http"),
        ('{format = "otlp", url = "http://h:KEY"}', "starts with http"),
        ('{format = "otlp", url = "http://h", headers = "x-api-key=KEY"}', "a table of names and values"),
        ('{format = "otlp", url = "http://h", secret = "KEY\\nKEY"}', "one line of ASCII"),
        ('{format = "otlp", url = "http://h"}, {format = "otlp", url = "http://i"}', "give each its own name"),
        ('"http://u:KEY@h"', "a list of tables"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(given, words):
    with pytest.raises(SpangateError, match=words) as raised:
        settings.load({"SPANGATE_SINKS": f"[{given}]"})
    assert "KEY" not in str(raised.value)
