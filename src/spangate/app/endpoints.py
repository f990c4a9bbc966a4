"""The operations that work alike on a store and through a server. This table drives both the routes and the client."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from spangate.app import diffing, discovering, drafting, operations, routes
from spangate.app.canary_service import BacktestRequest, CanaryService
from spangate.app.operations import ContractRequest, GateRequest, ScoreRequest
from spangate.app.routes import ServedContract
from spangate.canary.canary import Declaration, MonitorDeclaration
from spangate.contract.model import Contract
from spangate.contract.values import Fraction, Name, Section
from spangate.reports.canary import BacktestReport, CanaryReport, MonitorReport
from spangate.reports.diff import DiffReport, TopChanges
from spangate.reports.discovery import Discovery
from spangate.reports.doctor import DoctorReport
from spangate.reports.draft import Draft
from spangate.reports.gate import GateReport
from spangate.reports.score import RunListing, RunReport, Scorecard
from spangate.scoring import batch
from spangate.store.store import Store

Request = TypeVar("Request", bound=Section | None)
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Call:
    """What an operation works on, apart from its request."""

    store: Store
    canaries: CanaryService
    contracts: Mapping[str, Contract]
    # The canary or the run that the address names.
    name: str = ""
    # Whether findings and decisions are stored.
    keep: bool = True
    engine: batch.Engine = batch.on_this_machine
    # Who asks, for the audit trail.
    by: str | None = None


@dataclass(frozen=True)
class Endpoint(Generic[Request, Reply]):
    # The method and the address. `{name}` stands for `Call.name`, in the path or as the one query parameter.
    route: str
    request: type[Request]
    reply: Any
    run: Callable[[Call, Request], Reply]
    summary: str
    admin: bool = False


class Weight(Section):
    weight: Fraction


class Abort(Section):
    reason: Name = "Aborted by hand."


def _contracts(call: Call, _: None) -> dict[str, ServedContract]:
    return {name: {"version": each.version, "hash": each.hash} for name, each in call.contracts.items()}


_NONE = type(None)
SCORE = Endpoint(
    "POST /api/score",
    ScoreRequest,
    Scorecard | RunListing,
    lambda call, request: operations.score(call.store, request, call.keep, call.engine),
    "Score runs. Only the admin token stores the findings.",
)
GATE = Endpoint(
    routes.GATE,
    GateRequest,
    GateReport,
    lambda call, request: diffing.after_gate(
        call.store, request, operations.gate(call.store, request, call.keep, call.engine)
    ),
    "Decide on a release. Only the admin token stores the decision, since a canary can be set to rely on it.",
)
SHOW = Endpoint(
    "GET /api/run?id={name}",
    _NONE,
    RunReport,
    lambda call, _: operations.show(call.store, call.name),
    "One run, by its id or by a trace's.",
)
DOCTOR = Endpoint(
    "GET /api/doctor",
    _NONE,
    DoctorReport,
    lambda call, _: operations.examine(call.store),
    "What has arrived, and what keeps it from being scored.",
)
DOCTOR_WITH_CONTRACT = Endpoint(
    "POST /api/doctor",
    ContractRequest,
    DoctorReport,
    lambda call, request: operations.examine(call.store, request),
    "Also put the latest releases, or the selected ones, through the contract's evidence checks.",
)
DRAFT = Endpoint(
    "POST /api/draft",
    drafting.DraftRequest,
    Draft,
    lambda call, request: drafting.write(call.store, request),
    "Draft a contract from stored runs.",
)
DIFF = Endpoint(
    "POST /api/diff",
    diffing.DiffRequest,
    DiffReport,
    lambda call, request: diffing.report(call.store, request),
    "What a release does differently from another, the weightiest change first.",
)
DISCOVER = Endpoint(
    "POST /api/discover",
    discovering.DiscoverRequest,
    Discovery,
    lambda call, request: discovering.discover(call.store, request),
    "Group what goes wrong in stored runs, with a rule for each pattern.",
)
CONTRACTS = Endpoint(routes.CONTRACTS, _NONE, dict[str, ServedContract], _contracts, "The contracts in use.")
CANARIES = Endpoint(
    routes.CANARIES, _NONE, list[CanaryReport], lambda call, _: call.canaries.listing(), "Every canary."
)
START_CANARY = Endpoint(
    routes.START_CANARY,
    Declaration,
    CanaryReport,
    lambda call, declaration: call.canaries.start(call.name, declaration, call.contracts, call.by),
    "Declare a canary and freeze its contract. Repeating the call changes nothing.",
    admin=True,
)
CANARY_STATUS = Endpoint(
    routes.CANARY_STATUS,
    _NONE,
    CanaryReport,
    lambda call, _: call.canaries.status(call.name),
    "A canary's decision, which is hold, promote or abort.",
)
CANARY_CHANGES = Endpoint(
    routes.CANARY_CHANGES,
    _NONE,
    TopChanges,
    lambda call, _: diffing.after_abort(call.store, call.canaries.registry.get(call.name)),
    "The three weightiest changes in a canary's release, up to its decision.",
)
SET_WEIGHT = Endpoint(
    routes.SET_WEIGHT,
    Weight,
    CanaryReport,
    lambda call, request: call.canaries.set_weight(call.name, request.weight, call.by),
    "Set the share of users that the feature flag sends to the release.",
    admin=True,
)
ABORT_CANARY = Endpoint(
    routes.ABORT_CANARY,
    Abort,
    CanaryReport,
    lambda call, request: call.canaries.abort(call.name, request.reason, call.by),
    "Abort a canary. This is final.",
    admin=True,
)
CLOSE_CANARY = Endpoint(
    routes.CLOSE_CANARY,
    _NONE,
    CanaryReport,
    lambda call, _: call.canaries.close(call.name, call.by),
    "End a canary. A standing monitor then watches its release, unless it was aborted.",
    admin=True,
)
BACKTEST = Endpoint(
    routes.BACKTEST,
    BacktestRequest,
    BacktestReport,
    lambda call, request: call.canaries.backtest(request),
    "Replay stored runs, and say when each signal would have fired.",
)
MONITORS = Endpoint(
    "GET /api/monitors",
    _NONE,
    list[MonitorReport],
    lambda call, _: [each.monitor_report() for each in call.canaries.registry.all() if each.is_monitor],
    "Every monitor that was started without a canary.",
)
START_MONITOR = Endpoint(
    routes.START_MONITOR,
    MonitorDeclaration,
    MonitorReport,
    lambda call, given: call.canaries.registry.start_monitor(
        call.name, given, call.contracts, call.by
    ).monitor_report(),
    "Start a standing monitor and freeze its contract. Repeating the call changes nothing.",
    admin=True,
)
MONITOR_STATUS = Endpoint(
    "GET /api/monitors/{name}",
    _NONE,
    MonitorReport,
    lambda call, _: call.canaries.registry.monitor(call.name).monitor_report(),
    "What a monitor is alerting on.",
)
STOP_MONITOR = Endpoint(
    "POST /api/monitors/{name}/stop",
    _NONE,
    MonitorReport,
    lambda call, _: call.canaries.registry.stop_monitor(call.name, call.by).monitor_report(),
    "Stop a monitor, and resolve its alerts.",
    admin=True,
)
ROUTED: list[Endpoint[Any, Any]] = [each for each in list(globals().values()) if isinstance(each, Endpoint)]
