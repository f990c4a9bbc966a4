"""The `canary:` and `monitor:` sections. docs/canaries.md explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from spangate.contract.thresholds import Threshold
from spangate.contract.values import Count, Duration, Flag, Fraction, Section

ErrorRate = Annotated[Fraction, Field(gt=0, lt=1)]
Trouble = Literal["trace_loss", "silence", "missing_outcomes", "scorer_lag", "rule_errors"]


class Health(Section):
    max_trace_loss: Fraction = 0.01
    max_missing_outcomes: Fraction = 0.05
    max_silence: Duration = 300.0
    max_scorer_lag: Duration = 60.0
    # Any trouble blocks promotion. These also abort.
    abort_on: list[Trouble] = Field(default_factory=list)


class Exposure(Section):
    min_runs: Count | None = None
    min_duration: Duration | None = None
    max_runs: Count | None = None
    max_duration: Duration | None = None
    at_max: Literal["abort", "hold", "promote"] = "abort"


class CanaryPolicy(Section):
    false_abort_rate: ErrorRate = 0.05
    false_promote_rate: ErrorRate = 0.025
    outcome_deadline: Duration = 600.0
    max_run_time: Duration = 120.0
    settle: Duration = 30.0
    conversation_timeout: Duration = 1800.0
    unit: Literal["run", "conversation", "user"] = "run"
    abort_on: list[Threshold] = Field(default_factory=list)
    health: Health = Health()
    exposure: Exposure = Exposure()
    require_gate: Flag = False
    shadow: Flag = False


class MonitorPolicy(Section):
    window: Annotated[Duration, Field(gt=0)] = 3600.0
    false_alert_rate: ErrorRate = 0.01
    max_tool_failures: Fraction = 0.2
