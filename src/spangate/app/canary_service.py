"""What people do with canaries, on a store. A server does the same through its routes."""

from collections.abc import Mapping
from datetime import UTC, datetime

from spangate.app import operations
from spangate.canary import forecasts, supervisor
from spangate.canary.canary import Canary, Declaration
from spangate.canary.registry import Ending, Registry
from spangate.canary.tracker import ObservationTracker
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.core.lazy import cached_property
from spangate.evidence.reason import Reason
from spangate.maintenance import repairing
from spangate.reports.canary import BacktestReport, CanaryReport
from spangate.store.store import Store


class BacktestRequest(operations.ContractRequest):
    release: str
    baseline: str | None = None


@repairing.repairs_runs
def _filled_tracker(store: Store, canary: Canary) -> ObservationTracker:
    tracker = ObservationTracker(store, canary)
    tracker.fill()
    return tracker


class CanaryService:
    def __init__(self, store: Store, registry: Registry | None = None) -> None:
        self._store, self._registry = store, registry

    @cached_property
    def registry(self) -> Registry:
        return self._registry or Registry(self._store)

    def report(self, canary: Canary) -> CanaryReport:
        """Only a server decides. Without one, this shows the evidence beside the last recorded decision."""
        if not canary.is_watched:
            return supervisor.report(canary, None)
        until = clock.now_us()
        until = min([until, *(each.committed_until for each in operations.refresh(self._store))])
        tracker = _filled_tracker(self._store, canary)
        ruling = supervisor.rule_on(self._store, canary, tracker, clock.microseconds(canary.declared_at), until)
        return supervisor.report(self.registry.get(canary.name), ruling)

    def start(
        self, name: str, declaration: Declaration, contracts: Mapping[str, Contract], by: str | None = None
    ) -> CanaryReport:
        return self.report(self.registry.declare(name, declaration, contracts, by))

    def status(self, name: str) -> CanaryReport:
        return self.report(self.registry.get(name))

    def recorded(self, name: str) -> CanaryReport:
        return self.registry.get(name).to_json()

    def listing(self) -> list[CanaryReport]:
        return [canary.to_json() for canary in self.registry.all() if not canary.is_monitor]

    def set_weight(self, name: str, weight: float, by: str | None = None) -> CanaryReport:
        return self.report(self.registry.set_weight(name, weight, by))

    def abort(self, name: str, why: str, by: str | None = None, may_repeat: bool = True) -> CanaryReport:
        """A script may repeat an abort whose answer it missed. A person should learn that their reason was not kept."""
        unless: list[Ending] = ["closed"] if may_repeat else ["closed", "aborted"]
        return self.report(self.registry.abort(name, [Reason("manual", "abort", "manual", why)], by, unless))

    def close(self, name: str, by: str | None = None) -> CanaryReport:
        return self.report(self.registry.close(name, by))

    def backtest(self, request: BacktestRequest) -> BacktestReport:
        operations.refresh(self._store)
        declaration = Declaration(
            contract=request.contract.name,
            release=request.release,
            baseline=request.baseline,
            environment=request.selection.environment,
            agent=request.selection.agent,
            since=request.selection.since or datetime.fromtimestamp(0, UTC),
        )
        return repairing.repairs_runs(forecasts.backtest)(
            self._store, Canary("backtest", declaration, request.contract, clock.now())
        )
