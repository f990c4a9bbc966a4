"""One signal's series: the observations that it counts, made independent and evenly sampled for its tests. Pure."""

import numpy as np
import polars as pl

from spangate.canary.observations import settled_prefix
from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy
from spangate.core.clock import SECOND

_UNIT = ("is_canary", "unit")
_THINNING_SEED, _ROUNDING_SEED = 1, 2


def of_signal(observations: pl.DataFrame, number: int, signal: Signal, policy: CanaryPolicy, now: int) -> pl.DataFrame:
    """The runs that signal `number` counts so far, in start order, each with its `value`."""
    runs = observations if signal.margin else observations.filter("is_canary")
    settled = len(settled_prefix(runs, policy, now, signal.metric.needs_outcomes, signal.metric.reads_findings))
    strata = [pl.col(f"by {label}").list.first() for label in signal.strata]
    runs = runs.select(
        *("run_id", "start", "is_canary", "user", "conversation", "probability", f"counts {number}"),
        *(f"by {label}" for label in signal.by),
        *([pl.struct(strata).hash().alias("stratum")] if strata else []),
        # A limit of zero is about every run.
        unit=pl.lit(None, pl.String) if signal.allows_none else "unit",
        value=f"value {number}",
        waits=pl.int_range(pl.len()) >= settled,
    ).filter(f"counts {number}")
    runs = runs if signal.allows_none else evenly_sampled(runs)
    return _with_open_units(runs, policy, now) if _has_units(runs) else runs.filter(~pl.col("waits"))


def by_unit(runs: pl.DataFrame, bad: np.ndarray) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Each unit's runs moved up to its first, and the row after each unit. A run without a unit is its own."""
    if not _has_units(runs):
        return runs, bad, np.arange(1, len(runs) + 1)
    row = pl.int_range(pl.len())
    first = pl.when(pl.col("unit").is_null()).then("row").otherwise(pl.col("row").min().over(_UNIT))
    firsts = runs.with_columns(row=row).select(first).to_series().to_numpy()
    order = np.argsort(firsts, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(firsts[order])) + 1, len(runs))
    return runs[order].with_columns(start=runs["start"].gather(firsts[order])), bad[order], ends


def unit_means(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    if len(ends) == len(values):
        return values
    starts = np.append(0, ends[:-1])
    means: np.ndarray = np.add.reduceat(values, starts) / (ends - starts)
    return means


def rounded(shares: np.ndarray, runs: pl.DataFrame, ends: np.ndarray) -> np.ndarray:
    """True with the chance that each unit's share gives, for a test that takes only yes or no."""
    if ((shares == 0) | (shares == 1)).all():
        whole: np.ndarray = shares == 1
        return whole
    draws = runs.select(_draw(_ROUNDING_SEED)).to_series().to_numpy()
    drawn: np.ndarray = draws[np.append(0, ends[:-1])] < shares
    return drawn


def first_open(runs: pl.DataFrame) -> int:
    """The row where the first unit that may yet change begins, among runs that are grouped `by_unit`."""
    return int(runs["open"].arg_true()[0]) if "open" in runs.columns and runs["open"].any() else len(runs)


def _has_units(runs: pl.DataFrame) -> bool:
    return "unit" in runs.columns and runs["unit"].null_count() < len(runs)


def _draw(seed: int) -> pl.Expr:
    """Uniform between 0 and 1, and fixed for a run, so that deciding again draws nothing new."""
    return (pl.col("run_id").hash(seed) // 2**11) / 2**53


def evenly_sampled(runs: pl.DataFrame) -> pl.DataFrame:
    """Thin each release's runs to its lowest sampling probability.

    That weighs each run by the inverse of its probability and leaves a plain random sample, on which the tests hold.
    """
    if runs["probability"].n_unique() <= 1:
        return runs
    probability = pl.col("probability")
    return runs.filter(_draw(_THINNING_SEED) * probability < probability.min().over("is_canary"))


def _with_open_units(runs: pl.DataFrame, policy: CanaryPolicy, now: int) -> pl.DataFrame:
    """A unit is `open` while more of its runs are on their way, and those runs count as unknown.

    A user may never stop, so no unit stays open for longer than one run could wait for its outcome.
    """
    start, waits = pl.col("start"), pl.col("waits")
    active = (waits | (start > now - int(policy.settle * SECOND))).any().over(_UNIT)
    recent = start.min().over(_UNIT) > now - int((policy.max_run_time + policy.outcome_deadline) * SECOND)
    runs = runs.with_columns(open=pl.col("unit").is_not_null() & active & recent & ~waits.all().over(_UNIT))
    # Early turns differ from late ones, so all of an open conversation is unknown.
    unknown = pl.col("open") if policy.unit == "conversation" else waits
    return runs.filter(~waits | pl.col("open")).with_columns(value=pl.when(~unknown).then("value"))
