"""A mean over tasks of a figure that is known only within a range, because some runs are unknown."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spangate.core.lazy import cached_property
from spangate.stats import bounds
from spangate.stats.distinct import distinct_rows

# Fewer than a task's figure has, so that a mean which is exactly at a limit meets it.
_DIGITS = 10


class Entry(NamedTuple):
    """The least and the most that a task's figure can be, and how many tasks are so."""

    least: float
    most: float
    tasks: int
    # Of each of these tasks. It is below 1 only under uneven sampling.
    weight: float = 1


@dataclass(frozen=True)
class TaskMean:
    entries: tuple[Entry, ...]
    # The figure lies between this and 1: 0 for a chance, and -1 for a difference of two.
    floor: float = 0

    @classmethod
    def of(cls, least: np.ndarray, most: np.ndarray, weights: np.ndarray, floor: float = 0) -> "TaskMean":
        """From one row a task."""
        # Adding 0 turns -0.0 into 0.0.
        alike = distinct_rows([weights, most.round(12) + 0, least.round(12) + 0])
        return cls(tuple(Entry(low, high, tasks, weight) for weight, high, low, tasks in alike), floor)

    @property
    def tasks(self) -> int:
        return sum(each.tasks for each in self.entries)

    @property
    def weight(self) -> float:
        return sum(each.tasks * each.weight for each in self.entries)

    @cached_property
    def least(self) -> float:
        return round(sum(each.least * each.tasks * each.weight for each in self.entries) / self.weight, _DIGITS) + 0

    @cached_property
    def most(self) -> float:
        return round(sum(each.most * each.tasks * each.weight for each in self.entries) / self.weight, _DIGITS) + 0

    @cached_property
    def opposite(self) -> "TaskMean":
        """The figure turned upside down: the chance of the opposite event, or the difference the other way round."""
        entries = (Entry(self._flipped(e.most), self._flipped(e.least), e.tasks, e.weight) for e in self.entries)
        return TaskMean(tuple(entries), self.floor)

    @cached_property
    def lower(self) -> float:
        return round(self.floor + (1 - self.floor) * bounds.lower_bound(self._rates), 12)

    @property
    def upper(self) -> float:
        return self._flipped(self.opposite.lower)

    def proves(self, limit: float, above: bool, alpha: float = bounds.ALPHA) -> bool:
        """Whether the bound shows the mean to be above, or below, the limit."""
        return bounds.clears(*self._as_minimum(limit, above), alpha)

    def tasks_needed(self, limit: float, above: bool) -> int | None:
        """About how many new tasks like these would show that four times in five."""
        return bounds.tasks_needed(*self._as_minimum(limit, above))

    def _as_minimum(self, limit: float, above: bool) -> tuple[bounds.Tasks, float]:
        mean, limit = (self, limit) if above else (self.opposite, self._flipped(limit))
        return mean._rates, self._scaled(limit)

    @cached_property
    def _rates(self) -> bounds.Tasks:
        return tuple((self._scaled(each.least), each.tasks, each.weight) for each in self.entries)

    def _scaled(self, figure: float) -> float:
        return (figure - self.floor) / (1 - self.floor)

    def _flipped(self, figure: float) -> float:
        return round(1 + self.floor - figure, 12)
