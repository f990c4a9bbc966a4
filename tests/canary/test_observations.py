"""Units, strata, ties, sampling and single users, on simulated observations."""

import numpy as np
import polars as pl
import pytest

from benchmarks.simulation import FAILURES, NO_WORSE, observations_of
from spangate.canary import traffic
from spangate.core.clock import SECOND
from tests.canary.test_decision import BAD, GOOD, ruled

WITHIN_2_POINTS = NO_WORSE | {"worse_than_baseline": {"margin": 0.02}}


@pytest.mark.parametrize("signal", [FAILURES, WITHIN_2_POINTS])
@pytest.mark.parametrize(("later_turns_fail", "verdict"), [(True, "abort"), (False, "promote")])
def test_a_conversation_counts_with_all_its_turns(signal, later_turns_fail, verdict):
    conversation, turn = np.divmod(np.arange(8000), 4)
    is_canary = conversation % 2 == 0
    observations = observations_of(is_canary & (turn > 0) & later_turns_fail, is_canary=is_canary, unit=conversation)
    assert ruled(observations, [signal], now=9000, unit="conversation")[0] == verdict


def test_first_turns_do_not_promote_while_later_ones_await_their_outcomes():
    observations = observations_of(np.append(GOOD, np.full(200, np.nan)), unit=np.arange(400) % 200)
    assert ruled(observations, now=550, unit="conversation")[0] == "hold"
    assert (
        ruled(observations_of(np.zeros(400), unit=np.arange(400) % 200), now=550, unit="conversation")[0] == "promote"
    )


def test_users_who_keep_coming_back_do_not_hold_a_promotion_for_ever():
    observations = observations_of(np.zeros(2000), unit=np.arange(2000) % 200)
    assert ruled(observations, now=2000, unit="user")[0] == "promote"


@pytest.mark.parametrize(
    ("hard_share", "worse_by", "pooled", "verdict"),
    [(0.05, 0.08, "promote", "abort"), (0.9, -0.03, "abort", "promote")],
)
def test_releases_are_compared_within_slices(hard_share, worse_by, pooled, verdict):
    chance, is_canary = np.random.default_rng(0), np.arange(10_000) % 2 == 0
    hard = chance.random(10_000) < np.where(is_canary, hard_share, 0.5)
    observations = observations_of(
        chance.random(10_000) < np.where(hard, 0.4, 0.03) + worse_by * is_canary, is_canary=is_canary, tenant=hard
    )
    assert ruled(observations, [WITHIN_2_POINTS], now=11_000)[0] == pooled
    assert ruled(observations, [WITHIN_2_POINTS | {"by": "tenant"}], now=11_000)[0] == verdict


def test_a_label_that_the_release_itself_changes_is_no_stratum():
    is_canary = np.arange(2000) % 2 == 0
    observations = observations_of(np.zeros(2000), is_canary=is_canary, tenant=is_canary).rename(
        {"by tenant": "by model"}
    )
    assert ruled(observations, [WITHIN_2_POINTS | {"by": "model"}], now=3000)[0] == "promote"


@pytest.mark.parametrize("margin", [0, "20%"])
@pytest.mark.parametrize(("calls", "verdict"), [(1, "promote"), (2, "promote"), (3, "abort")])
def test_a_whole_number_percentile_against_a_baseline_that_always_makes_two_calls(calls, verdict, margin):
    is_canary = np.arange(2000) % 2 == 0
    observations = observations_of(np.where(is_canary, calls, 2), is_canary=is_canary)
    assert (
        ruled(observations, [{"metric": "tool_calls_p95", "worse_than_baseline": {"margin": margin}}], now=3000)[0]
        == verdict
    )


def test_sampling_that_keeps_every_failure_is_weighed_back():
    failed = np.arange(1000) % 10 == 0
    assert ruled(observations_of(failed), now=2000)[0] == "abort"
    assert ruled(observations_of(failed, probability=np.where(failed, 1, 0.05)), now=2000)[0] == "promote"


