"""The true rate behind the rate that an imperfect judge reports.

With a true rate T, a judge passes T * TPR + (1 - T) * FPR of the runs (Rogan and Gladen, "Estimating Prevalence from
the Results of a Screening Test", 1978). So T is above a limit exactly when the reported rate is above
limit * TPR + (1 - limit) * FPR. All three rates are estimates. The bound on that difference adds the distances to
their exact bounds in quadrature (Zou and Donner's MOVER, "Construction of Confidence Limits about Effect Measures",
2008).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from spangate.stats.rates import Rate


class Estimate(NamedTuple):
    """A rate, and how far away its 95% bound is on the side that matters."""

    value: float
    error: float

    @classmethod
    def at_least(cls, rate: Rate) -> Self:
        """Tasks weigh alike, and unknown runs are misses. Without any runs it is 0."""
        return cls(rate.mean.least, max(rate.mean.least - rate.mean.lower, 0)) if rate.of else cls(0, 0)

    @classmethod
    def at_most(cls, rate: Rate) -> Self:
        opposite = cls.at_least(rate.opposite)
        return cls(1 - opposite.value, opposite.error)


@dataclass(frozen=True)
class CorrectedRate:
    """A true rate is lowest where the judge passes the fewest runs, and is at its most lenient."""

    reported: Estimate
    true_positives: Estimate
    false_positives: Estimate

    def is_at_least(self, limit: float) -> bool:
        reported, hits, misses = self.reported, self.true_positives, self.false_positives
        excess = reported.value - limit * hits.value - (1 - limit) * misses.value
        return excess >= math.hypot(reported.error, limit * hits.error, (1 - limit) * misses.error)

    @property
    def lower(self) -> float:
        """The highest limit that it is shown to meet."""
        low, high = 0.0, 1.0
        while high - low > 1e-9:
            middle = (low + high) / 2
            low, high = (middle, high) if self.is_at_least(middle) else (low, middle)
        return round(low, 8)
