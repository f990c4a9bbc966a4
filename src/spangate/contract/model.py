"""A contract: what an agent must do, and what a release must show."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from spangate.contract import metrics
from spangate.contract.expressions import RunCondition
from spangate.contract.rule import Rule
from spangate.contract.values import Duration, Fraction, MaybeNames, Name, Names, Pattern, Section

# A number, a percentage or a duration. Which of them fits depends on the metric.
Limit = Annotated[Any, WithJsonSchema({"type": ["number", "string"]})]


class Claim(Section):
    answer_matches: Pattern


class Outcome(Section):
    require: MaybeNames = Field(default_factory=list)
    # Task families that need other checks than `require`.
    by_family: dict[Name, Names] = Field(default_factory=dict)
    claim: Claim | None = None


class Margin(Section):
    margin: Limit = 0


class Threshold(Section):
    id: Name | None = None
    metric: Name
    min: Limit = None
    max: Limit = None

    @property
    def name(self) -> str:
        return self.id or self.metric


class Gate(Threshold):
    basis: Literal["bound", "point"] = "bound"


class Signal(Threshold):
    by: MaybeNames = Field(default_factory=list)
    worse_than_baseline: Margin | None = None


class Canary(Section):
    false_abort_rate: Annotated[Fraction, Field(gt=0, lt=1)] = 0.05
    outcome_deadline: Duration = 600.0
    max_run_time: Duration = 120.0
    settle: Duration = 30.0
    unit: Literal["run", "conversation", "user"] = "run"
    abort_on: list[Signal] = Field(default_factory=list)


class Contract(Section):
    name: Name = Field(alias="contract")
    version: Name | None = None
    description: str | None = None
    applies_to: RunCondition | None = None
    rules: list[Rule] = Field(default_factory=list)
    outcome: Outcome = Outcome()
    gates: list[Gate] = Field(default_factory=list)
    canary: Canary = Canary()

    def to_json(self) -> dict[str, Any]:
        """Without defaults, so that a key added in a later release changes no hash."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @cached_property
    def hash(self) -> str:
        """Of the meaning: comments, layout and the order of keys do not count."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:16]

    @property
    def blockers(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.severity == "blocker"]

    def metric(self, name: str) -> metrics.Metric:
        return metrics.resolve(name, (rule.id for rule in self.rules))
