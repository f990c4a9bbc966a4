"""`diff`, and the few changes that a failed gate and an aborted canary show."""

import logging
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from pydantic import Field

from spangate.app import operations
from spangate.app.operations import GateRequest
from spangate.canary.canary import Canary
from spangate.contract.expressions import enclosed
from spangate.contract.model import Contract
from spangate.contract.values import Section
from spangate.errors import NotFoundError
from spangate.insight.changes import diff
from spangate.insight.changes.runs import StoredRuns
from spangate.maintenance import repairing
from spangate.reports.diff import DiffReport, TopChanges
from spangate.reports.gate import GateReport
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
MOST_RUNS = 50_000
# Of each release, where someone is waiting for something else: a page, a gate or a canary's status.
QUICK_RUNS = 2000
_TOP = 3


class DiffRequest(Section):
    release: str
    # By default, the release of the same agent that came before.
    baseline: str | None = None
    selection: Selection = EVERYTHING
    # Of each release. The latest are compared.
    most_runs: Annotated[int, Field(ge=1, le=10 * MOST_RUNS)] = MOST_RUNS
    # The id of a change whose runs to list.
    list_runs: str | None = None


@repairing.repairs_runs
def compared(store: Store, request: DiffRequest) -> diff.Diff:
    """From the runs that have been built so far."""
    return diff.compare(StoredRuns(store), request.selection, request.release, request.baseline, request.most_runs)


def report(store: Store, request: DiffRequest) -> DiffReport:
    operations.refresh(store)
    found = compared(store, request)
    if request.list_runs is not None:
        found.report["listed"] = {side: found.runs(request.list_runs, side)["run_id"].to_list() for side in diff.SIDES}
    return found.report


def after_gate(store: Store, request: GateRequest, decided: GateReport) -> GateReport:
    """The decision has been recorded by now, without the changes, which can quote runs."""
    return {**decided, **top(store, [of_gate(request)])} if decided["decision"] == "fail" else decided


def after_abort(store: Store, canary: Canary) -> TopChanges:
    """Apart from the canary's status, which a rollout controller polls and must not wait for."""
    operations.refresh(store)
    return top(store, of_canary(canary))


def of_gate(request: GateRequest, decided_at: datetime | None = None) -> DiffRequest:
    selection = request.selection.model_copy(update={"until": request.selection.until or decided_at})
    return _quick(request.release, request.baseline, selection, request.contract)


def of_canary(canary: Canary) -> list[DiffRequest]:
    """To be tried in turn: both releases while the canary ran, and if the baseline did not run then, before too."""
    declared = canary.declaration
    ever = Selection(agent=declared.agent, environment=declared.environment, until=canary.decided_at)
    meanwhile = ever.model_copy(update={"since": canary.since, "arrived_since": canary.began})
    return [_quick(declared.release, declared.baseline, each, canary.contract) for each in (meanwhile, ever)]


def top(store: Store, requests: Iterable[DiffRequest]) -> TopChanges:
    """By the first request that has runs to compare. A failure here must not hide the decision that it explains."""
    for request in requests:
        try:
            found = compared(store, request).report
        except NotFoundError:
            continue
        except Exception as error:
            _logger.warning("cannot say what changed in %s: %s", request.release, error)
            break
        return {"changes": found["changes"][:_TOP], "changes_against": found["baseline"]}
    return {}


def _quick(release: str, baseline: str | None, selection: Selection, contract: Contract) -> DiffRequest:
    if contract.applies_to and not selection.all_apply:
        conditions = [f"try({enclosed(contract.applies_to)})", enclosed(selection.where or "true")]
        selection = selection.model_copy(update={"where": " AND ".join(conditions)})
    return DiffRequest(release=release, baseline=baseline, selection=selection, most_runs=QUICK_RUNS)
