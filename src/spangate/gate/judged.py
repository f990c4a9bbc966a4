"""A gate on a judge's verdicts. It decides only while the judge is calibrated, and allows for its errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from spangate.contract.judges import Bar
from spangate.gate.limits import NO_RUNS, Judgement, Limit, judge_rate
from spangate.gate.reason import shown
from spangate.messages import count
from spangate.stats.agreement import Agreement
from spangate.stats.rates import Rate


@dataclass(frozen=True)
class Calibration:
    bar: Bar
    agreement: Agreement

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
    """`rate` is of the runs that the judge passed, and `limit` a minimum for those that truly pass.

    With a true rate T, a judge passes T * TPR + (1 - T) * (1 - TNR) of the runs (Rogan and Gladen, "Estimating
    Prevalence from the Results of a Screening Test", 1978). That is at least T * TPR, and at most 1 - (1 - T) * TNR.
    """
    if problems := list(calibration.shortfalls()):
        sentence = f"this rubric and model are not calibrated: {'; '.join(problems)}. See `spangate judge calibrate`"
        return Judgement("inconclusive", sentence)
    if rate.of == 0:
        return NO_RUNS
    tpr, tnr = calibration.agreement.true_positives.lower or 0, calibration.agreement.true_negatives.lower or 0
    lenient = judge_rate(rate, replace(limit, value=limit.value * tpr), basis)
    if lenient.verdict == "fail":
        allowance = f"{shown(limit.value)} is lowered for the {shown(1 - tpr)} of good runs that the judge may fail"
        return replace(lenient, sentence=f"{lenient.sentence}; {allowance}")
    strict = judge_rate(rate, replace(limit, value=1 - (1 - limit.value) * tnr), basis)
    allowance = f"{shown(limit.value)} is raised for the {shown(1 - tnr)} of bad runs that the judge may pass"
    doubt = ", and the judge's errors could explain the gap" if strict.verdict == "fail" else ""
    verdict: Literal["pass", "inconclusive"] = "pass" if strict.verdict == "pass" else "inconclusive"
    return replace(strict, verdict=verdict, sentence=f"{strict.sentence}{doubt}; {allowance}")
