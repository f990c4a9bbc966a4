"""The flow of a live server, one stage at a time."""

import threading
from unittest import mock

import pytest

from spangate.app.pipeline import flow, scorer
from spangate.app.pipeline.workers import Job, Worker
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.scoring import facts
from spangate.scoring.evaluator import Evaluator
from spangate.server.roles import ServerRole
from spangate.trajectory import backlog, builder, replacing
from spangate.trajectory.build_config import BuildConfig
from tests.support import stepped
from tests.support.canaries import CONTRACT, declare, reaches, send, status, tell, traffic, write_contract
from tests.support.pipeline import post, query
from tests.support.spans import Trace, merged

BLOCKERS = [
    {"id": "no-deletes", "forbid_tools": "delete"},
    {"id": "once", "at_most_once": {"tool": "pay", "key": "order"}},
    {"id": "few", "budget": {"tool_calls": 3}},
    {"id": "first", "require_before": {"tool": "refund", "earlier": "lookup"}},
]


@pytest.fixture
def server(store, tmp_path):
    (rules := tmp_path / "rules").mkdir()
    write_contract(rules / "refund.yaml", rules=[rule | {"severity": "blocker"} for rule in BLOCKERS])
    write_contract(rules / "other.yaml", contract="other", applies_to="release = 'theirs'")
    with stepped.running(store.path, rules) as running:
        yield running


def run(release, *tools, run_id=None, **attributes):
    trace = Trace(run_id, release, attributes, start=clock.now_us() * 1000)
    for number, tool in enumerate(tools):
        trace.tool(tool, {"order": "A-1"}, "done", at=(number / 1000, (number + 0.5) / 1000))
    return trace


def step_only(server, *names, seconds=1):
    """The other stages are stalled."""
    server.clock.advance(seconds)
    for worker in server.service.pipeline.workers():
        if worker.jobs[0].name in names:
            worker.step()
    assert server.service.failing_jobs == []


def metric(server, name):
    lines = server.client.get("/metrics").text.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"spangate_{name}")), 0)


def test_a_certain_violation_aborts_before_any_commit(server, store):
    runs = {
        "no-deletes": run("no-deletes", "delete"),
        "once": run("once", "pay", "pay"),
        "few": run("few", *"abcd"),
        "first": run("first", "refund", **{"eval.step_count": 1}),
        "unsettled": run("unsettled", "refund"),
        "sound": run("sound", "lookup", "refund", "pay", **{"eval.step_count": 3}),
    }
    for name, trace in runs.items():
        declare(server, name, name, since="2020-01-01T00:00:00Z")
        post(server, trace.finished()).raise_for_status()
    step_only(server, "screen", "watch")
    found = [status(server, name) for name in runs]
    assert [each["decision"] for each in found] == ["abort"] * 4 + ["hold"] * 2
    assert [each["reasons"][0]["id"] for each in found[:4]] == list(runs)[:4]
    assert not store["spans"].snapshot().files


def test_a_span_that_comes_while_a_violation_settles_undoes_it(server):
    traces = {name: run(name, "lookup", "refund") for name in ("undone", "broken")}
    for name, trace in traces.items():
        declare(server, name, name, since="2020-01-01T00:00:00Z")
        trace.root()
        post(server, trace.request(trace.spans[1:]))
    server.step()
    server.step(25)
    assert [status(server, name)["decision"] for name in traces] == ["hold", "hold"]
    post(server, traces["undone"].request(traces["undone"].spans[:1]))
    step_only(server, "commit", "build", "watch", seconds=5)
    assert [status(server, name)["decision"] for name in traces] == ["hold", "abort"]


def test_silence_counts_only_once_the_runs_other_traces_are_built(server):
    declare(server, "c", "v2", since="2020-01-01T00:00:00Z")
    post(server, run("v2", "refund", run_id="r").finished())
    server.step()
    post(server, run("v2", "lookup", run_id="r").request())
    step_only(server, "commit", "screen", "watch", seconds=31)
    assert status(server, "c")["decision"] == "hold"


