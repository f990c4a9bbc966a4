"""The stretch of time that a chart covers, cut into whole periods of UTC."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from spangate.core import clock
from spangate.core.clock import SECOND
from spangate.errors import MalformedError

Step = Literal["minute", "10 minutes", "hour", "day", "week"]
DAY = 86_400 * SECOND
STEPS: dict[Step, int] = {
    "minute": 60 * SECOND,
    "10 minutes": 600 * SECOND,
    "hour": 3600 * SECOND,
    "day": DAY,
    "week": 7 * DAY,
}
MOST = 400
_USUAL, _FEWEST, _RUNS_A_POINT = 62, 6, 10
# Weeks begin on Monday, and the epoch was a Thursday.
_A_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Periods:
    """Times are in microseconds."""

    start: int
    step: Step
    count: int

    @classmethod
    def covering(cls, first: int, last: int, runs: int, step: Step | None = None) -> "Periods":
        """Without a step, the finest that gives a readable number of points, and enough runs to each if it can."""
        options = []
        for name in [step] if step else STEPS:
            start = first - (first - _A_MONDAY) % STEPS[name]
            options.append(cls(start, name, (last - start) // STEPS[name] + 1))
        chosen, *coarser = [each for each in options if each.count <= _USUAL] or options[-1:]
        if runs < chosen.count * _RUNS_A_POINT and coarser and coarser[0].count >= _FEWEST:
            chosen = coarser[0]
        if chosen.count > MOST:
            raise MalformedError(
                f"by {chosen.step} that is {chosen.count:,} points, and a chart holds {MOST}; "
                "choose a shorter time or a longer step"
            )
        return chosen

    @property
    def end(self) -> int:
        return self.start + self.count * STEPS[self.step]

    def places(self, times: np.ndarray) -> np.ndarray:
        """The number of the period that each time is in."""
        found: np.ndarray = ((times - self.start) // STEPS[self.step]).astype(np.uint16)
        return found

    def begins(self, place: int) -> datetime:
        return clock.moment(self.start + place * STEPS[self.step])

    def bounds(self, place: int) -> dict[str, str]:
        """The filters that list one period's runs."""
        return {"since": clock.iso(self.begins(place)), "until": clock.iso(self.begins(place + 1))}

    def name(self, place: int) -> str:
        time = self.begins(place)
        return f"{time:%b} {time.day}" + (f" {time:%H:%M}" if STEPS[self.step] < DAY else "")

    def across(self, time: datetime) -> float:
        """In percent of the width. It may be off either end."""
        return round(100 * (clock.microseconds(time) - self.start) / (self.end - self.start), 2)
