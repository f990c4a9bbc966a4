"""Whether a measured figure meets its limit. Unknown runs count against a pass, and never toward a fail."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from spangate.contract.metrics import Unit
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.reports.gate import Verdict
from spangate.stats import bounds
from spangate.stats.means import TaskMean
from spangate.stats.percentiles import Percentile
from spangate.stats.rates import Rate

Basis = Literal["bound", "point"]


@dataclass(frozen=True)
class Limit:
    side: Literal["min", "max"]
    value: float
    unit: Unit = "rate"
    # The rest applies on `basis: bound`. With a significance, a miss fails only if a test at that level confirms it.
    significance: float | None = None
    # The figure that the test must rule out, if not the limit itself.
    null: float | None = None
    # How far past the limit the bound may lie in a pass.
    slack: float = 0

    def __str__(self) -> str:
        return f"the {self.side}imum of {shown(self.value, self.unit)}"

    def met_by(self, value: float) -> bool:
        return value >= self.value if self.side == "min" else value <= self.value

    @property
    def missed(self) -> str:
        return f"is {'below' if self.side == 'min' else 'above'} {self}"

    @property
    def for_bound(self) -> float:
        return round(self.value - self.slack if self.side == "min" else self.value + self.slack, 12)

    def is_absolute(self, floor: float = 0) -> bool:
        """No bound can reach 0% or 100%, so such a limit is about these runs alone."""
        return self.value == (1 if self.side == "min" else floor)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    sentence: str
    value: float | None = None
    bound: float | None = None


class Standing(Enum):
    """Where a figure stands against its limit."""

    MISSES = auto()
    MAY_MISS_BY_CHANCE = auto()
    DEPENDS_ON_UNKNOWN = auto()
    UNPROVEN = auto()
    # Where no bound is asked for.
    MEETS = auto()
    PROVEN = auto()

    @property
    def verdict(self) -> Verdict:
        passes = self in (Standing.MEETS, Standing.PROVEN)
        return "pass" if passes else "fail" if self is Standing.MISSES else "inconclusive"


NO_RUNS = Judgement("inconclusive", "there are no runs to measure it on")


def standing_of(mean: TaskMean, limit: Limit, basis: Basis) -> Standing:
    """The decision of a gate on anything that is a mean over tasks. The rest of this file puts it in words."""
    above = limit.side == "min"
    worst, best = (mean.least, mean.most) if above else (mean.most, mean.least)
    as_observed = basis == "point" or limit.is_absolute(mean.floor)
    if not limit.met_by(best):
        null = limit.value if limit.null is None else limit.null
        confirmed = as_observed or limit.significance is None or mean.proves(null, not above, limit.significance)
        return Standing.MISSES if confirmed else Standing.MAY_MISS_BY_CHANCE
    if not limit.met_by(worst):
        return Standing.DEPENDS_ON_UNKNOWN
    if as_observed:
        return Standing.MEETS
    return Standing.PROVEN if mean.proves(limit.for_bound, above) else Standing.UNPROVEN


def judge_rate(rate: Rate, limit: Limit, basis: Basis) -> Judgement:
    if rate.rate is None:
        return NO_RUNS
    # One run decides an absolute limit, however little it weighs.
    mean = Rate(rate.tallies).mean if limit.is_absolute() else rate.mean
    value = rate.rate if limit.is_absolute() else mean.least
    share = shown(value)
    if share != shown(rate.count / rate.of):
        share += " allowing for sampling" if rate.reweighted else f" with its {rate.tasks:,} tasks weighing alike"
    standing = standing_of(mean, limit, basis)
    bound = rate.mean.lower if limit.side == "min" else rate.mean.upper
    if standing is Standing.DEPENDS_ON_UNKNOWN:
        sentence = f"leaves {count(rate.unknown, 'run')} unknown, enough to miss {limit}"
    else:
        sentence = _in_words(standing, mean, limit, bound)
    if standing is Standing.MISSES and rate.unknown:
        sentence += f", even with the {rate.unknown:,} unknown counted in its favour"
    return Judgement(standing.verdict, f"{rate.count:,} of {count(rate.of, 'run')} ({share}) {sentence}", value, bound)


def judge_mean(mean: TaskMean, limit: Limit, basis: Basis) -> Judgement:
    if mean.tasks == 0:
        return Judgement("inconclusive", "no task has the runs to measure it on")
    worst, best, bound = (
        (mean.least, mean.most, mean.lower) if limit.side == "min" else (mean.most, mean.least, mean.upper)
    )
    standing = standing_of(mean, limit, basis)
    ends = " to ".join(dict.fromkeys(shown(end, limit.unit) for end in (mean.least, mean.most)))
    sentence = f"{ends} over {count(mean.tasks, 'task')} {_in_words(standing, mean, limit, bound)}"
    return Judgement(standing.verdict, sentence, worst if limit.met_by(best) else best, bound)


def _in_words(standing: Standing, mean: TaskMean, limit: Limit, bound: float) -> str:
    its_bound = f"its 95% {'lower' if limit.side == 'min' else 'upper'} bound, {shown(bound, limit.unit)}"
    tolerated = shown(limit.for_bound, limit.unit)
    match standing:
        case Standing.MISSES:
            return limit.missed
        case Standing.MAY_MISS_BY_CHANCE:
            return f"{limit.missed}, {by_chance(mean.tasks)}"
        case Standing.DEPENDS_ON_UNKNOWN:
            return f"may miss {limit}, depending on the unknown runs"
        case Standing.MEETS:
            return f"meets {limit}"
        case Standing.PROVEN if limit.slack:
            return f"meets {limit}, and {its_bound}, is within {tolerated}"
        case Standing.PROVEN:
            return f"meets {limit}, and so does {its_bound}"
        case Standing.UNPROVEN:
            short = f"is not within {tolerated}" if limit.slack else "does not"
            return f"meets {limit}, but {its_bound}, {short}; {advice(mean, limit)}"


def by_chance(tasks: int) -> str:
    return f"but on {count(tasks, 'task')} that could be chance; see `spangate plan` for the tasks that it takes"


def advice(mean: TaskMean, limit: Limit) -> str:
    """What to do about a limit that is met and not proven.

    Each look at a release is a chance to pass by luck. So a release is looked at again only if it had too few tasks
    to pass the first time, and the size that is named for it does not depend on its results.
    """
    # A flawless task is at 100% for a minimum on a rate, and otherwise at 0.
    room = 1 + mean.floor - limit.for_bound if limit.side == "min" else limit.for_bound
    if 0 < room < 1 and mean.tasks < (fewest := bounds.flawless_tasks_needed(1 - room)):
        best = "a flawless release" if limit.null is None else "a release that changes nothing"
        return (
            f"even {best} needs {fewest:,} tasks, so about {count(fewest - mean.tasks, 'more task')} at "
            "least, and repeats do not help. Choose the size with `spangate plan`, then gate once"
        )
    needed = mean.tasks_needed(limit.for_bound, above=limit.side == "min")
    if needed is None:
        return "more tasks like these would not settle it"
    return (
        f"a release like this passes four times in five on about {count(max(needed, mean.tasks + 1), 'task')}. Give "
        "the next release that many: adding tasks to this one until it passes would let bad releases through"
    )


def judge_percentile(found: Percentile, limit: Limit) -> Judgement:
    """As observed, with no bound."""
    if found.of == 0:
        return NO_RUNS
    worst, best = (found.least, found.most) if limit.side == "min" else (found.most, found.least)
    missing = f"{found.unknown:,} of {count(found.of, 'run')} did not record it"
    if found.value is None:
        return Judgement("inconclusive", missing)
    observed = f"{shown(found.value, limit.unit)} over {count(found.of - found.unknown, 'run')}"
    if best is not None and not limit.met_by(best):
        return Judgement("fail", f"{observed} {limit.missed}", found.value, worst)
    if worst is not None and limit.met_by(worst):
        return Judgement("pass", f"{observed} meets {limit}", found.value, worst)
    return Judgement("inconclusive", f"{observed}, but {missing}, enough to decide against {limit}", found.value, worst)
