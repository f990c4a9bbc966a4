"""A number for each run of some tasks: its percentile with tasks weighing alike, and bounds on that percentile."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from spangate.core import threads
from spangate.stats.bounds import ALPHA
from spangate.stats.means import TaskMean
from spangate.stats.percentiles import Percentile, weighted_percentile
from spangate.stats.search import first_near
from spangate.stats.weights import TaskRuns

Side = Literal["min", "max"]
_DRAWS = 1000
# Task weights that a batch of draws holds in memory, and its most draws, for few tasks of many runs each.
_BATCH, _MOST_AT_ONCE = 500_000, 50
# In standard deviations, to each side.
_WINDOW = 5
_DEVIATIONS = NormalDist().inv_cdf(1 - ALPHA)


@dataclass(frozen=True, eq=False)
class TaskValues:
    runs: TaskRuns
    # NaN where a run did not record it.
    values: np.ndarray

    def percentile(self, percent: int) -> Percentile:
        return weighted_percentile(self.values, self.runs.weights, percent)

    def within(self, side: Side, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Which runs are known to meet a limit, and which may."""
        meets = self.values >= limit if side == "min" else self.values <= limit
        return meets, meets | np.isnan(self.values)

    def share_within(self, side: Side, limit: float) -> TaskMean:
        return self.runs.mean(*self.within(side, limit))

    def bound(self, side: Side, share: float) -> float | None:
        """The tightest limit that `share` of runs are shown to meet, or None if there are too few tasks to show any."""
        limits = np.unique(self.values[~np.isnan(self.values)])[:: -1 if side == "min" else 1]
        if len(limits) == 0:
            return None

        def is_shown(place: int) -> bool:
            return self.share_within(side, limits[place]).proves(share, above=True)

        # Each try is a pass over the runs, so start where a normal approximation puts the answer.
        sign, weights = -1 if side == "min" else 1, self.runs.task_weights
        order = np.argsort(sign * self.values)
        shares = np.cumsum(self.runs.weights[order]) / weights.sum()

        def place_of(wanted: float) -> int:
            value = self.values[order[min(int(np.searchsorted(shares, wanted)), len(order) - 1)]]
            return min(int(np.searchsorted(sign * limits, sign * value)), len(limits) - 1)

        misses = self.runs.per_task(self.within(side, limits[place_of(share)])[0]) - share
        error = float(np.linalg.norm(misses * weights) / weights.sum())
        place = first_near(is_shown, place_of(share + _DEVIATIONS * error), len(limits) - 1)
        return None if place is None else float(limits[place])


def resampled(release: TaskValues, baseline: TaskValues, percent: int, side: Side) -> tuple[np.ndarray, np.ndarray]:
    """Draws of both sides' percentiles under a Bayesian bootstrap (Rubin, 1981) of the tasks that they share.

    A task has one weight on both sides, which pairs them. As in the bound on a rate, one task is added: it has each
    side's worst value. Missing values rank against the release. The seed is fixed, so equal inputs give equal draws.
    """
    against = np.inf if side == "max" else -np.inf
    sides = _Ranked(release, baseline, side, against, percent), _Ranked(baseline, release, side, -against, percent)
    draws = [[each.at(weights) for each in sides] for weights in _draws(len(release.runs.task_weights) + 1)]
    own, theirs = (np.concatenate(found) for found in zip(*draws, strict=True))
    return own, theirs


class _Ranked:
    """One side's values in order, with the task and the weight of each.

    Nearly every draw's percentile lies in a short window of ranks. The runs outside it are summed by task, once.
    """

    def __init__(self, own: TaskValues, other: TaskValues, side: Side, missing: float, percent: int) -> None:
        values = np.where(np.isnan(own.values), missing, own.values)
        values = np.append(values, values.max() if side == "max" else values.min())
        tasks = np.append(own.runs.tasks, len(own.runs.task_weights))
        weights = np.append(own.runs.weights * other.runs.task_weights[own.runs.tasks], 1)
        order = np.argsort(values)
        self._values, self._tasks, self._weights, self._percent = values[order], tasks[order], weights[order], percent
        below, whole = np.cumsum(self._weights), self._by_task(len(values))
        middle = below[-1] * percent / 100
        spread = np.linalg.norm(self._by_task(int(np.searchsorted(below, middle))) - whole * percent / 100)
        first, last = np.searchsorted(below, [middle - _WINDOW * spread, middle + _WINDOW * spread]).tolist()
        self._window, self._before, self._whole = slice(first, last + 1), self._by_task(first), whole

    def _by_task(self, ranks: int) -> np.ndarray:
        """Each task's weight among the lowest values."""
        return np.bincount(self._tasks[:ranks], self._weights[:ranks], minlength=self._tasks.max() + 1)

    def at(self, task_weights: np.ndarray) -> np.ndarray:
        """The percentile under each row of weights."""
        # Not a matrix product, whose threads would spin beside the next draw.
        before, whole = (np.einsum("dt,t->d", task_weights, each) for each in (self._before, self._whole))
        wanted, window = whole * self._percent / 100, self._window
        below = before[:, None] + np.cumsum(task_weights[:, self._tasks[window]] * self._weights[window], axis=1)
        places = window.start + np.argmax(below >= wanted[:, None], axis=1)
        for draw in np.flatnonzero((before >= wanted) | (below[:, -1] < wanted)):
            every = np.cumsum(task_weights[draw, self._tasks] * self._weights)
            places[draw] = np.argmax(every >= every[-1] * self._percent / 100)
        found: np.ndarray = self._values[places]
        return found


def _draws(tasks: int) -> Iterator[np.ndarray]:
    chance, batch = np.random.default_rng(0), min(max(_BATCH // tasks, 1), _MOST_AT_ONCE)
    shapes = [(min(batch, _DRAWS - done), tasks) for done in range(0, _DRAWS, batch)]
    # Drawing takes as long as using the draws, so another thread draws the next batches meanwhile.
    return threads.mapped(chance.standard_exponential, shapes, threads=1)
