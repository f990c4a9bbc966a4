"""A number for each run of some tasks: its percentile with tasks weighing alike, and bounds on that percentile."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spangate.stats.means import TaskMean
from spangate.stats.percentiles import Percentile, weighted_percentile
from spangate.stats.weights import TaskRuns

Side = Literal["min", "max"]
_DRAWS = 1000
# Weights that a batch of draws holds in memory.
_BATCH = 2_000_000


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
        place = bisect_left(limits, True, key=lambda limit: self.share_within(side, limit).proves(share, above=True))
        return float(limits[place]) if place < len(limits) else None


def resampled(release: TaskValues, baseline: TaskValues, percent: int, side: Side) -> tuple[np.ndarray, np.ndarray]:
    """Draws of both sides' percentiles under a Bayesian bootstrap (Rubin, 1981) of the tasks that they share.

    A task has one weight on both sides, which pairs them. As in the bound on a rate, one task is added: it has each
    side's worst value. Missing values rank against the release. The seed is fixed, so equal inputs give equal draws.
    """
    against = np.inf if side == "max" else -np.inf
    sides = _ranked(release, baseline, side, against), _ranked(baseline, release, side, -against)
    draws: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    for task_weights in _draws(len(release.runs.task_weights) + 1, max(len(release.values), len(baseline.values))):
        for found, (values, tasks, weights) in zip(draws, sides, strict=True):
            below = np.cumsum(task_weights[:, tasks] * weights, axis=1)
            found.append(values[np.argmax(below >= below[:, -1:] * percent / 100, axis=1)])
    return np.concatenate(draws[0]), np.concatenate(draws[1])


def _ranked(own: TaskValues, other: TaskValues, side: Side, missing: float) -> tuple[np.ndarray, ...]:
    """The values in order, with the task and the weight of each."""
    values = np.where(np.isnan(own.values), missing, own.values)
    values = np.append(values, values.max() if side == "max" else values.min())
    tasks = np.append(own.runs.tasks, len(own.runs.task_weights))
    weights = np.append(own.runs.weights * other.runs.task_weights[own.runs.tasks], 1)
    order = np.argsort(values)
    return values[order], tasks[order], weights[order]


def _draws(tasks: int, runs: int) -> Iterator[np.ndarray]:
    chance, batch = np.random.default_rng(0), max(_BATCH // runs, 1)
    for done in range(0, _DRAWS, batch):
        yield chance.standard_exponential((min(batch, _DRAWS - done), tasks))
