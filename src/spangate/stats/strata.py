"""Whether something is more common on one of two sides, comparing only within strata such as tasks.

This is the exact Cochran-Mantel-Haenszel test. With one stratum it is Fisher's, and with pairs it is McNemar's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Chances below this are dropped from the ends of a distribution, so no p-value is given as less than the second.
_NEGLIGIBLE, _LEAST_P = 1e-40, 1e-30
# Nearer to what is expected than this many standard deviations, the p-value is given as 1 and not worked out.
_UNREMARKABLE = 1.5


class Tested(NamedTuple):
    # How many more the second side has than is expected.
    excess: float
    # Two-sided.
    p: float
    # The smallest p-value that these totals could have given.
    least_p: float


class Strata:
    """Independent observations, each with the number of its stratum and whether it is on the second side."""

    def __init__(self, strata: np.ndarray, second: np.ndarray) -> None:
        self._second = second
        _, self._codes, self._sizes = np.unique(strata, return_inverse=True, return_counts=True)
        self._seconds = np.bincount(self._codes[second], minlength=len(self._sizes))
        self._log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, self._sizes.max(initial=0) + 1))))

    def above_mean(self, values: np.ndarray) -> np.ndarray:
        """For each observation, whether its rank among all is above the mean rank of its stratum."""
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        doubled_ranks = (2 * np.cumsum(counts) - counts)[places]
        above: np.ndarray = (
            doubled_ranks * self._sizes[self._codes] > np.bincount(self._codes, doubled_ranks)[self._codes]
        )
        return above

    def test(self, has: np.ndarray) -> Tested:
        totals = np.bincount(self._codes[has], minlength=len(self._sizes))
        excess = float(np.count_nonzero(has & self._second) - (totals * self._seconds / self._sizes).sum())
        varies = (totals > 0) & (totals < self._sizes) & (self._seconds > 0) & (self._seconds < self._sizes)
        if not varies.any():
            return Tested(0, 1, 1)
        size, second, total = self._sizes[varies], self._seconds[varies], totals[varies]
        ends = (np.maximum(0, total + second - size), np.minimum(total, second))
        least = min(self._log_chance(size, second, total, end).sum() for end in ends)
        least_p = float(np.clip(2 * np.exp(least), _LEAST_P, 1))
        expected = total * second / size
        variance = (expected * (1 - second / size) * (size - total) / (size - 1)).sum()
        if excess**2 < _UNREMARKABLE**2 * variance:
            return Tested(excess, 1, least_p)
        start, chances = self._distribution(size, second, total)
        place = round(excess + expected.sum()) - start
        tail = chances[max(place, 0) :] if excess > 0 else chances[: max(place + 1, 0)]
        return Tested(excess, float(np.clip(2 * tail.sum(), least_p, 1)), least_p)

    def _log_chance(self, size: np.ndarray, second: np.ndarray, total: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Hypergeometric: that `found` of a stratum's `total` are on the second side."""

        def choices(of: np.ndarray, chosen: np.ndarray) -> np.ndarray:
            logs: np.ndarray = self._log_factorials[of] - self._log_factorials[chosen]
            logs -= self._log_factorials[of - chosen]
            return logs

        logs: np.ndarray = choices(second, found) + choices(size - second, total - found) - choices(size, total)
        return logs

    def _distribution(self, size: np.ndarray, second: np.ndarray, total: np.ndarray) -> tuple[int, np.ndarray]:
        """Of the second side's count over all strata: its least value, and the chance of each value from there."""
        base, summed = int(size.max()) + 1, (0, np.ones(1))
        _, firsts, repeats = np.unique((size * base + second) * base + total, return_index=True, return_counts=True)
        for at, times in zip(firsts.tolist(), repeats.tolist(), strict=True):
            values = np.arange(max(0, total[at] + second[at] - size[at]), min(total[at], second[at]) + 1)
            own = _trimmed(int(values[0]), np.exp(self._log_chance(size[at], second[at], total[at], values)))
            # Alike strata are added by doubling.
            while times:
                summed = _added(summed, own) if times % 2 else summed
                own = _added(own, own) if (times := times // 2) else own
        return summed


def _added(first: tuple[int, np.ndarray], second: tuple[int, np.ndarray]) -> tuple[int, np.ndarray]:
    return _trimmed(first[0] + second[0], np.convolve(first[1], second[1]))


def _trimmed(start: int, chances: np.ndarray) -> tuple[int, np.ndarray]:
    kept = np.flatnonzero(chances > _NEGLIGIBLE)
    return start + int(kept[0]), chances[kept[0] : kept[-1] + 1]


def discoveries(tests: Sequence[Tested], rate: float) -> list[int]:
    """The places of the tests that are significant at a false discovery rate, by Benjamini and Hochberg's procedure.

    As Tarone proposed, tests on so few cases that they could never be significant do not count toward the family.
    """
    least = np.array([each.least_p for each in tests])
    sizes = np.arange(1, len(tests) + 2)
    family = sizes[np.searchsorted(np.sort(least), rate / sizes, "right") <= sizes][0]
    ranked = sorted(np.flatnonzero(least <= rate / family).tolist(), key=lambda at: tests[at].p)
    found = max((rank for rank, at in enumerate(ranked, 1) if tests[at].p <= rate * rank / family), default=0)
    return sorted(ranked[:found])
