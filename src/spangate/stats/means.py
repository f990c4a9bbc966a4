"""A mean over tasks of a figure that is known only within a range, because some runs are unknown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from spangate.stats import bounds


@dataclass(frozen=True)
class TaskMean:
    """Each entry is the least and the most that a task's figure can be, and how many tasks are so."""

    entries: tuple[tuple[float, float, int], ...]
    # The figure lies between this and 1: 0 for a chance, and -1 for a difference of two.
    floor: float = 0

    @property
    def tasks(self) -> int:
        return sum(tasks for _, _, tasks in self.entries)

    @property
    def least(self) -> float:
        return round(sum(least * tasks for least, _, tasks in self.entries) / self.tasks, 12)

    @property
    def most(self) -> float:
        return round(sum(most * tasks for _, most, tasks in self.entries) / self.tasks, 12)

    @cached_property
    def lower(self) -> float:
        scaled = self._scaled((least, tasks) for least, _, tasks in self.entries)
        return self.floor + (1 - self.floor) * bounds.lower_bound(scaled)

    @cached_property
    def upper(self) -> float:
        scaled = self._scaled((most, tasks) for _, most, tasks in self.entries)
        return self.floor + (1 - self.floor) * bounds.upper_bound(scaled)

    def tasks_needed(self, limit: float, above: bool) -> int | None:
        """How many tasks like these would put the bound above, or below, the limit."""
        scaled = self._scaled((least if above else most, tasks) for least, most, tasks in self.entries)
        minimum = (limit - self.floor) / (1 - self.floor)
        return bounds.tasks_needed(*((scaled, minimum) if above else (bounds.mirrored(scaled), 1 - minimum)))

    def _scaled(self, figures: Iterable[tuple[float, int]]) -> bounds.Tasks:
        counted: Counter[float] = Counter()
        for figure, tasks in figures:
            counted[round((figure - self.floor) / (1 - self.floor), 12)] += tasks
        return counted
