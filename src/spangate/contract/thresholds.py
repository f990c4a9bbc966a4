"""A limit on a metric, as a gate or as a canary's signal."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from spangate.contract import values
from spangate.contract.expressions import RunCondition
from spangate.contract.metrics import Metric
from spangate.contract.values import MaybeNames, Name, Section

# A number, a percentage or a duration. Which of them fits depends on the metric.
Limit = Annotated[Any, BeforeValidator(values.unquoted), WithJsonSchema({"type": ["number", "string", "null"]})]


class Margin(Section):
    margin: Limit = 0

    def allowed(self, metric: Metric, baseline: float = 1) -> float:
        """A percentage on a percentile or a mean is relative to the baseline's."""
        if metric.is_number and isinstance(self.margin, str) and self.margin.strip().endswith("%"):
            return values.number(float(self.margin.strip()[:-1])) / 100 * abs(baseline)
        return metric.parse_limit(self.margin)


class Threshold(Section):
    id: Name | None = None
    metric: Name
    min: Limit = None
    max: Limit = None
    worse_than_baseline: Margin | None = None
    by: MaybeNames = Field(default_factory=list)
    where: RunCondition | None = None

    @property
    def name(self) -> str:
        return self.id or self.metric


class Gate(Threshold):
    basis: Literal["bound", "point"] = "bound"