def test_canaries_share_one_evaluation_and_cost_nothing_while_quiet(server):
    for number in range(4):
        declare(server, f"c{number}", f"r{number}", baseline="old")
    send(server, "older", 1)
    server.step()
    for release in ("old", "r0", "r1", None):
        send(server, release, 2)
    with mock.patch.object(Evaluator, "check", autospec=True, side_effect=Evaluator.check) as check:
        server.step()
    assert [call.args[1].num_rows for call in check.call_args_list if call.args[1].num_rows] == [8]
    assert [status(server, f"c{number}")["runs"] for number in range(4)] == [2, 2, 0, 0]
    server.step(1000)
    with mock.patch("spangate.canary.supervisor.rule_on", side_effect=AssertionError):
        passes = [metric(server, f'stage_seconds_count{{stage="{name}"}}') for name in ("commit", "build", "score")]
        server.step(5)
    assert passes == [metric(server, f'stage_seconds_count{{stage="{n}"}}') for n in ("commit", "build", "score")]
    assert all(passes)


def test_a_stalled_build_is_reported_and_promotes_nothing(server):
    declare(server, "c", "v2")
    server.step()
    send(server, "v2", 120)
    step_only(server, "commit", "score", "decide", seconds=61)
    found = status(server, "c")
    assert (found["decision"], found["reasons"][0]["id"]) == ("hold", "scorer_lag")
    assert metric(server, "scorer_lag_seconds") > 60
    reaches(server, "c", "promote")


def test_no_promotion_while_an_open_run_is_unbuilt(server):
    declare(server, "c", "v2")
    send(server, "v2", 120)
    server.step(0)
    post(server, run("v2", "lookup").request())
    with mock.patch.object(builder, "deferred", return_value=builder.Deferred(1, clock.now_us(), None)):
        for _ in range(2):
            server.step(10)
            assert status(server, "c")["reasons"][0]["id"] == "unread"
    reaches(server, "c", "promote")


def test_a_promotion_waits_again_when_the_urgent_path_finds_a_suspect(server):
    declare(server, "c", "v2")
    send(server, "v2", 120)
    server.step(0)
    step_only(server, "commit", "build", "score", seconds=2)
    post(server, traffic("v1", 1)[1])
    step_only(server, "decide", seconds=0)
    assert status(server, "c")["reasons"][0]["id"] == "unread"
    step_only(server, "commit", "build", "score", seconds=5)
    post(server, run("v2", "delete").request())
    step_only(server, "screen", "watch", "decide", seconds=0.1)
    assert status(server, "c")["decision"] == "hold"


def test_steady_traffic_is_built_in_few_passes_and_a_pause_ends_the_wait(server, store):
    pipeline, built = server.service.pipeline, []
    with mock.patch.object(scorer.ContractScorer, "catch_up", return_value=0):
        for tick in range(100):
            pipeline._batch.add(200, 0)
            if tick % 10 == 0:
                post(server, traffic("v1", 1)[1])
            server.clock.advance(0.25)
            pipeline.step(hurry=False)
            built.append(sum(file.rows for file in store["runs"].snapshot().files.values()))
        assert sorted(set(built)) == [1, 9]
        server.clock.advance(2)
        pipeline.step(hurry=False)
    assert query(store, "SELECT count(*) FROM runs") == [(10,)]


def test_senders_wait_while_scoring_is_behind_the_large_requests_first(server, monkeypatch):
    monkeypatch.setattr(flow, "MOST_BEHIND", 3)
    large, small = Trace("large", attributes={"text": "x" * 20_000}).finished(), traffic("v1", 2)[1]
    assert [post(server, each).status_code for each in (small, large, small, small)] == [200, 503, 200, 503]
    assert post(server, large).headers["retry-after"] == "1"
    server.step()
    assert post(server, large).status_code == 200


