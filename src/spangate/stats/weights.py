"""How much each run counts toward a figure in which tasks weigh alike.

Without sampling, or with one probability for all runs, a task has a weight of 1 and its runs share it equally.

Uneven sampling, such as keeping every failure and a tenth of the rest, biases both a task's rate and the choice of
tasks. Dropping runs at random until all had the lowest probability would remove the bias, and waste data. So each run
gets the weight that it would have on average over all such thinnings. With one run a task, that is in proportion to
1 / probability (Horvitz and Thompson, 1952).
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leggauss

from spangate.stats.means import TaskMean

_NODES = 24
# The integrand falls as exp(-x), and is negligible past this x.
_DECAYED = 30


@dataclass(frozen=True, eq=False)
class TaskRuns:
    """For each run, the number of its task and its part of that task's weight. Tasks are numbered from 0."""

    tasks: np.ndarray
    weights: np.ndarray
    task_weights: np.ndarray

    @classmethod
    def of(cls, tasks: np.ndarray, probabilities: np.ndarray | None = None) -> "TaskRuns":
        sizes = np.bincount(tasks)
        if probabilities is None:
            return cls(tasks, 1 / sizes[tasks], np.ones(len(sizes)))
        survival = probabilities.min() / probabilities
        # A task weighs the chance that any of its runs survives the thinning.
        with np.errstate(divide="ignore"):
            task_weights = -np.expm1(np.bincount(tasks, np.log1p(-survival)))
        parts = survival * _mean_share(tasks, survival)
        return cls(tasks, parts * (task_weights / np.bincount(tasks, parts))[tasks], task_weights)

    def per_task(self, figures: np.ndarray) -> np.ndarray:
        """The mean of each task's runs."""
        means: np.ndarray = np.bincount(self.tasks, self.weights * figures) / self.task_weights
        return means

    def mean(self, least: np.ndarray, most: np.ndarray) -> TaskMean:
        """From the least and the most that each run's figure can be."""
        return TaskMean.of(self.per_task(least), self.per_task(most), self.task_weights)


def _mean_share(tasks: np.ndarray, survival: np.ndarray) -> np.ndarray:
    """For each run, up to a factor for its task, the mean of 1 / (1 + the task's other runs that survive).

    That is the integral over u, from 0 to 1, of the product over those other runs of 1 - u * survival.
    """
    reach = np.minimum(1, _DECAYED / np.bincount(tasks, survival))[tasks]
    total = np.zeros(len(tasks))
    for node, weight in zip(*leggauss(_NODES), strict=True):
        factors = np.log1p(-(node + 1) / 2 * reach * survival)
        total += weight * np.exp(np.bincount(tasks, factors)[tasks] - factors)
    return total
