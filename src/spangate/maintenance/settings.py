"""The `[retention]` and `[sampling]` settings. Both are off by default."""

import contextlib
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spangate.contract.expressions import StepCondition
from spangate.contract.values import Duration, Name, Section, fraction, seconds


def _age(value: Any) -> float:
    if value == "forever":
        return math.inf
    # A bare 30 is more likely to mean days than the seconds that it means elsewhere, and deleting is final.
    if not isinstance(value, str):
        raise ValueError(f'{value!r:.60} needs a unit; write it like "30d" or "12h", or "forever"')
    return seconds(value)


def _share(value: Any) -> float:
    """From the environment, a number comes as text."""
    with contextlib.suppress(ValueError):
        value = float(value) if isinstance(value, str) else value
    return fraction(value)


Age = Annotated[float, BeforeValidator(_age)]


class RetentionSettings(Section):
    max_age: Age = math.inf
    classes: dict[Name, Age] = Field(default_factory=dict)
    age_from: Literal["arrival", "start"] = "arrival"

    @property
    def enabled(self) -> bool:
        return any(map(math.isfinite, (self.max_age, *self.classes.values())))


class SamplingSettings(Section):
    keep_share: Annotated[float, BeforeValidator(_share)] = 1.0
    after: Duration = 3600.0
    keep_tools: list[Name] = Field(default_factory=list)
    keep_where: StepCondition | None = None

    @property
    def enabled(self) -> bool:
        return self.keep_share < 1