@pytest.mark.parametrize("owner", ["user", "conversation"])
@pytest.mark.parametrize(
    ("theirs", "others", "unchecked"), [(np.zeros(600), np.arange(20) % 4 == 0, "promote"), (BAD, GOOD, "abort")]
)
def test_one_user_or_conversation_decides_nothing(owner, theirs, others, unchecked):
    names = np.append(np.full(len(theirs), -1), np.arange(len(others)))
    observations = observations_of(np.append(theirs, others)).with_columns(pl.Series(owner, names).cast(pl.String))
    assert ruled(observations)[0] == "hold"
    assert ruled(observations, state={"one_user_may_decide": True})[0] == unchecked


def test_two_probes_decide_no_more_than_one():
    observations = observations_of(
        np.append(np.zeros(600), np.arange(20) % 4 == 0), user=np.append(np.arange(600) % 2, 2 + np.arange(20))
    )
    assert ruled(observations)[0] == "hold"


def test_busy_users_do_not_hold_back_what_the_others_show_too():
    users = np.where(np.arange(400) % 2, 0, np.arange(400))
    assert [ruled(observations_of(np.full(400, bad), user=users))[0] for bad in (0, 1)] == ["promote", "abort"]


def test_a_limit_of_zero_aborts_on_one_users_runs():
    observations = observations_of(np.append(GOOD, [1, 1]), user=np.zeros(202))
    assert ruled(observations, [{"metric": "false_success", "max": 0}])[0] == "abort"


def test_one_users_early_failures_are_outweighed_in_time():
    observations = observations_of(np.arange(2000) < 5, user=np.where(np.arange(2000) < 5, 0, np.arange(2000)))
    assert [ruled(observations.head(runs), now=2500)[0] for runs in (10, 2000)] == ["hold", "promote"]


def test_failures_too_recent_to_count_hold_a_promotion():
    verdict, reasons = ruled(observations_of(np.append(GOOD, BAD[:100])), now=319)
    assert (verdict, reasons[0].id) == ("hold", "recent_runs")
    assert ruled(observations_of(np.append(GOOD, np.full(100, np.nan))), now=319)[0] == "promote"


@pytest.mark.parametrize("users", [None, 300, 10])
@pytest.mark.parametrize("lost", [0, 0.6])
def test_lost_runs_skew_the_share_however_users_are_routed(users, lost):
    """300 users each keep their side, and 10 are routed by request."""
    chance = np.random.default_rng(0)
    user = chance.integers(0, users, 3000) if users else None
    is_canary = chance.random(users)[user] < 0.5 if users == 300 else chance.random(3000) < 0.5
    observations = observations_of(np.zeros(3000), is_canary=is_canary, user=user).filter(
        ~is_canary | (chance.random(3000) >= lost)
    )
    assert (traffic.share_mismatch(observations, [(0, 0.5)], 120) is not None) == (lost > 0)


def test_the_share_follows_the_weight_from_when_the_release_began_to_serve():
    shares = np.repeat([0, 0.1, 0.6], 2000)
    observations = observations_of(np.zeros(6000), is_canary=np.random.default_rng(0).random(6000) < shares)
    assert traffic.share_mismatch(observations, [(0, 0.1), (4000 * SECOND, 0.6)], 120) is None
    assert traffic.share_mismatch(observations, [], 120) is None
    assert traffic.share_mismatch(observations, [(0, 0.1)], 120).expected == pytest.approx(0.1)


def test_a_baseline_that_is_sampled_more_sparsely_does_not_skew_the_share():
    is_canary = np.random.default_rng(0).random(2000) < 10 / 11
    observations = observations_of(np.zeros(2000), is_canary=is_canary, probability=np.where(is_canary, 1, 0.1))
    assert traffic.share_mismatch(observations, [(0, 0.5)], 120) is None
