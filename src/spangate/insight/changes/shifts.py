"""Which features differ between two releases by more than chance, and by how much."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.core.lazy import cached_property
from spangate.insight.changes import setup
from spangate.insight.changes.features import HELD, Among, Feature
from spangate.stats.strata import Strata, Tested, discoveries

# A mean that moves by less than this share is no change, however certain.
_LEAST_MOVE = 0.05
_TAIL = 0.9
# A new prompt or model is what the release was for. What it does comes first, where that is large.
_SETUP_EFFECT = 0.5


@dataclass(frozen=True, eq=False)
class Shift:
    feature: Feature
    # For every compared run.
    is_release: np.ndarray
    p: float

    @cached_property
    def sides(self) -> np.ndarray:
        """For each of the feature's runs, whether it is the release's."""
        sides: np.ndarray = self.is_release[self.feature.among.rows]
        return sides

    @cached_property
    def before(self) -> float:
        return float(self.feature.values[~self.sides].mean())

    @cached_property
    def after(self) -> float:
        return float(self.feature.values[self.sides].mean())

    @property
    def rose(self) -> bool:
        return self.after > self.before

    @cached_property
    def size(self) -> float:
        """Cohen's h for a share, and the logarithm of the ratio for a mean. Never negative, and at most pi."""
        if self.feature.unit == "rate":
            return 2 * abs(math.asin(math.sqrt(self.after)) - math.asin(math.sqrt(self.before)))
        low, high = sorted(each + self.feature.floor for each in (self.before, self.after))
        return min(math.log(high / low), math.pi) if low > 0 else math.pi

    @cached_property
    def effect(self) -> float:
        """Its size, less for a feature that concerns few of the runs."""
        if self.feature.kind in setup.KINDS:
            return _SETUP_EFFECT * abs(self.after - self.before)
        return self.size * math.sqrt(len(self.sides) / len(self.is_release))

    @cached_property
    def shown_by(self) -> np.ndarray:
        """For a share, the rows of both sides that are as more of the release's runs have become."""
        rows: np.ndarray = self.feature.among.rows[self.feature.values == self.rose]
        return rows


class Design:
    """Which runs are compared with which, and which count as one.

    The runs of a task, or else of a user or a conversation, are alike. Where both releases have such a group, its runs
    are compared only with each other. Any other group counts once, as does a conversation within a group.
    """

    def __init__(self, runs: pl.DataFrame) -> None:
        def first_of(*columns: str) -> pl.Expr:
            return pl.coalesce(f"{column} " + pl.col(column) for column in columns).hash()

        groups = runs.select("is_release", group=first_of("task_id", "user_id", "conversation_id", "run_id"))
        shared = groups.select(pl.col("is_release").n_unique().over("group") == 2).to_series().to_numpy()
        threads = runs.select(first_of("conversation_id", "run_id")).to_series()
        within = groups.with_columns(thread=threads).hash_rows().to_numpy()
        self.is_release: np.ndarray = runs["is_release"].to_numpy()
        self._strata = np.where(shared, groups["group"].to_numpy(), 0)
        self._units = np.where(shared, within, groups["group"].to_numpy())
        self._known: dict[Among, tuple[np.ndarray, Strata]] = {}

    def independent(self) -> tuple[int, int]:
        """How many observations the baseline and the release have."""
        return len(np.unique(self._units[~self.is_release])), len(np.unique(self._units[self.is_release]))

    def shifts(self, features: Iterable[Feature], false_discovery_rate: float) -> list[Shift]:
        tested = [(each, test) for each in features if (test := self._test(each)).least_p < 1]
        found = (tested[at] for at in discoveries([test for _, test in tested], false_discovery_rate))
        shifts = ((Shift(feature, self.is_release, test.p), test) for feature, test in found)
        # The figures that are shown must move the way that the test found.
        return [shift for shift, test in shifts if (shift.after - shift.before) * test.excess > 0 and _matters(shift)]

    def _test(self, feature: Feature) -> Tested:
        if not len(feature.values) or feature.values.min() == feature.values.max():
            return Tested(0, 1, 1)
        if feature.among not in self._known:
            # The rows are in no order of their own, so the first of a unit is a random one.
            places = np.unique(self._units[feature.among.rows], return_index=True)[1]
            rows = feature.among.rows[places]
            self._known[feature.among] = places, Strata(self._strata[rows], self.is_release[rows])
        places, strata = self._known[feature.among]
        values = feature.values[places]
        if feature.unit == "rate":
            return strata.test(values)
        # A number can rise in most runs, or greatly in a few. Each of the two tests has half the chance of error.
        tests = strata.test(strata.above_mean(values)), strata.test(values > np.quantile(values, _TAIL))
        best = min(tests, key=lambda test: test.p)
        return Tested(best.excess, min(2 * best.p, 1), min(2 * min(test.least_p for test in tests), 1))


def _matters(shift: Shift) -> bool:
    if shift.feature.kind == "order":
        return shift.before >= HELD and not shift.rose
    if shift.feature.kind == "argument_retyped":
        return shift.rose
    return shift.feature.unit == "rate" or shift.size >= math.log1p(_LEAST_MOVE)
