"""How far a judge's verdicts agree with labels. A pass is the positive class."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from spangate.stats.rates import Rate, Tally


class Case(NamedTuple):
    """A labelled run. Those of one `task` are alike, and count as one toward a bound."""

    task: Hashable
    label: bool
    verdict: bool | None


@dataclass(frozen=True)
class Agreement:
    """A labelled run without a verdict is unknown in its rate, and takes no part in kappa."""

    true_positives: Rate
    true_negatives: Rate

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Agreement":
        cases = list(cases)
        return cls(*(_confirmed([case for case in cases if case.label == label]) for label in (True, False)))

    @property
    def kappa(self) -> float | None:
        """Cohen, "A Coefficient of Agreement for Nominal Scales" (1960). None where chance alone would agree fully."""
        (tp, fn), (tn, fp) = ((r.count, r.of - r.unknown - r.count) for r in (self.true_positives, self.true_negatives))
        room = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
        return 2 * (tp * tn - fn * fp) / room if room else None


def _confirmed(cases: list[Case]) -> Rate:
    runs = Counter(case.task for case in cases)
    hits = Counter(case.task for case in cases if case.verdict == case.label)
    unknown = Counter(case.task for case in cases if case.verdict is None)
    alike = Counter((hits[task], unknown[task], total) for task, total in runs.items())
    return Rate(tuple(Tally(*counts, tasks) for counts, tasks in sorted(alike.items())))
