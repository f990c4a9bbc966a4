"""What a canary's observations show about each signal, overall and in each slice. Pure."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from spangate.canary import series
from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy
from spangate.scoring.sample import MOST_EXAMPLES, NO_VALUE
from spangate.stats import sequential

MOST_SLICES = 500
_FIRST_BASELINE_RUNS = 50


@dataclass(frozen=True)
class Evidence:
    """`against` and `within` are logarithms: of the evidence that the signal is past its limit, and within it."""

    signal: Signal
    slice: str | None
    # With `run_id`, `start`, `is_canary` and `value`. A unit's runs are together, at the start of its first.
    runs: pl.DataFrame
    # For each run: 1, 0, or NaN for unknown. One that ties with the baseline's percentile is in between.
    bad: np.ndarray
    # The two series have an entry after each of these counts of runs.
    after: np.ndarray
    against: np.ndarray
    within: np.ndarray
    abort_at: float
    # How many times as many runs like these it takes for `within` to reach a value. None for a limit of zero.
    repeats_to: Callable[[float], float] | None = None

    @property
    def crossed_after(self) -> int | None:
        """How many runs it took to reach `abort_at`, if it was ever reached."""
        crossings = np.flatnonzero(self.against >= self.abort_at)
        return int(self.after[crossings[0]]) if len(crossings) else None

    @property
    def promotes(self) -> bool:
        """Whether promotion needs this shown within its limit. Slices and health can only abort."""
        return self.slice is None and not self.signal.only_aborts

    def is_within(self, promote_at: float) -> bool:
        return len(self.within) > 0 and bool(self.within[-1] >= promote_at)

    @property
    def is_blind(self) -> bool:
        """Whether the canary has runs to measure, and none was measured, or none against the baseline."""
        measured = self.runs.filter(pl.col("value").is_not_null())["is_canary"]
        return bool(self.runs["is_canary"].any()) and (
            not measured.any() or (self.signal.margin is not None and measured.all())
        )

    def examples(self, up_to: int | None = None) -> list[str]:
        """The canary's latest bad runs."""
        rows = np.flatnonzero((self.bad[:up_to] == 1) & self.runs["is_canary"].to_numpy()[:up_to])
        return self.runs["run_id"].gather(rows[::-1][:MOST_EXAMPLES]).to_list()


def gather(
    observations: pl.DataFrame, signals: Sequence[Signal], policy: CanaryPolicy, now: int, alpha: float
) -> Iterator[Evidence]:
    """The signals share `alpha` equally. One that has slices keeps half of its share, and they split the rest."""
    for number, signal in enumerate(signals):
        runs = series.of_signal(observations, number, signal, policy, now)
        share = alpha / len(signals) / (2 if signal.by else 1)
        yield weigh(signal, None, runs, share)
        for label in signal.by:
            for place, (value, part) in enumerate(slices(runs, label)):
                yield weigh(signal, f"{label}={value}", part, share / len(signal.by) * sequential.slice_share(place))


def slices(runs: pl.DataFrame, label: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """In order of first appearance, so that a slice's share of the error rate stays as others appear."""
    column = f"by {label}"
    parts = runs.explode(column).with_columns(pl.col(column).fill_null(NO_VALUE))
    known = parts[column].unique(maintain_order=True).head(MOST_SLICES)
    parts = parts.with_columns(
        pl.when(pl.col(column).is_in(known.implode())).then(column).otherwise(pl.lit("(others)"))
    )
    return ((part[column][0], part) for part in parts.partition_by(column, maintain_order=True))


def weigh(signal: Signal, slice_: str | None, runs: pl.DataFrame, alpha: float) -> Evidence:
    """An observation is a unit's share of bad runs. Unknown runs count against promotion, and never toward an abort."""
    bad = _badness(signal, runs["value"].to_numpy(), runs["is_canary"].to_numpy())
    runs, bad, after = series.by_unit(runs, bad)
    surely, possibly = (series.unit_means(np.nan_to_num(bad, nan=unknown), after) for unknown in (0, 1))
    # Only the whole must earn promotion.
    within, repeats_to = np.zeros(0), None
    if signal.margin:
        margin = 0.0 if signal.metric.form == "percentile" else signal.margin.allowed(signal.metric)
        is_canary = runs["is_canary"].to_numpy()[after - 1]
        strata = runs["stratum"].to_numpy()[after - 1] if "stratum" in runs.columns else np.zeros(len(after))
        sides = [np.where(is_canary, surely, possibly), np.where(is_canary, possibly, surely)]
        ends, (least, most) = sequential.stratified_tallies(
            [series.rounded(shares, runs, after) for shares in sides], is_canary, strata
        )
        after = after[ends - 1]
        against = sequential.above_margin(least, margin)
        within = within if slice_ else sequential.below_margin(most, margin)
        repeats_to = partial(sequential.repeats_below_margin, most, margin)
    elif signal.allows_none:
        against = np.where(np.cumsum(surely) > 0, np.inf, 0)
        within = np.where(np.cumsum(possibly) > 0, -np.inf, np.inf)
    else:
        against = sequential.above_limit(surely, signal.bad_rate)
        within = within if slice_ else sequential.below_limit(possibly, signal.bad_rate)
        repeats_to = partial(sequential.repeats_below_limit, possibly, signal.bad_rate)
    # First turns alone must not promote, so the evidence for it stops at the first unit that is still open.
    if (closed := np.searchsorted(after, series.first_open(runs), "right")) < len(within):
        within[closed:] = within[closed - 1] if closed else 0
    return Evidence(signal, slice_, runs, bad, after, against, within, -math.log(alpha), repeats_to)


def _badness(signal: Signal, values: np.ndarray, is_canary: np.ndarray) -> np.ndarray:
    sign = 1 if signal.high_is_bad else -1
    if signal.metric.form != "percentile":
        bad = sign * values > sign * 0.5
    elif signal.limit:
        bad = sign * values > sign * signal.limit.value
    else:
        bad = _beyond_baseline(signal, values, is_canary, sign)
    return np.where(np.isnan(values), np.nan, bad)


def _beyond_baseline(signal: Signal, values: np.ndarray, is_canary: np.ndarray, sign: int) -> np.ndarray:
    """Each run is judged against the baseline's percentile as known before it; a canary run gets the margin too.

    A p95 allows 5% of runs beyond it. Where fewer of the baseline's are, because of ties, each tie makes up a share.
    """
    bad = np.zeros(len(values))
    known = np.flatnonzero(~is_canary & ~np.isnan(values))
    seen = _FIRST_BASELINE_RUNS
    while seen < len(known) and signal.margin:
        before = values[known[:seen]]
        cut = float(np.percentile(before, signal.metric.order, method="inverted_cdf"))
        tie = (signal.bad_rate - np.mean(sign * before > sign * cut)) / np.mean(before == cut)
        first, seen = known[seen - 1] + 1, seen * 3 // 2
        later = slice(first, known[seen - 1] + 1 if seen < len(known) else None)
        beyond = sign * (values[later] - cut)
        theirs = np.where(beyond == 0, np.clip(tie, 0, 1), beyond > 0)
        bad[later] = np.where(is_canary[later], beyond > signal.margin.allowed(signal.metric, cut), theirs)
    return bad
