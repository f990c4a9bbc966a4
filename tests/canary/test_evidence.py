"""Doubts and warnings of a canary, from spans to what is recorded."""

import random
import time
from unittest import mock

import polars as pl
import pyarrow as pa
import pytest

from spangate.app.canary_service import BacktestRequest, CanaryService
from spangate.app.pipeline.flow import Pipeline
from spangate.canary import flags, scored_runs
from spangate.canary.canary import Declaration
from spangate.canary.registry import Event, Registry
from spangate.core import clock
from spangate.gate import decisions
from spangate.scoring.selection import Selection
from spangate.server.metrics import Metrics
from spangate.store import outcomes
from tests.support.pipeline import contract, gate, ingest, report
from tests.support.spans import SECOND, START, Trace

VERIFIED = {"metric": "verified_completion", "min": 0.8}
NO_WORSE = {"metric": "verified_completion", "worse_than_baseline": {"margin": 0.2}}
SINCE = clock.moment(START // 1000)


def send(store, runs, release="v2", failing=0, tool="lookup", first=0, start=START, attributes=lambda n: {}):
    numbers = range(first, first + runs)
    traces = [Trace(f"{release}-{n}", release, attributes(n), start=start + n * SECOND // 100) for n in numbers]
    for trace in traces:
        trace.tool(tool, at=(0, 0.001))
        trace.root(at=(0, 0.002))
    ingest(store, *(trace.request() for trace in traces))
    report(store, *({"run_id": trace.run_id, "passed": n < runs - failing} for n, trace in enumerate(traces)))


def contract_of(*signals, policy=None, **keys):
    return contract(
        outcome={"require": "goal_state"}, canary={"abort_on": signals or [VERIFIED]} | (policy or {}), **keys
    )


class Server:
    """A server's pipeline, with reading and deciding done apart."""

    def __init__(self, store, loaded, **declared):
        self.registry = Registry(store)
        declaration = Declaration(**{"contract": "test", "release": "v2", "since": SINCE} | declared)
        self.registry.declare("c", declaration, {"test": loaded})
        self.pipeline = Pipeline(store, self.registry, list, Metrics())
        self.supervisor, self.writer = self.pipeline.supervisor, self.pipeline.writer

    def read(self):
        with mock.patch.object(self.supervisor, "decide"):
            self.pipeline.step()
        assert not any(worker.is_failing for worker in self.pipeline.workers())
        return self

    def decide(self):
        self.supervisor._turns.clear()
        self.supervisor.decide()
        return self.supervisor.report(self.registry.get("c"))


def decided(store, loaded, **declared):
    """The decision, and the ids of what holds it and of its warnings."""
    found = Server(store, loaded, **declared).read().decide()
    holds = [each["id"] for each in found["reasons"] if each["decision"] == "hold"]
    return found["decision"], holds, [each["id"] for each in found["warnings"]]


def test_a_sound_canary_promotes_with_no_warning(store):
    for release in ("v1", "v2"):
        send(store, 80, release, attributes=lambda n: {"user.id": f"u{n // 2}", "eval.cohort": f"c{n % 2}"})
    gates = [VERIFIED | {"min": 0.99}, NO_WORSE | {"id": "paired"}, {"metric": "pass_hat_4", "min": 0.9}]
    loaded = contract_of(VERIFIED, NO_WORSE | {"by": "cohort"}, gates=gates)
    assert decided(store, loaded, baseline="v1", weight=0.5) == ("promote", [], [])


def test_warnings_are_recorded_with_the_decision_and_reach_a_backtest(store):
    send(store, 40)
    loaded = contract_of(VERIFIED | {"by": "tenant"})
    assert decided(store, loaded) == ("promote", [], ["signal_labels:tenant"])
    recorded = CanaryService(store).recorded("c")
    assert [each["id"] for each in recorded["warnings"]] == ["signal_labels:tenant"]
    assert CanaryService(store).abort("c", "Why not.")["warnings"] == recorded["warnings"]
    assert (
        CanaryService(store).backtest(BacktestRequest(contract=loaded, release="v2"))["warnings"]
        == recorded["warnings"]
    )


def test_a_mistyped_label_is_a_doubt_that_a_contract_can_accept(store):
    send(store, 40, attributes=lambda n: {"eval.cohort": "a"})
    signal = VERIFIED | {"by": "cohrt"}
    backtest = CanaryService(store).backtest(BacktestRequest(contract=contract_of(signal), release="v2"))
    assert backtest["decision"] == "hold"
    assert "Did you mean 'cohort'?" in backtest["signals"][-1]["reason"]
    found = Server(store, contract_of(signal, accept=[{"id": "signal_labels", "because": "Soon."}])).read().decide()
    assert (found["decision"], found["accepted"][0]["because"]) == ("promote", "Soon.")


@pytest.mark.parametrize(
    ("failing", "exposure", "decision"),
    [
        (0, {}, "hold"),
        (0, {"max_runs": 10}, "hold"),
        (8, {"max_runs": 10, "at_max": "promote"}, "hold"),
        (40, {}, "abort"),
    ],
)
def test_a_failed_release_gate_holds_and_neither_causes_nor_hides_an_abort(store, failing, exposure, decision):
    send(store, 40, tool="delete", failing=failing)
    keys = {"rules": [{"id": "kept", "forbid_tools": "delete"}], "gates": [{"metric": "pass_rate", "min": 0.9}]}
    found, holds, _ = decided(store, contract_of(policy={"exposure": exposure}, **keys))
    assert (found, holds[:1]) == (decision, ["release_gates:pass_rate"] * (decision == "hold"))


def test_one_small_slice_that_misses_a_gate_by_chance_does_not_hold(store):
    send(store, 100, failing=1, attributes=lambda n: {"eval.cohort": f"c{n % 20}"})
    assert (
        decided(store, contract_of(gates=[VERIFIED | {"min": 0.9, "by": "cohort", "basis": "point"}]))[0] == "promote"
    )


def test_the_hold_names_the_user_who_would_decide(store):
    send(store, 105, failing=3, attributes=lambda n: {"user.id": "probe" if n < 100 else f"u{n}"})
    found = Server(store, contract_of()).read().decide()
    assert found["decision"] == "hold"
    assert "user probe, with 100 of 105 runs" in found["reasons"][0]["reason"]


@pytest.mark.parametrize(("declared", "holds"), [({}, []), ({"weight": 0.1}, ["sample_ratio"])])
def test_only_a_weight_that_was_stated_is_tested(store, declared, holds):
    send(store, 60, "v1")
    send(store, 60)
    assert decided(store, contract_of(), baseline="v1", **declared)[1] == holds


def test_the_default_weight_counts_once_the_flag_splits_by_it(store):
    registry = Server(store, contract_of()).registry
    use = flags.FlagUse(registry)
    for user in map(str, range(20)):
        assert not registry.get("c").weights
        use.notice(flags.evaluate("c", user, registry.all(), lambda canary: True), user)
        use.record()
    assert [weight for _, weight in Registry(store).get("c").weights] == [0.1]


def test_a_canary_of_the_first_release_loads_and_can_be_declared_again(store):
    declared = {"contract": "test", "release": "v2", "baseline": None, "environment": None, "since": None}
    detail = {"declaration": declared | {"weight": 0.1, "shadow": False}, "contract": contract_of().to_json()}
    Registry(store)._append([Event(clock.now(), "c", "declared", detail), Event(clock.now(), "c", "promote", {})])
    for again in ({}, {"weight": 0.1}):
        canary = Registry(store).declare("c", Declaration(contract="test", release="v2", **again), {})
        assert (canary.decision, canary.weights, canary.to_json()["warnings"]) == ("promote", (), [])


def test_slices_that_the_baseline_never_gets_are_said(store):
    send(store, 60, "v1", attributes=lambda n: {"eval.cohort": "stable"})
    send(store, 60, attributes=lambda n: {"eval.cohort": "beta"})
    assert "uncompared_slices:cohort" in decided(store, contract_of(NO_WORSE | {"by": "cohort"}), baseline="v1")[1]


def test_a_missing_baseline_is_said_before_any_run_is_read(store):
    server = Server(store, contract_of(NO_WORSE))
    assert server.supervisor.report(server.registry.get("c"))["reasons"][0]["id"] == "baseline"


@pytest.mark.parametrize(
    ("agent", "expected"), [(None, ("hold", ["pooled_agents"], [])), ("support", ("promote", [], []))]
)
def test_a_large_agent_does_not_carry_a_small_one(store, agent, expected):
    send(store, 104, failing=2, attributes=lambda n: {"gen_ai.agent.name": "support" if n < 100 else "billing"})
    assert decided(store, contract_of(), agent=agent) == expected


def test_a_run_that_applies_to_leaves_out_and_that_would_break_a_blocker_holds(store):
    send(store, 40, attributes=lambda n: {"gen_ai.agent.name": "support"})
    send(store, 1, tool="delete", first=40, attributes=lambda n: {"gen_ai.agent.name": "Support"})
    rules = [{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}]
    assert decided(store, contract_of(rules=rules, applies_to="agent = 'support'"))[:2] == (
        "hold",
        ["left_out:applies_to"],
    )


def test_a_canary_names_the_agent_while_applies_to_leaves_out_every_run(store):
    loaded = contract_of(applies_to="agent = 'support'")
    server = Server(store, loaded)
    assert server.read().decide()["warnings"] == []
    send(store, 2, attributes=lambda n: {"gen_ai.agent.name": "agent"})
    for found in (server.read().decide(), gate(store, loaded, "v2")):
        (warning,) = found["warnings"]
        assert warning["id"] == "none_applies"
        assert "leaves out 2 runs of this release (agent 'agent')" in warning["message"]
    send(store, 1, first=2, attributes=lambda n: {"gen_ai.agent.name": "support"})
    assert "none_applies" not in [each["id"] for each in server.read().decide()["warnings"]]


def test_runs_with_bad_clocks_count_by_their_arrival_and_history_does_not(store):
    send(store, 5, failing=5, first=100)
    server = Server(store, contract_of(policy={"max_run_time": 0}), since=None)
    send(store, 1, first=200, start=time.time_ns() - 3 * SECOND)
    send(store, 2, first=300, start=time.time_ns() - 120 * SECOND)
    send(store, 3, first=400, start=time.time_ns() + 600 * SECOND)
    found = server.read().decide()
    assert (found["runs"], found["counted_runs"]) == (5, 5)
    assert [each["id"] for each in found["warnings"]] == ["bad_clock", "backdated_runs"]


def acknowledge(server, store, run_ids, passed):
    reported = [outcomes.parse({"run_id": run, "check": "goal_state", "passed": passed}, "test") for run in run_ids]
    server.writer.append({"outcomes": outcomes.to_rows(reported, clock.now_us(), store.redactor)})


@pytest.mark.parametrize("committed", [False, True])
def test_no_promotion_while_acknowledged_outcomes_are_unread(store, committed):
    send(store, 40)
    server = Server(store, contract_of()).read()
    acknowledge(server, store, [f"v2-{n}" for n in range(40)], False)
    if committed:
        server.writer.commit()
    assert [server.decide()["reasons"][0]["id"] for _ in range(2)] == ["unread"] * 2
    assert server.read().decide()["decision"] == "abort"
    assert [event.kind for event in server.registry.events()] == ["declared", "abort"]


def test_steady_traffic_does_not_starve_a_promotion(store, monkeypatch):
    send(store, 40)
    server, now, seen = Server(store, contract_of()), clock.now_us(), []
    for second in range(6):
        monkeypatch.setattr(clock, "now_us", lambda second=second: now + second * 10**6)
        server.read()
        acknowledge(server, store, ["v2-0"], True)
        monkeypatch.setattr(clock, "now_us", lambda second=second: now + (second + 1) * 10**6)
        seen.append(server.decide()["decision"])
    assert seen == ["hold"] * 4 + ["promote"] * 2


def test_a_filtered_gate_neither_counts_nor_masks_a_whole_one(store):
    def latest(agent=None, **filters):
        gate(store, loaded, "v2", selection=Selection(agent=agent, **filters))
        return decisions.latest(store, loaded.hash, "v2")

    send(store, 40, failing=20, attributes=lambda n: {"gen_ai.agent.name": "good" if n < 20 else "bad"})
    loaded = contract_of(gates=[VERIFIED | {"basis": "point"}])
    assert [latest(where="agent = 'good'"), latest(), latest("good")] == [None, "fail", "fail"]
    assert decisions.latest(store, loaded.hash, "v2", "good") == "pass"


@pytest.mark.parametrize(
    ("selection", "counts"),
    [
        ({}, True),
        ({"where": "split_part(run_id, '/', 1) IN ('e1')", "all_apply": True}, True),
        ({"where": "cohort = 'smoke'"}, False),
        ({"since": "2026-01-01T00:00:00Z"}, False),
        ({"environment": "ci"}, False),
    ],
)
def test_a_decision_of_the_first_release_is_whole_by_its_inputs(store, selection, counts):
    recorded = {"contract": "test", "contract_hash": "h", "release": "v2", "baseline": None, "decision": "pass"}
    decisions.record(store, recorded, {"selection": selection} if selection else {})
    assert (decisions.latest(store, "h", "v2") == "pass") == counts


def test_scored_runs_hold_the_last_version_of_each_run_in_few_pieces():
    chance, expected = random.Random(0), {}
    kept = scored_runs.ScoredRuns(pa.schema([("run_id", pa.string()), ("round", pa.int64())]))
    for round_ in range(200):
        gone = [str(number) for number in chance.sample(range(1000), 6)]
        expected = {run: at for run, at in expected.items() if run not in gone} | dict.fromkeys(gone[1:], round_)
        kept = kept.updated(pl.Series(gone), pa.table({"run_id": gone[1:], "round": [round_] * 5}))
    assert sorted(pl.DataFrame(kept.table()).rows()) == sorted(expected.items())
    assert kept.table()["run_id"].num_chunks < 12
    assert kept.updated(pl.Series(["absent"]), None) is kept
