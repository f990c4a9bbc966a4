"""A gate on a judge's verdicts. It decides only while the judge is calibrated, and allows for its errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from spangate.contract.judges import Bar
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.gate.limits import NO_RUNS, Judgement, Limit, judge_rate
from spangate.stats.agreement import Agreement
from spangate.stats.corrected import CorrectedRate, Estimate
from spangate.stats.rates import Rate


@dataclass(frozen=True)
class Calibration:
    bar: Bar
    agreement: Agreement
    # Without the runs that were labelled because of the judge's verdict, where there may be such runs.
    unprompted: Agreement | None = None

    def shortfalls(self) -> Iterator[str]:
        """Why the judge may not feed a gate. Nothing, if it may."""
        for kind, label, rate, least in (
            ("positive", "passing", self.agreement.true_positives, self.bar.min_true_positive_rate),
            ("negative", "failing", self.agreement.true_negatives, self.bar.min_true_negative_rate),
        ):
            if rate.of < self.bar.min_labels:
                yield f"it has {count(rate.of, 'run')} labelled as {label}, and needs {self.bar.min_labels:,}"
            elif (rate.lower or 0) < least:
                unjudged = f", {rate.unknown:,} without a verdict" if rate.unknown else ""
                yield (
                    f"its true {kind} rate ({rate.count:,} of {rate.of:,}{unjudged}) has a 95% lower bound of "
                    f"{shown(rate.lower or 0)}, below the bar of {shown(least)}"
                )


def judge_verdicts(rate: Rate, limit: Limit, basis: Literal["bound", "point"], calibration: Calibration) -> Judgement:
    """`rate` is of the runs that the judge passed, and `limit` is for those that it should have passed."""
    if problems := list(calibration.shortfalls()):
        sentence = f"this rubric and model are not calibrated: {'; '.join(problems)}. See `spangate judge calibrate`"
        return Judgement("inconclusive", sentence)
    if rate.of == 0:
        return NO_RUNS
    # With a true rate T, the judge passes at least T * TPR of the runs.
    tpr = calibration.agreement.true_positives.lower or 0
    lowered = judge_rate(rate, replace(limit, value=limit.value * tpr), basis)
    if limit.side == "max":
        return _at_most(judge_rate(rate, limit, basis), lowered, limit, tpr)
    if lowered.verdict == "fail":
        allowance = f"{shown(limit.value)} is lowered for the {shown(1 - tpr)} of good runs that the judge may fail"
        return replace(lowered, sentence=f"{lowered.sentence}; {allowance}")
    return _at_least(rate, limit, basis, calibration)


def _at_least(rate: Rate, limit: Limit, basis: Literal["bound", "point"], calibration: Calibration) -> Judgement:
    reported = Estimate.at_least(rate)
    corrected = CorrectedRate(
        reported if basis == "bound" else reported._replace(error=0),
        # Labels that the judge's own verdicts prompted overstate its errors, and here a low rate would help a pass.
        Estimate.at_most((calibration.unprompted or calibration.agreement).true_positives),
        Estimate.at_most(calibration.agreement.true_negatives.opposite),
    )
    bound = corrected.lower
    observed = f"the judge passed {rate.count:,} of {count(rate.of, 'run')} ({shown(rate.rate or 0)})"
    sentence = f"{observed}; corrected for its errors, the 95% lower bound is {shown(bound)}"
    if limit.met_by(bound):
        return Judgement("pass", f"{sentence}, which meets {limit}", rate.rate, bound)
    advice = (
        f"it leaves {count(rate.unknown, 'run')} unknown; see `spangate judge run`"
        if rate.unknown
        else "more labelled runs and more tasks narrow the bound"
    )
    return Judgement("inconclusive", f"{sentence}, which misses {limit}; {advice}", rate.rate, bound)


def _at_most(plain: Judgement, lowered: Judgement, limit: Limit, tpr: float) -> Judgement:
    """A maximum is on false successes, some of which the judge may miss."""
    if plain.verdict != "pass":
        return plain
    allowance = f"{shown(limit.value)} is lowered for the {shown(1 - tpr)} of claims that the judge may miss"
    verdict: Literal["pass", "inconclusive"] = "pass" if lowered.verdict == "pass" else "inconclusive"
    return replace(lowered, verdict=verdict, sentence=f"{lowered.sentence}; {allowance}")
