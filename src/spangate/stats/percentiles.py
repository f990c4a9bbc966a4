"""Nearest-rank percentiles of values, some of which may be missing."""

from dataclasses import dataclass

import numpy as np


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
    ordered = np.sort(known)

    def at(rank: int) -> float | None:
        return float(ordered[rank - 1]) if 1 <= rank <= len(ordered) else None

    total = len(ordered) + missing
    rank = _rank(total, percent)
    return Percentile(at(_rank(len(ordered), percent)), at(rank - missing), at(rank), total, missing)


def _rank(count: int, percent: int) -> int:
    return -(-count * percent // 100)
