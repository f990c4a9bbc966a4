"""The first page: canaries, releases and the health of ingest."""

from typing import Any

from fastapi import Response
from prometheus_client.metrics import MetricWrapperBase

from spangate.server.service import Service
from spangate.server.web import recorded, run_index
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, versions
from spangate.server.web.page_request import Reading, page_router
from spangate.server.web.recorded import Decision
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
router = page_router()
_MOST_RELEASES, _MOST_CANARIES = 50, 12
_decisions = BackgroundCache[list[Decision]](most=1)


@router.get("/")
def home(visit: Reading) -> Response:
    service, store = visit.service, visit.service.store
    decided = _decisions.get(
        store, versions(store, "decisions"), lambda: recorded.latest(store, _MOST_RELEASES), visit.deadline
    )
    listed, problem = if_possible(lambda: run_index.get(visit))
    canaries = sorted(service.registry.all(), key=lambda each: each.decided_at or each.declared_at, reverse=True)
    open_ones = [each for each in canaries if each.is_watched or each.alerts]
    recent = {each.name for each in (*open_ones, *canaries[:_MOST_CANARIES])}
    releases = _releases(service, listed, decided)
    return visit.page(
        "home.html",
        canaries=[service.canary_service.report(each) for each in canaries if each.name in recent],
        older_canaries=[each for each in canaries if each.name not in recent][: 10 * _MOST_CANARIES],
        releases=releases[:_MOST_RELEASES],
        more_releases=len(releases) > _MOST_RELEASES,
        listed=listed,
        problem=problem,
        ingest=_ingest(service, listed),
        origin=str(visit.request.base_url).rstrip("/"),
        refresh_s=5 if problem or (listed and decided) else 1,
    )


def _releases(service: Service, listed: Cached[RunIndex] | None, decided: Cached[list[Decision]] | None) -> list[Json]:
    rows = {
        (part["release"], part["contract"]): {"figures": part, "decision": None, "time": part["started_at"]}
        for part in (listed.value.releases if listed else ())
    }
    for decision in decided.value if decided else ():
        row = rows.setdefault((decision.release, decision.contract), {"figures": None, "time": decision.time})
        doubt = decision.doubt(service.store, listed, service.contracts.current)
        doubt = doubt if decided and decided.current else "later decisions are being read"
        row |= {"decision": decision, "doubt": doubt, "time": max(row["time"], decision.time)}
    named = [{"release": release, "contract": contract} | row for (release, contract), row in rows.items()]
    return sorted(named, key=lambda row: row["time"], reverse=True)


def _ingest(service: Service, listed: Cached[RunIndex] | None) -> Json:
    metrics, parts = service.metrics, listed.value.releases if listed else []
    stored = {
        name: sum(file.rows for file in service.store[name].snapshot().files.values())
        for name in ("runs", "spans", "outcomes")
    }
    return stored | {
        "received_at": max((part["received_at"] for part in parts), default=None),
        "partial": listed.value.partial_runs if listed else 0,
        "accepted": _values(metrics.accepted),
        "rejected": sum(_values(metrics.rejected).values()),
        "refused": _values(metrics.refused),
        "lag_s": sum(_values(metrics.lag).values()),
        "failing_jobs": service.failing_jobs,
        "contracts": list(service.contracts.current),
        "contract_error": service.contracts.error,
    }


def _values(metric: MetricWrapperBase) -> dict[str, float]:
    """By the value of its label."""
    samples = (sample for family in metric.collect() for sample in family.samples)
    return {"".join(each.labels.values()): each.value for each in samples if not each.name.endswith("_created")}
