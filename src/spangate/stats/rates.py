"""A rate over runs, of which some may be unknown, and what it says of repeated trials."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

from spangate.core.lazy import cached_property
from spangate.reports.common import RateFigure
from spangate.stats.means import Entry, TaskMean


class Tally(NamedTuple):
    """`tasks` tasks, each with `hits` known cases and `unknown` unknown ones among its `runs`."""

    hits: int
    unknown: int
    runs: int
    tasks: int = 1

    def all_of(self, k: int) -> float:
        return math.comb(self.hits, k) / math.comb(self.runs, k)

    def any_of(self, k: int) -> float:
        return 1 - math.comb(self.runs - self.hits, k) / math.comb(self.runs, k)


class Reweighted(NamedTuple):
    """What unevenly sampled runs say of all runs: the shares that are hits and unknown, and the mean over tasks."""

    hits: float
    unknown: float
    mean: TaskMean


@dataclass(frozen=True)
class Rate:
    """The counts are of the runs that were recorded. The rate and its bounds allow for sampling."""

    tallies: tuple[Tally, ...]
    reweighted: Reweighted | None = None

    @cached_property
    def count(self) -> int:
        return sum(t.hits * t.tasks for t in self.tallies)

    @cached_property
    def unknown(self) -> int:
        return sum(t.unknown * t.tasks for t in self.tallies)

    @cached_property
    def of(self) -> int:
        return sum(t.runs * t.tasks for t in self.tallies)

    @property
    def tasks(self) -> int:
        return sum(t.tasks for t in self.tallies)

    @property
    def rate(self) -> float | None:
        """Over runs."""
        return self.reweighted.hits if self.reweighted else self.count / self.of if self.of else None

    @cached_property
    def mean(self) -> TaskMean:
        """Over tasks, which weigh alike however often each was run. Gates decide by this."""
        if self.reweighted:
            return self.reweighted.mean
        return TaskMean(tuple(Entry(t.hits / t.runs, (t.hits + t.unknown) / t.runs, t.tasks) for t in self.tallies))

    @cached_property
    def opposite(self) -> "Rate":
        tallies = tuple(t._replace(hits=t.runs - t.hits - t.unknown) for t in self.tallies)
        if self.reweighted is None:
            return Rate(tallies)
        hits, unknown, mean = self.reweighted
        return Rate(tallies, Reweighted(round(1 - hits - unknown, 12), unknown, mean.opposite))

    @cached_property
    def lower(self) -> float | None:
        """With unknown runs as misses. Tasks count equally, but the bound never exceeds the rate over runs."""
        return None if self.rate is None else min(self.mean.lower, self.rate)

    @property
    def upper(self) -> float | None:
        """With unknown runs as hits."""
        return None if self.opposite.lower is None else round(1 - self.opposite.lower, 12)

    def to_json(self) -> RateFigure:
        return cast(RateFigure, {name: getattr(self, name) for name in RateFigure.__annotations__})

    def pass_hat(self, k: int) -> float | None:
        """The chance that k trials of a task all succeed (Yao et al., arXiv 2406.12045). Unknown is not success."""
        return _mean((tally.all_of(k), tally.tasks) for tally in self.tallies if tally.runs >= k)

    def pass_at(self, k: int) -> float | None:
        """The chance that any of k trials succeeds (Chen et al., arXiv 2107.03374)."""
        return _mean((tally.any_of(k), tally.tasks) for tally in self.tallies if tally.runs >= k)


def _mean(weighted: Iterable[tuple[float, int]]) -> float | None:
    pairs = list(weighted)
    return math.fsum(value * weight for value, weight in pairs) / sum(w for _, w in pairs) if pairs else None
