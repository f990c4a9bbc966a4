"""Nearest-rank percentiles of values, some of which may be missing."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Sums of weights that differ by less than this share are equal.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Percentile:
    """`value` is over the known values. `least` and `most` rank the missing ones lowest and highest.

    Each is None where it falls on a missing value.
    """

    value: float | None
    least: float | None
    most: float | None
    of: int
    unknown: int


def percentile(known: np.ndarray, missing: int, percent: int) -> Percentile:
    return _of_ordered(np.sort(known), missing, percent)


def percentiles(values: np.ndarray, percents: Iterable[int]) -> list[Percentile]:
    """A missing value is NaN."""
    ordered = np.sort(values[~np.isnan(values)])
    return [_of_ordered(ordered, len(values) - len(ordered), percent) for percent in percents]


def _of_ordered(ordered: np.ndarray, missing: int, percent: int) -> Percentile:
    def at(rank: int) -> float | None:
        return float(ordered[rank - 1]) if 1 <= rank <= len(ordered) else None

    total = len(ordered) + missing
    rank = _rank(total, percent)
    return Percentile(at(_rank(len(ordered), percent)), at(rank - missing), at(rank), total, missing)


def weighted_percentile(values: np.ndarray, weights: np.ndarray, percent: int) -> Percentile:
    """A missing value is NaN. With equal weights this is `percentile`."""
    missing = np.isnan(values)
    order = np.argsort(values[~missing])
    ordered, below = values[~missing][order], np.cumsum(weights[~missing][order])

    def at(weight: float) -> float | None:
        slack = _ROUNDING * weights.sum()
        place = np.searchsorted(below, weight - slack)
        return float(ordered[place]) if weight > slack and place < len(ordered) else None

    wanted, unknown = weights.sum() * percent / 100, weights[missing].sum()
    value = at(weights[~missing].sum() * percent / 100)
    return Percentile(value, at(wanted - unknown), at(wanted), len(values), int(missing.sum()))


def _rank(count: int, percent: int) -> int:
    return -(-count * percent // 100)
