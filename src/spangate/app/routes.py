"""The operations that can be asked for without importing `endpoints.py`, which says what each does."""

from typing import Generic, TypeVar

from typing_extensions import TypedDict

from spangate.reports.canary import BacktestReport, CanaryReport, MonitorReport
from spangate.reports.diff import TopChanges
from spangate.reports.gate import GateReport

Reply = TypeVar("Reply")


class Route(str, Generic[Reply]):
    """A method and an address, with the type of the reply."""


class ServedContract(TypedDict):
    version: str | None
    hash: str


GATE = Route[GateReport]("POST /api/gate")
CONTRACTS = Route[dict[str, ServedContract]]("GET /api/contracts")
CANARIES = Route[list[CanaryReport]]("GET /api/canaries")
START_CANARY = Route[CanaryReport]("PUT /api/canaries/{name}")
CANARY_STATUS = Route[CanaryReport]("GET /api/canaries/{name}")
CANARY_CHANGES = Route[TopChanges]("GET /api/canaries/{name}/changes")
SET_WEIGHT = Route[CanaryReport]("PUT /api/canaries/{name}/weight")
ABORT_CANARY = Route[CanaryReport]("POST /api/canaries/{name}/abort")
CLOSE_CANARY = Route[CanaryReport]("POST /api/canaries/{name}/close")
BACKTEST = Route[BacktestReport]("POST /api/backtest")
START_MONITOR = Route[MonitorReport]("PUT /api/monitors/{name}")
