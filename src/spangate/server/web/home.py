"""The first page: canaries, each agent with its releases, and the health of ingest."""

from typing import Any

from fastapi import Response
from prometheus_client.metrics import MetricWrapperBase

from spangate.server.service import Service
from spangate.server.web import agent_rows, run_index, trend_drawing, trends
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.run_index import RunIndex
from spangate.server.web.trends import TrendQuery, Trends

Json = dict[str, Any]
router = page_router()
_MOST_AGENTS, _MOST_RELEASES, _MOST_CANARIES = 12, 6, 12
_trends = BackgroundCache[dict[str, Trends | None]](most=1)


@router.get("/")
def home(visit: Reading) -> Response:
    service, decided = visit.service, agent_rows.decisions(visit)
    listed, problem = if_possible(lambda: run_index.get(visit))
    every = sorted(service.registry.all(), key=lambda each: each.decided_at or each.declared_at, reverse=True)
    canaries = [each for each in every if not each.is_monitor]
    recent = {each.name for each in (*(c for c in canaries if c.is_watched or c.alerts), *canaries[:_MOST_CANARIES])}
    rows = agent_rows.releases(visit, listed, decided)
    # The most recently active are shown in full. Those of one day go by name, so that they keep their places.
    agents = [name for name in rows if name is not None]
    shown = sorted(agents[:_MOST_AGENTS], key=lambda name: (-rows[name][0]["time"].toordinal(), name))
    kept, trouble = if_possible(lambda: _kept_trends(visit, listed, shown) if listed else None)
    found = kept.value if kept else {}
    return visit.page(
        "home.html",
        canaries=[service.canary_service.report(each) for each in canaries if each.name in recent],
        older_canaries=[each for each in canaries if each.name not in recent][: 10 * _MOST_CANARIES],
        monitors=[each.monitor_report() for each in every if each.is_monitor and not each.stopped_at],
        agents_of=lambda name: agent_rows.agents_of(next(each for each in every if each.name == name), listed),
        agents=[_agent(visit, listed, name, rows[name], found.get(name)) for name in shown],
        other_agents=sorted(agents[_MOST_AGENTS:]),
        unplaced=rows.get(None, [])[: _MOST_AGENTS * _MOST_RELEASES],
        chart=trend_drawing.chart,
        listed=listed,
        awaits_trends=listed and not (kept or trouble),
        problem=problem or trouble,
        ingest=_ingest(service, listed),
        origin=str(visit.request.base_url).rstrip("/"),
        refresh_s=5 if problem or trouble or (listed and decided and kept) else 1,
    )


def _kept_trends(
    visit: PageRequest, listed: Cached[RunIndex], agents: list[str]
) -> Cached[dict[str, Trends | None]] | None:
    def work() -> dict[str, Trends | None]:
        everything = listed.value.sample()
        return {name: trends.of_agent(listed.value, everything, name, TrendQuery(), brief=True) for name in agents}

    return _trends.get(visit.service.store, (listed.as_of, *agents), work, visit.deadline)


def _agent(
    visit: PageRequest, listed: Cached[RunIndex] | None, name: str, rows: list[Json], found: Trends | None
) -> Json:
    parts = [row["figures"] for row in rows if row["figures"]]
    return {
        "name": name,
        "last_run": max((part["started_at"] for part in parts), default=None),
        "releases": rows[:_MOST_RELEASES],
        "more_releases": len(rows[_MOST_RELEASES:]),
        "trends": found,
        "marks": found and trend_drawing.marks(found.periods, parts, agent_rows.canaries(visit, listed, name)),
    }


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
