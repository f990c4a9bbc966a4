"""Whether a measured figure meets its limit. Unknown runs count against a pass, and never toward a fail."""

from dataclasses import dataclass
from typing import Literal

from spangate.contract.metrics import Unit
from spangate.gate.reason import Verdict, shown
from spangate.messages import count
from spangate.stats import bounds
from spangate.stats.means import TaskMean
from spangate.stats.percentiles import Percentile
from spangate.stats.rates import Rate


@dataclass(frozen=True)
class Limit:
    side: Literal["min", "max"]
    value: float
    unit: Unit = "rate"

    def __str__(self) -> str:
        return f"the {self.side}imum of {shown(self.value, self.unit)}"

    def met_by(self, value: float) -> bool:
        return value >= self.value if self.side == "min" else value <= self.value


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    sentence: str
    value: float | None = None
    bound: float | None = None


NO_RUNS = Judgement("inconclusive", "there are no runs to measure it on")


def judge_rate(rate: Rate, limit: Limit, basis: Literal["bound", "point"]) -> Judgement:
    if rate.rate is None or rate.lower is None or rate.upper is None:
        return NO_RUNS
    with_unknown = (rate.count + rate.unknown) / rate.of
    worst, best, bound = (
        (rate.rate, with_unknown, rate.lower) if limit.side == "min" else (with_unknown, rate.rate, rate.upper)
    )
    observed = f"{rate.count:,} of {count(rate.of, 'run')} ({shown(rate.rate)})"
    # No bound can reach 0% or 100%, so such a limit is about these runs alone.
    absolute = limit.value == (1 if limit.side == "min" else 0)

    def judged(verdict: Verdict, sentence: str) -> Judgement:
        return Judgement(verdict, f"{observed} {sentence}", rate.rate, bound)

    if not limit.met_by(best):
        favoured = f", even with the {rate.unknown:,} unknown counted in its favour" if rate.unknown else ""
        return judged("fail", f"is {'below' if limit.side == 'min' else 'above'} {limit}{favoured}")
    if not limit.met_by(worst):
        return judged("inconclusive", f"leaves {count(rate.unknown, 'run')} unknown, enough to miss {limit}")
    if basis == "point" or absolute:
        return judged("pass", f"meets {limit}")
    which = f"its 95% {'lower' if limit.side == 'min' else 'upper'} bound, {shown(bound)},"
    if limit.met_by(bound):
        return judged("pass", f"meets {limit}, and so does {which.rstrip(',')}")
    return judged("inconclusive", f"meets {limit}, but {which} does not; {_what_would_settle(rate, limit)}")


def _what_would_settle(rate: Rate, limit: Limit) -> str:
    good, minimum = (rate, limit.value) if limit.side == "min" else (rate.opposite, 1 - limit.value)
    needed = bounds.tasks_needed(good.task_rates, minimum)
    if needed is None:
        flawless = bounds.flawless_tasks_needed(minimum)
        return f"more tasks at this rate would not settle it (even a flawless release needs {flawless:,})"
    more = count(max(needed - rate.tasks, 1), "more task")
    return f"about {more} like these {rate.tasks:,} would settle it, and repeating the same ones would not"


def judge_mean(mean: TaskMean, limit: Limit, basis: Literal["bound", "point"]) -> Judgement:
    if mean.tasks == 0:
        return Judgement("inconclusive", "no task has the runs to measure it on")
    worst, best, bound = (
        (mean.least, mean.most, mean.lower) if limit.side == "min" else (mean.most, mean.least, mean.upper)
    )
    ends = dict.fromkeys(shown(end, limit.unit) for end in (mean.least, mean.most))
    observed = f"{' to '.join(ends)} over {count(mean.tasks, 'task')}"
    if not limit.met_by(best):
        return Judgement("fail", f"{observed} is {'below' if limit.side == 'min' else 'above'} {limit}", best, bound)
    if not limit.met_by(worst):
        return Judgement("inconclusive", f"{observed}, depending on the unknown runs, may miss {limit}", worst, bound)
    if basis == "point" or limit.value == (1 if limit.side == "min" else mean.floor):
        return Judgement("pass", f"{observed} meets {limit}", worst, bound)
    if limit.met_by(bound):
        return Judgement(
            "pass", f"{observed} meets {limit}, and so does its 95% bound, {shown(bound, limit.unit)}", worst, bound
        )
    sentence = f"{observed} meets {limit}, but its 95% bound, {shown(bound, limit.unit)}, does not"
    return Judgement("inconclusive", f"{sentence}; {_tasks_for(mean, limit)}", worst, bound)


def _tasks_for(mean: TaskMean, limit: Limit) -> str:
    needed = mean.tasks_needed(limit.value, above=limit.side == "min")
    return (
        f"about {count(max(needed - mean.tasks, 1), 'more task')} would settle it"
        if needed
        else "more like these would not settle it"
    )


def judge_percentile(found: Percentile, limit: Limit) -> Judgement:
    if found.of == 0:
        return NO_RUNS
    worst, best = (found.least, found.most) if limit.side == "min" else (found.most, found.least)
    missing = f"{found.unknown:,} of {count(found.of, 'run')} did not record it"
    if found.value is None:
        return Judgement("inconclusive", missing)
    observed = f"{shown(found.value, limit.unit)} over {count(found.of - found.unknown, 'run')}"
    if best is not None and not limit.met_by(best):
        return Judgement(
            "fail", f"{observed} is {'below' if limit.side == 'min' else 'above'} {limit}", found.value, worst
        )
    if worst is not None and limit.met_by(worst):
        return Judgement("pass", f"{observed} meets {limit}", found.value, worst)
    return Judgement("inconclusive", f"{observed}, but {missing}, enough to decide against {limit}", found.value, worst)
