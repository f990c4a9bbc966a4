import numpy as np
import polars as pl
import pytest

from benchmarks.simulation import FAILURES, NO_WORSE, observations_of
from spangate.canary import decision, signals
from spangate.canary.health import Circumstances
from spangate.core.clock import SECOND
from tests.support.pipeline import contract

GOOD, BAD, MISSING = np.zeros(200), np.ones(200), np.full(200, np.nan)


def ruled(observations, abort_on=(FAILURES,), now=1000, state=None, **policy):
    policy = {"abort_on": list(abort_on), "health": {"max_silence": "1h"} | policy.pop("health", {})} | policy
    loaded = contract(outcome={"require": "state"}, canary=policy)
    watched = signals.of_canary(loaded)
    for number, signal in enumerate(watched):
        if signal.only_aborts:
            column = pl.col("partial" if signal.id == "trace_loss" else "awaits_outcome").cast(pl.Float64)
            observations = observations.with_columns(
                column.alias(f"value {number}"), pl.lit(True).alias(f"counts {number}")
            )
    ruling = decision.decide(observations, watched, loaded.canary, Circumstances(now * SECOND, **(state or {})))
    return ruling.decision, ruling.reasons


def test_a_decision_says_the_signal_the_value_the_limit_and_example_runs():
    verdict, (reason,) = ruled(observations_of(np.arange(200) % 2))
    assert (verdict, reason.id, reason.value, reason.limit) == ("abort", "false_success", 0.5, 0.05)
    assert {int(run) % 2 for run in reason.example_runs} == {1}
    assert [ruled(observations_of(GOOD[:n]))[0] for n in (0, 20, 200)] == ["hold", "hold", "promote"]


def test_a_healthy_fleet_does_not_hide_one_tenant():
    tenant = np.arange(2000) % 100
    verdict, (reason,) = ruled(observations_of(tenant == 7, tenant=tenant), [FAILURES | {"by": "tenant"}], now=2500)
    assert (verdict, reason.slice) == ("abort", "tenant=7")


def test_runs_wait_for_their_age_and_for_outcomes_ahead_of_them():
    assert [ruled(observations_of(BAD), now=now)[0] for now in (119, 130)] == ["hold", "abort"]
    first_is_slow = observations_of(np.append(np.nan, BAD))
    assert [ruled(first_is_slow, now=now)[0] for now in (599, 601)] == ["hold", "abort"]


def test_unknown_runs_count_against_promotion_and_never_toward_an_abort():
    some_missing = np.where(np.arange(200) % 10 == 0, np.nan, 0)
    assert {
        ruled(observations_of(values), health={"max_missing_outcomes": 1})[0] for values in (MISSING, some_missing)
    } == {"hold"}


def test_a_user_is_one_observation_however_many_runs_they_have():
    observations = observations_of(np.append(GOOD, BAD), unit=np.append(np.arange(200), np.full(200, 999)))
    assert ruled(observations, unit="user")[0] == "promote"


@pytest.mark.parametrize(
    ("canary", "baseline", "verdict"), [(0.3, 0.05, "abort"), (0.3, 0.3, "promote"), (0.3, np.nan, "hold")]
)
def test_a_rate_against_the_baseline(canary, baseline, verdict):
    chance, is_canary = np.random.default_rng(0), np.arange(3000) % 2 == 0
    rates = np.where(is_canary, canary, baseline)
    observations = observations_of(np.where(np.isnan(rates), np.nan, chance.random(3000) < rates), is_canary=is_canary)
    assert ruled(observations, [NO_WORSE | {"worse_than_baseline": {"margin": 0.1}}], now=4000)[0] == verdict


@pytest.mark.parametrize(("slower_by", "verdict"), [(1, "promote"), (2, "abort")])
def test_a_percentile_against_a_limit_and_against_the_baseline(slower_by, verdict):
    chance, is_canary = np.random.default_rng(0), np.arange(3000) % 2 == 0
    observations = observations_of(chance.uniform(1, 5, 3000) * np.where(is_canary, slower_by, 1), is_canary=is_canary)
    for limit in ({"max": "6s"}, {"worse_than_baseline": {"margin": "20%"}}):
        assert ruled(observations, [{"metric": "duration_p95"} | limit], now=4000)[0] == verdict


def test_a_limit_of_zero_aborts_on_one():
    assert ruled(observations_of(np.append(GOOD, 1)), [{"metric": "false_success", "max": 0}])[0] == "abort"


@pytest.mark.parametrize(
    ("trouble", "columns", "options"),
    [
        ("trace_loss", {"partial": pl.int_range(200) % 5 == 0}, {}),
        ("trace_loss", {}, {"state": {"lost": list(map(str, range(30)))}}),
        ("missing_outcomes", {"awaits_outcome": pl.int_range(200) % 3 == 0}, {}),
        ("silence", {}, {"now": 4000}),
        ("scorer_lag", {}, {"state": {"scored_until": 900 * SECOND}}),
        ("rule_errors", {"crashed": pl.int_range(200) == 3}, {}),
    ],
)
def test_trouble_blocks_promotion_and_can_be_set_to_abort(trouble, columns, options):
    observations = observations_of(GOOD).with_columns(**columns)
    for aborts, expected in (([], "hold"), ([trouble], "abort")):
        verdict, reasons = ruled(observations, health={"abort_on": aborts}, **options)
        assert (verdict, reasons[0].id) == (expected, trouble)


@pytest.mark.parametrize(
    ("runs", "policy", "verdict"),
    [
        (200, {"exposure": {"min_runs": 201}}, "hold"),
        (200, {"exposure": {"min_duration": "1h"}}, "hold"),
        (200, {"exposure": {"min_runs": 200, "max_runs": 200}}, "promote"),
        (20, {"exposure": {"max_runs": 20}}, "abort"),
        (20, {"exposure": {"max_duration": "10m", "at_max": "hold"}}, "hold"),
        (20, {"exposure": {"max_duration": "10m", "at_max": "promote"}}, "promote"),
        (0, {"exposure": {"max_duration": "10m", "at_max": "promote"}}, "hold"),
        (200, {"abort_on": []}, "hold"),
        (200, {"abort_on": [], "exposure": {"min_runs": 100}}, "promote"),
        (200, {"require_gate": True}, "hold"),
        (200, {"require_gate": True, "state": {"passed_offline_gate": True}}, "promote"),
    ],
)
def test_exposure_and_the_offline_gate(runs, policy, verdict):
    assert ruled(observations_of(GOOD[:runs]), **policy)[0] == verdict


def test_a_blocker_that_has_yet_to_settle_blocks_promotion():
    observations = observations_of(GOOD).with_columns(
        broken_blocker=pl.when(pl.int_range(200) == 199).then(pl.lit("first"))
    )
    assert ruled(observations)[0] == "hold"
