"""The chance of each verdict on a number of independent tasks, each of which goes right or wrong.

Verdicts come from the gate's own decision function. A repaired task never worsens one, so a search finds the counts at
which the verdict changes, and the binomial distribution gives their chances.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spangate.gate.limits import Basis, Limit, standing_of
from spangate.reports.gate import Verdict
from spangate.stats import bounds
from spangate.stats.means import Entry, TaskMean
from spangate.stats.search import first

MOST_TASKS = 100_000
# Where the tasks that gain on a baseline can come to more counts than this, neighbouring counts are taken together.
_MOST_COUNTS = 40


class Chances(NamedTuple):
    passes: float
    fails: float

    def to_json(self) -> dict[str, float]:
        passes, fails = (round(min(max(chance, 0), 1), 4) + 0.0 for chance in self)
        return {"pass": passes, "inconclusive": round(max(1 - passes - fails, 0), 4) + 0.0, "fail": fails}


@dataclass(frozen=True)
class Experiment:
    """One gate. Sizes are of one slice, and chances are of the gate over all its slices."""

    # The limit for a number of runs, in one of a number of slices.
    limit: Callable[[int, int], Limit]
    basis: Basis
    slices: int
    wrong_chance: float
    # A task's figure when it goes right and wrong, and the lowest figure that there can be.
    right: float
    wrong: float
    floor: float = 0
    # Whether the figure is a change from a baseline that goes wrong as often. A task can then gain, too.
    paired: bool = False

    def verdict(self, tasks: int, wrong: int, gained: int = 0, slices: int | None = None) -> Verdict:
        counts = ((self.right, tasks - wrong - gained), (self.wrong, wrong), (-self.wrong, gained))
        mean = TaskMean(tuple(Entry(figure, figure, count) for figure, count in counts if count), self.floor)
        return standing_of(mean, self.limit(tasks, slices or self.slices), self.basis).verdict

    def fewest_tasks(self, wrong: int = 0) -> int | None:
        """With which a release can pass, when so many of them go wrong."""
        return first(lambda tasks: self.verdict(tasks, wrong) == "pass", max(wrong, 1), MOST_TASKS)

    def tasks_needed(self) -> int | None:
        """For a release to pass four times in five.

        The chance jumps at each size that allows one more wrong task, and sinks until the next. With a bound, this is
        the first jump that is high enough. Without one, a single task passes most often, so the chance must also stay.
        """

        def enough(wrong: int) -> bool:
            tasks = self.fewest_tasks(wrong)
            if tasks is not None and not self.needs_bound:
                tasks = max((self.fewest_tasks(wrong + 1) or MOST_TASKS) - 1, tasks)
            return tasks is None or self._pass_chance(tasks) >= bounds.POWER

        wrong = first(enough, 0, MOST_TASKS)
        return None if wrong is None else self.fewest_tasks(wrong)

    @property
    def is_absolute(self) -> bool:
        return self.limit(1, 1).is_absolute(self.floor)

    @property
    def needs_bound(self) -> bool:
        return self.basis == "bound" and not self.is_absolute

    def chances(self, tasks: int) -> Chances:
        if self.paired or self.slices == 1 or not self.needs_bound:
            survives = self._chance_before(tasks, _is_fail) ** self.slices
        else:
            # No slice may fail its test, and neither may the release as a whole miss the limit.
            total = tasks * self.slices
            each = _binomial(tasks, self.wrong_chance)[: self._first_count(tasks, _is_fail)]
            together = np.fft.irfft(np.fft.rfft(each, 2 * total) ** self.slices) if len(each) else np.zeros(1)
            survives = float(together[: self._first_count(total, _is_fail, slices=1)].sum())
        return Chances(self._pass_chance(tasks), 1 - survives)

    def _pass_chance(self, tasks: int) -> float:
        return self._chance_before(tasks, lambda verdict: verdict != "pass") ** self.slices

    def _chance_before(self, tasks: int, reached: Callable[[Verdict], bool]) -> float:
        """The chance that too few tasks of one slice go wrong for its verdict to be `reached`."""
        if not self.paired:
            return float(_binomial(tasks, self.wrong_chance)[: self._first_count(tasks, reached)].sum())
        changes = self.wrong_chance * (1 - self.wrong_chance)
        chance, count = 0.0, 0
        for gained, share in _likely_counts(_binomial(tasks, changes)):
            count = self._first_count(tasks, reached, gained, start=count)
            chance += share * float(_binomial(tasks - gained, changes / (1 - changes))[:count].sum())
        return chance

    def _first_count(
        self, tasks: int, reached: Callable[[Verdict], bool], gained: int = 0, start: int = 0, slices: int | None = None
    ) -> int:
        """The fewest wrong tasks at which the verdict is `reached`, or one more than there can be."""
        found = first(lambda wrong: reached(self.verdict(tasks, wrong, gained, slices)), start, tasks - gained)
        return tasks - gained + 1 if found is None else found


def _is_fail(verdict: Verdict) -> bool:
    return verdict == "fail"


def _binomial(trials: int, chance: float) -> np.ndarray:
    """The chance of each count from 0 to `trials`."""
    counts = np.arange(trials + 1)
    if chance in (0, 1):
        return np.where(counts == trials * chance, 1.0, 0.0)
    log_ways = np.append(0, np.cumsum(np.log(counts[:0:-1] / counts[1:])))
    chances: np.ndarray = np.exp(log_ways + counts * np.log(chance) + (trials - counts) * np.log1p(-chance))
    return chances


def _likely_counts(chances: np.ndarray) -> Iterator[tuple[int, float]]:
    likely = np.flatnonzero(chances > chances.max() * 1e-6)
    for group in np.array_split(likely, min(len(likely), _MOST_COUNTS)):
        yield round(np.average(group, weights=chances[group])), float(chances[group].sum() / chances[likely].sum())
