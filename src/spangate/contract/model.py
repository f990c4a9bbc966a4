"""A contract: what an agent must do, and what a release must show."""

import hashlib
import json
from typing import Any

from pydantic import Field

from spangate.contract import metrics as built_in
from spangate.contract import syntax
from spangate.contract.canary import CanaryPolicy, MonitorPolicy
from spangate.contract.checks import StateCheck
from spangate.contract.claim import Claim
from spangate.contract.custom_metric import CustomMetric
from spangate.contract.expressions import RunCondition, StepCondition
from spangate.contract.failures import FailedWhen
from spangate.contract.judges import Judge
from spangate.contract.mentions import Label, Mention, in_sql
from spangate.contract.metrics import Metric
from spangate.contract.rule import Rule
from spangate.contract.thresholds import Gate
from spangate.contract.values import MaybeNames, Name, Names, Section
from spangate.core.lazy import cached_property


class Acceptance(Section):
    """A doubt or a warning that the contract's owner has looked into."""

    id: Name
    because: Name


class Outcome(Section):
    require: MaybeNames = Field(default_factory=list)
    # Task families that need other checks than `require`.
    by_family: dict[Name, Names] = Field(default_factory=dict)
    # The runs that need an outcome: a condition on the run, or one that some step of it meets.
    eligible: StepCondition | None = None
    claim: Claim | None = None
    checks: dict[Name, StateCheck] = Field(default_factory=dict)

    @property
    def required_anywhere(self) -> list[str]:
        return sorted({*self.require, *(name for names in self.by_family.values() for name in names)})


class Tools(Section):
    """What kinds of tool the agent has, for the scorecard."""

    mutating: MaybeNames = Field(default_factory=list)
    reconciling: MaybeNames = Field(default_factory=list)
    escalation: MaybeNames = Field(default_factory=list)
    undoing: MaybeNames = Field(default_factory=list)


class Contract(Section):
    name: Name = Field(alias="contract")
    version: Name | None = None
    description: str | None = None
    applies_to: RunCondition | None = None
    tools: Tools = Tools()
    failed_when: list[FailedWhen] = Field(default_factory=list)
    metrics: dict[Name, CustomMetric] = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)
    outcome: Outcome = Outcome()
    judges: dict[Name, Judge] = Field(default_factory=dict)
    gates: list[Gate] = Field(default_factory=list)
    accept: list[Acceptance] = Field(default_factory=list)
    canary: CanaryPolicy = CanaryPolicy()
    monitor: MonitorPolicy = MonitorPolicy()

    def to_json(self) -> dict[str, Any]:
        """Without defaults, so that a key added in a later release changes no hash."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @cached_property
    def hash(self) -> str:
        """Of the meaning: comments, layout and the order of keys do not count."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:16]

    def accepts(self, check: str, about: str | None = None) -> str | None:
        """The reason that `accept` gives for an evidence check's concern. A check's own id covers all that it finds."""
        return next((each.because for each in self.accept if each.id in (check, f"{check}:{about}")), None)

    @cached_property
    def mentioned(self) -> dict[str, list[Mention]]:
        """What each part names, by a rule's id or by a key such as `failed_when`."""
        parts = {rule.id: rule.mentioned() for rule in self.rules}
        parts["failed_when"] = [mention for each in self.failed_when for mention in each.mentioned()]
        parts["outcome.by_family"] = [Label("task_family", family) for family in self.outcome.by_family]
        if self.outcome.eligible:
            parts["outcome.eligible"] = list(in_sql(syntax.of_expression(self.outcome.eligible)))
        for gate in (gate for gate in self.gates if gate.where):
            parts[f"gates.{gate.name}"] = list(in_sql(syntax.of_expression(gate.where or "")))
        read = {group for limit in (*self.gates, *self.canary.abort_on) for group in self.metric(limit.metric).facts}
        return parts | {f"metrics.{n}": each.mentioned() for n, each in self.metrics.items() if f"metric {n}" in read}

    @property
    def blockers(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.severity == "blocker"]

    @property
    def looks_ahead(self) -> bool:
        return any(rule.kind.looks_ahead for rule in self.rules)

    @property
    def mutating_tools(self) -> list[str]:
        """As declared, else those that a rule guards as only a tool with an effect needs."""
        guards = (kind for r in self.rules for kind in (r.at_most_once, r.safe_retry, r.require_approval) if kind)
        return self.tools.mutating or sorted({tool for kind in guards for tool in kind.tool})

    @property
    def custom_metrics(self) -> dict[str, Metric]:
        return {name: built_in.custom(name, each.better == "higher") for name, each in self.metrics.items()}

    def metric(self, name: str) -> Metric:
        judges = [built_in.of_judge(name, judge.sample) for name, judge in self.judges.items()]
        return built_in.resolve(name, {rule.id: rule.category for rule in self.rules}, self.custom_metrics, judges)
