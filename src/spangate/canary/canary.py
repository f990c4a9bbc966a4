"""A canary: what was declared, and what has been decided."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from spangate.contract.model import Contract
from spangate.contract.values import Flag, Fraction, Name, Section
from spangate.core import clock
from spangate.evidence.reason import Reason
from spangate.reports.canary import CanaryReport, Decision, MonitorReport
from spangate.reports.common import Caveats
from spangate.scoring.scorecard import heading
from spangate.scoring.selection import STARTED, Selection
from spangate.store.outcomes import Moment

NO_CAVEATS: Caveats = {"warnings": [], "accepted": []}
# Exporters hold spans back for this long, in seconds, even where a contract's `settle` is shorter.
_LEAST_EXPORT_DELAY = 10
# The release of a monitor that watches all of them.
ANY_RELEASE = "*"


class Declaration(Section):
    contract: Name
    release: Name
    baseline: Name | None = None
    environment: Name | None = None
    agent: Name | None = None
    since: Moment | None = None
    # The share of users that the feature flag sends to the release at first.
    weight: Fraction = 0.1
    shadow: Flag = False


class MonitorDeclaration(Section):
    contract: Name
    # By default, every release.
    release: Name | None = None
    environment: Name | None = None
    agent: Name | None = None


@dataclass(frozen=True)
class Canary:
    name: str
    declaration: Declaration
    # As it was when the canary was declared.
    contract: Contract
    declared_at: datetime
    weight: float = 0
    # Each weight that was stated, or that the flag was seen to split by, and since when. A rollout controller
    # routes by weights of its own, so the default is not among them.
    weights: tuple[tuple[datetime, float], ...] = ()
    decision: Decision = "hold"
    reasons: list[Reason] = field(default_factory=list)
    # As they stood when it was decided, or closed undecided.
    caveats: Caveats = field(default_factory=NO_CAVEATS.copy)
    decided_at: datetime | None = None
    closed_at: datetime | None = None
    # What its standing monitor is alerting on, by signal and slice.
    alerts: dict[tuple[str, str | None], Reason] = field(default_factory=dict)
    # A monitor with no canary before it. It is closed from the start, so it decides nothing and routes no user.
    is_monitor: bool = False
    stopped_at: datetime | None = None

    @property
    def only_release(self) -> str | None:
        """None for a monitor of every release."""
        return None if self.is_monitor and self.declaration.release == ANY_RELEASE else self.declaration.release

    @property
    def since(self) -> datetime:
        return self.declaration.since or self.declared_at

    @property
    def began(self) -> datetime:
        """What arrived before this is history, even if `since` reaches back to cover it."""
        return max(self.since, self.declared_at)

    @property
    def selection(self) -> Selection:
        """A run that was merely under way when the canary began is left out. One that arrives long after it says
        it ended may come from a slow clock, and so it counts."""
        declared, delay = self.declaration, max(self.contract.canary.settle, _LEAST_EXPORT_DELAY)
        selection = Selection(
            releases=[self.only_release] if self.only_release else [],
            agent=declared.agent,
            environment=declared.environment,
            since=self.since,
            arrived_since=self.began,
        )
        started = f"epoch_us({STARTED}) >= {clock.microseconds(self.since)}"
        return selection.model_copy(
            update={"where": f"{started} OR epoch(last_received_at) - epoch(end_time) > {delay}"}
        )

    @property
    def is_watched(self) -> bool:
        return self.decision != "abort" and self.closed_at is None

    @property
    def shadow(self) -> bool:
        return self.declaration.shadow or self.contract.canary.shadow

    @property
    def action(self) -> Decision:
        """What a rollout controller should do. A shadow canary stands in nobody's way."""
        return "promote" if self.shadow else self.decision

    def to_json(self) -> CanaryReport:
        report = heading(self.contract) | {
            "name": self.name,
            **self.declaration.model_dump(include={"release", "baseline", "environment", "agent"}),
            "since": clock.iso(self.since),
            "weight": self.weight,
            "shadow": self.shadow,
            "decision": self.decision,
            "action": self.action,
            "decided_at": self.decided_at and clock.iso(self.decided_at),
            "closed_at": self.closed_at and clock.iso(self.closed_at),
            "reasons": [reason.to_json() for reason in self.reasons],
            **self.caveats,
            "alerts": [reason.to_json() for reason in self.alerts.values()],
        }
        return cast(CanaryReport, report)

    def monitor_report(self) -> MonitorReport:
        return {
            **heading(self.contract),
            "name": self.name,
            "release": self.only_release,
            "environment": self.declaration.environment,
            "agent": self.declaration.agent,
            "started_at": clock.iso(self.declared_at),
            "stopped_at": clock.iso(self.stopped_at) if self.stopped_at else None,
            "window_s": self.contract.monitor.window,
            "alerts": [reason.to_json() for reason in self.alerts.values()],
        }