def test_a_slow_rule_holds_up_only_its_own_contract(server, monkeypatch):
    monkeypatch.setattr(flow, "MOST_BEHIND", 50)
    declare(server, "ours", "v2")
    declare(server, "theirs", "theirs", contract="other")
    server.step()
    pipeline, entered, may_end, check = server.service.pipeline, threading.Event(), threading.Event(), Evaluator.check
    slow = pipeline._lanes[server.service.contracts.current["other"].hash].scoring

    def slowly(evaluator, *tables):
        if evaluator.contract.name == "other":
            entered.set()
            may_end.wait(60)
        return check(evaluator, *tables)

    send(server, "theirs", 1)
    step_only(server, "commit", "build")
    with mock.patch.object(Evaluator, "check", slowly):
        (stuck := threading.Thread(target=slow.step)).start()
        try:
            assert entered.wait(60)
            with mock.patch.object(slow, "step"):
                send(server, "v2", 120)
                server.step(61)
                assert status(server, "ours")["decision"] == "promote"
                assert status(server, "theirs")["reasons"][0]["id"] == "scorer_lag"
                post(server, run("v2", "pay", "pay").finished()).raise_for_status()
                reaches(server, "ours", "abort")
            assert stuck.is_alive(), "the other contract waited until the slow rule gave up"
        finally:
            may_end.set()
            stuck.join()


def test_a_run_of_two_releases_counts_for_each_canary_as_its_own(server):
    for release in ("v1", "v2"):
        declare(server, release, release, since="2020-01-01T00:00:00Z")
    server.step()
    post(server, merged([run("v1", "lookup", run_id="r").finished(), run("v2", "mail", run_id="r").finished()]))
    server.step()
    pipeline, registry = server.service.pipeline, server.service.registry
    scored = [pipeline.tracking(registry.get(name)).tracker.scored.table() for name in ("v1", "v2")]
    assert [each["release"].to_pylist() for each in scored] == [["v1"], ["v2"]]


def test_a_canary_keeps_being_scored_after_its_contract_has_changed(store, tmp_path):
    rules = write_contract(tmp_path / "refund.yaml")
    with stepped.running(store.path, rules) as server:
        declare(server, "c", "v2")
        send(server, "v2", 2)
        server.step()
        write_contract(rules, version=2, canary=CONTRACT["canary"] | {"settle": "5s"})
        server.until(lambda: server.client.get("/api/contracts").json()["refund"]["version"] == "2")
        send(server, "v2", 3)
        server.step()
        assert status(server, "c")["runs"] == 5
    counts = query(store, "SELECT contract_version, count(*) FROM scores GROUP BY 1 ORDER BY 2")
    assert counts == [("2", 5)]


def test_a_gate_decides_nothing_on_what_a_silent_receiver_may_hold(store, tmp_path):
    policy = {"max_run_time": "1s", "settle": "1s", "exposure": {"min_runs": 1}}
    rules = write_contract(tmp_path / "c.yaml", rules=[r | {"severity": "blocker"} for r in BLOCKERS], canary=policy)
    with (
        stepped.running(store.path, rules, role=ServerRole.GATE) as gate,
        stepped.running(store.path, role=ServerRole.RECEIVER, log_dir=tmp_path / "a") as alive,
        stepped.running(store.path, role=ServerRole.RECEIVER, log_dir=tmp_path / "b") as silent,
    ):

        def decisions_after(*servers):
            for server in servers * 4:
                server.step()
            return [status(gate, name)["decision"] for name in names]

        for name in (names := ("careful", "harmful", "plainly-harmful")):
            declare(gate, name, name)
        careful = run("careful", "lookup", "refund", run_id="careful")
        careful.root()
        post(silent, careful.request(careful.spans[:1]))
        send(silent, "harmful", 1, tool="delete")
        post(alive, careful.request(careful.spans[1:]))
        tell(gate, [careful], True)
        send(alive, "harmful", 5)
        send(alive, "plainly-harmful", 1, tool="delete")
        assert decisions_after(alive, gate) == ["hold", "hold", "abort"]
        gate.until(lambda: decisions_after(silent, alive, gate)[0] != "hold")
        assert decisions_after() == ["promote", "abort", "abort"]


def test_a_repeat_in_a_later_run_of_the_conversation_aborts(store, tmp_path):
    once = {"id": "once", "severity": "blocker", "at_most_once": {"tool": "pay", "scope": "conversation"}}
    with stepped.running(store.path, write_contract(tmp_path / "c.yaml", rules=[once])) as server:
        declare(server, "c", "v2")
        for expected in ("hold", "abort"):
            post(server, run("v2", "pay", **{"gen_ai.conversation.id": "talk"}).finished())
            server.step(5)
            assert status(server, "c")["decision"] == expected


