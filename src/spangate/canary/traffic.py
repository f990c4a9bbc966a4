"""Whether a canary gets the traffic that it should: its weight's share, and slices that its baseline gets too. Pure."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from spangate.canary.signals import Signal
from spangate.core.clock import SECOND
from spangate.evidence.rollout_facts import ShareMismatch, UncomparedSlices
from spangate.scoring.sample import NO_VALUE
from spangate.stats import sequential

# A false alarm about the share passes as more runs come, so it may be more likely than one about a slice.
_FALSE_SHARE_ALARMS, _FALSE_SLICE_ALARMS = 0.02, 0.001
# Routers are not exact, so the odds of a run being the canary's may be off by this factor.
_TOLERATED_ODDS = 1.25
# A user keeps their side, so each gives one observation to a test. Later visits show runs that were lost.
_VISITS = (1, 2, 4, 8, 16, 32)


def share_mismatch(runs: pl.DataFrame, weights: Sequence[tuple[int, float]], grace_s: float) -> ShareMismatch | None:
    """A sequential sample-ratio test on both releases' runs. `weights` has the time at which each took effect."""
    if not weights or not runs["is_canary"].any() or runs["is_canary"].all():
        return None
    user, visit = pl.coalesce("user", "conversation", "run_id"), pl.coalesce("conversation", "run_id")
    # A release may need fewer turns than another, so a conversation is one visit.
    visits = runs.filter(pl.struct(visit, "is_canary").is_first_distinct()).with_columns(user=user)
    visits = visits.with_columns(visit=pl.int_range(1, pl.len() + 1).over("user") if _is_sticky(visits) else pl.lit(1))
    visits = visits.with_columns(weight=_weights_at(visits["start"].to_numpy(), weights, grace_s))
    # A release that is sampled more sparsely has fewer of its runs here.
    kept = dict(runs.group_by("is_canary").agg(pl.len() / (1 / pl.col("probability")).sum()).rows())
    odds = pl.col("weight") / (1 - pl.col("weight")) * kept[True] / kept[False]
    visits = visits.filter(pl.col("weight").is_between(0, 1, closed="none")).with_columns(odds=odds)
    # The release may have been slow to start, or have been replayed after its baseline.
    started = visits.filter(pl.col("start") >= runs.filter("is_canary")["start"][0])
    if not (_is_off(visits) and _is_off(started)):
        return None
    expected = started.select((pl.col("odds") / (1 + pl.col("odds"))).mean()).item()
    return ShareMismatch(int(started["is_canary"].sum()), len(started), expected)


def uncompared_slices(runs: pl.DataFrame, signals: Sequence[Signal]) -> Iterator[UncomparedSlices]:
    """Slices that hold none of the baseline's runs, and more of the canary's than chance would put there."""
    own = int(runs["is_canary"].sum())
    for label in dict.fromkeys(label for signal in signals for label in signal.strata) if 0 < own < len(runs) else ():
        value = pl.col(f"by {label}").list.first().fill_null(NO_VALUE).alias("value")
        slices = runs.group_by(value).agg(pl.len(), alone=pl.col("is_canary").all(), example=pl.col("run_id").first())
        surprising = math.log(_FALSE_SLICE_ALARMS / len(slices)) / math.log(own / len(runs))
        if len(alone := slices.filter("alone", pl.col("len") > surprising).sort("len", "value", descending=True)):
            yield UncomparedSlices(label, alone["value"].to_list(), int(alone["len"].sum()), own, alone["example"][0])


def _weights_at(starts: np.ndarray, weights: Sequence[tuple[int, float]], grace_s: float) -> np.ndarray:
    """0, which is not tested, before the first weight and while a new one takes effect."""
    times, shares = np.array([time for time, _ in weights]), np.array([0, *(share for _, share in weights)])
    index = np.searchsorted(times, starts, "right")
    changing = (index > 1) & (starts < times[index - 1] + grace_s * SECOND)
    return np.where(changing, 0, shares[index])


def _is_sticky(visits: pl.DataFrame) -> bool:
    """A change of weight moves a user once. Users who go back and forth are being routed by request."""
    users = visits.group_by("user").agg(pl.len(), moves=(pl.col("is_canary") != pl.col("is_canary").shift()).sum())
    regulars = users.filter(pl.col("len") >= 8)
    return bool((regulars["moves"] >= 3).sum() * 2 <= len(regulars))


def _is_off(visits: pl.DataFrame) -> bool:
    """The share of all visits must be off too, since the order of a user's visits can favour one release."""
    own, expected = visits.select(pl.col("is_canary").sum(), (pl.col("odds") / (1 + pl.col("odds"))).sum()).row(0)
    seen, due = own * (len(visits) - expected), expected * (len(visits) - own)
    if due / _TOLERATED_ODDS <= seen <= due * _TOLERATED_ODDS:
        return False
    enough = math.log(2 * len(_VISITS) / _FALSE_SHARE_ALARMS)
    for part in visits.filter(pl.col("visit").is_in(_VISITS)).partition_by("visit"):
        is_canary, odds = part["is_canary"].to_numpy(), part["odds"].to_numpy()
        for side, least in ((is_canary, odds / _TOLERATED_ODDS), (~is_canary, 1 / odds / _TOLERATED_ODDS)):
            if sequential.below_limit(side, least / (1 + least))[-1] >= enough:
                return True
    return False
