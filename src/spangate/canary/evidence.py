"""What a line shows about each signal, overall and in each slice. Pure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.canary import line as lines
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
    # The observations: `run_id`, `start`, `is_canary` and `value`.
    runs: pl.DataFrame
    # For each observation: true, false, or NaN for unknown.
    bad: np.ndarray
    # The two series have an entry after each of these counts of observations.
    after: np.ndarray
    against: np.ndarray
    within: np.ndarray
    abort_at: float

    @property
    def crossed_after(self) -> int | None:
        """How many observations it took to reach the abort line, if it was ever reached."""
        crossings = np.flatnonzero(self.against >= self.abort_at)
        return int(self.after[crossings[0]]) if len(crossings) else None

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
    line: pl.DataFrame, signals: Sequence[Signal], policy: CanaryPolicy, now: int, alpha: float
) -> Iterator[Evidence]:
    """The signals share `alpha` equally. One that has slices keeps half of its share, and they split the rest."""
    for number, signal in enumerate(signals):
        runs = line if signal.margin else line.filter("is_canary")
        runs = lines.entered(runs, policy, now, signal.metric.needs_outcomes, signal.metric.reads_findings)
        runs = runs.filter(f"counts {number}")
        runs = runs if signal.allows_none else one_for_each_unit(runs)
        runs = runs.select(
            "run_id", "start", "is_canary", *(f"by {label}" for label in signal.by), value=f"value {number}"
        )
        share = alpha / len(signals) / (2 if signal.by else 1)
        yield weigh(signal, None, runs, share)
        for label in signal.by:
            for place, (value, part) in enumerate(slices(runs, label)):
                yield weigh(signal, f"{label}={value}", part, share / len(signal.by) * sequential.slice_share(place))


def one_for_each_unit(runs: pl.DataFrame) -> pl.DataFrame:
    """A user's runs are alike, so only the first is a fresh observation. A run without a unit is its own."""
    if runs["unit"].null_count() == len(runs):
        return runs
    return runs.filter(pl.col("unit").is_null() | pl.struct("is_canary", "unit").is_first_distinct())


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
    """An unknown run counts against promotion, and never toward an abort."""
    values, is_canary = runs["value"].to_numpy(), runs["is_canary"].to_numpy()
    bad = _badness(signal, values, is_canary)
    surely, possibly = bad == 1, bad != 0
    # Only the whole must earn promotion.
    within = np.zeros(0)
    if signal.margin:
        margin = 0.0 if signal.metric.form == "percentile" else signal.margin.allowed(signal.metric)
        after = sequential.blocks(is_canary)
        least = sequential.tally(np.where(is_canary, surely, possibly), is_canary, after)
        most = sequential.tally(np.where(is_canary, possibly, surely), is_canary, after)
        against = sequential.above_margin(least, margin)
        within = within if slice_ else sequential.below_margin(most, margin)
    elif signal.allows_none:
        after = np.arange(1, len(bad) + 1)
        against = np.where(np.cumsum(surely) > 0, np.inf, 0)
        within = np.where(np.cumsum(possibly) > 0, -np.inf, np.inf)
    else:
        after = np.arange(1, len(bad) + 1)
        against = sequential.above_limit(surely, signal.bad_rate)
        within = within if slice_ else sequential.below_limit(possibly, signal.bad_rate)
    return Evidence(signal, slice_, runs, bad, after, against, within, -math.log(alpha))


def _badness(signal: Signal, values: np.ndarray, is_canary: np.ndarray) -> np.ndarray:
    sign = 1 if signal.high_is_bad else -1
    if signal.metric.form != "percentile":
        cut: np.ndarray | float = 0.5
    elif signal.limit:
        cut = signal.limit.value
    else:
        cut = _baseline_cuts(signal, values, is_canary, sign)
    bad: np.ndarray = np.where(np.isnan(values), np.nan, sign * values > sign * cut)
    return bad


def _baseline_cuts(signal: Signal, values: np.ndarray, is_canary: np.ndarray, sign: int) -> np.ndarray:
    """Each run is judged against the baseline's percentile as known before it; a canary run gets the margin too."""
    cuts = np.full(len(values), sign * np.inf)
    known = np.flatnonzero(~is_canary & ~np.isnan(values))
    seen = _FIRST_BASELINE_RUNS
    while seen < len(known) and signal.margin:
        cut = float(np.percentile(values[known[:seen]], signal.metric.order, method="inverted_cdf"))
        first, seen = known[seen - 1] + 1, seen * 3 // 2
        cuts[first:] = np.where(is_canary[first:], cut + sign * signal.margin.allowed(signal.metric, cut), cut)
    return cuts
