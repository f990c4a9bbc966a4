"""What the `canary` commands report."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from spangate.reports.common import Caveats, Heading, ReasonReport
from spangate.reports.diff import TopChanges

Decision = Literal["hold", "promote", "abort"]


class CanaryReport(Heading, Caveats, TopChanges):
    name: str
    release: str
    baseline: str | None
    environment: str | None
    agent: str | None
    since: str
    weight: float
    shadow: bool
    decision: Decision
    # What a rollout controller should do.
    action: Decision
    decided_at: str | None
    closed_at: str | None
    reasons: list[ReasonReport]
    alerts: list[ReasonReport]
    # The evidence as it stands now. A listing from a store has only what was recorded.
    runs: NotRequired[int | None]
    counted_runs: NotRequired[int | None]
    ineligible_runs: NotRequired[int | None]
    signals: NotRequired[list[ReasonReport]]


class MonitorReport(Heading):
    name: str
    # Null for every release.
    release: str | None
    environment: str | None
    agent: str | None
    started_at: str
    stopped_at: str | None
    window_s: float
    alerts: list[ReasonReport]


class Point(TypedDict):
    """When something happened in a backtest, or nulls if it never did."""

    after_runs: int | None
    time: str | None


class BacktestSignal(ReasonReport, Point):
    pass


class BacktestReport(Heading, Caveats):
    release: str
    runs: int
    decision: Decision
    promoted: Point
    signals: list[BacktestSignal]


class PlannedEnd(TypedDict):
    """The share of simulated canaries that ended one way, and the runs that they needed."""

    share: float
    p50: float | None
    p90: float | None


class PlannedSignal(TypedDict):
    id: str
    metric: str
    abort: PlannedEnd
    promote: PlannedEnd


class CanaryPlan(Heading):
    failure_rate: float
    trials: int
    most_runs: int
    signals: list[PlannedSignal]