def test_a_fact_that_fails_stops_only_the_canary_whose_runs_it_fails_on(server, store):
    of_runs = facts.of_runs

    def failing(db, contract, runs, wanted):
        if wanted and "odd" in runs["release"].to_pylist():
            raise SpangateError("it cannot be computed")
        return of_runs(db, contract, runs, wanted)

    for release in ("odd", "v2"):
        declare(server, release, release)
        send(server, release, 2)
    with mock.patch.object(facts, "of_runs", failing):
        for _ in range(3):
            server.clock.advance(1)
            server.service.step()
        assert server.service.failing_jobs == ["score"]
        assert [status(server, name)["runs"] for name in ("odd", "v2")] == [0, 2]
        assert query(store, "SELECT count(*) FROM scores") == [(4,)]


def test_a_worker_sleeps_until_woken_and_outlives_a_failure():
    rounds, failures = threading.Semaphore(0), []

    def work():
        rounds.release()
        if not failures:
            raise OSError("the disk is full")

    worker = Worker([Job("risky", work), Job("sound", list)], failures.append, interval_s=3600)
    worker.start()
    assert rounds.acquire(timeout=60)
    worker.wake()
    assert rounds.acquire(timeout=60)
    worker.stop()
    assert (failures, worker.is_failing) == (["risky"], False)
    assert [rounds.acquire(blocking=False) for _ in range(2)] == [True, False]


def test_after_a_restart_outcomes_are_not_lost_while_their_spans_wait_to_be_built(store, tmp_path):
    policy = CONTRACT["canary"] | {"health": {"abort_on": ["trace_loss"]}}
    rules = write_contract(tmp_path / "refund.yaml", canary=policy)
    with stepped.controlled_clock() as time:
        with stepped.running(store.path, rules, drains=False) as server:
            declare(server, "c", "v2")
            send(server, "v2", 30)
            step_only(server, "commit")
        time.advance(10)
        with stepped.running(store.path, rules) as server:
            step_only(server, "screen", "score", "decide")
            assert status(server, "c")["reasons"][0]["id"] == "starting"
            server.step()
            assert (status(server, "c")["decision"], status(server, "c")["runs"]) == ("hold", 30)


def test_a_rebuild_that_another_process_left_half_done_promotes_nothing(server, store):
    declare(server, "c", "v2")
    send(server, "v2", 120)
    step_only(server, "screen", "commit")
    post(server, run("v2", "pay", "pay").finished())
    step_only(server, "commit", "build", "score", seconds=5)
    builder.adopt(store, BuildConfig(prices={"other": {"input": 1, "output": 1}}))
    with mock.patch.object(replacing, "fitting", return_value=120):
        assert next(builder.build_due(store)).runs.num_rows == 120
    step_only(server, "score", "decide", seconds=5)
    assert status(server, "c")["decision"] == "hold"
    step_only(server, "commit", "build", "score", "decide", seconds=5)
    assert (status(server, "c")["decision"], status(server, "c")["runs"]) == ("hold", 121)
    assert store["runs"].mark("spans") == store["spans"].snapshot().version


@pytest.mark.parametrize(("late_tool", "decision"), [("lookup", "hold"), ("mail", "abort")])
def test_an_abort_on_a_rate_waits_for_spans_that_were_put_off(store, tmp_path, monkeypatch, late_tool, decision):
    monkeypatch.setattr(backlog, "_REBUILD_RATE", 1)
    policy = {"max_run_time": "60s", "settle": "10s", "abort_on": [{"metric": "rules.first", "max": 0}]}
    rules = write_contract(tmp_path / "refund.yaml", rules=BLOCKERS[3:], canary=policy)
    with stepped.running(store.path, rules) as server:
        declare(server, "c", "v2")
        trace = run("v2", late_tool, "refund")
        trace.root()
        server.step(55)
        for spans in (trace.spans[1:], trace.spans[:1]):
            post(server, trace.request(spans)).raise_for_status()
            server.clock.advance(2)
            server.service.pipeline.step(hurry=False)
        assert builder.deferred(server.service.store).traces == 1
        for _ in range(3):
            server.clock.advance(10)
            server.service.pipeline.step(hurry=False)
        assert status(server, "c")["decision"] == decision
