"""One agent: its figures over time, its releases and its canaries."""

from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response

from spangate.core import clock
from spangate.core.messages import suggest
from spangate.errors import NotFoundError, SpangateError, UnavailableError
from spangate.server.web import agent_rows, periods, run_index, trend_drawing, trends
from spangate.server.web.background_cache import BackgroundCache, Cached
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.run_index import RunIndex
from spangate.server.web.trends import TrendQuery, Trends

router = page_router()
_MOST_RELEASES, _MOST_CANARIES = 100, 30
_trends = BackgroundCache[Cached[Trends | None]](most=32)


@router.get("/agents/{name:path}")
def agent(visit: Reading, name: str, query: Annotated[TrendQuery, Query()]) -> Response:
    name = name or visit.request.query_params.get("id", "")
    if not name:
        return visit.redirect("/")
    decided, listed = agent_rows.decisions(visit), run_index.get(visit)
    rows, canaries = agent_rows.releases(visit, listed, decided), agent_rows.canaries(visit, listed, name)
    if listed and listed.current and name not in rows and not canaries:
        raise NotFoundError(f"no run names the agent {name!r}; {suggest(name, filter(None, rows))}")
    kept, mistake = None, None
    try:
        kept = listed and _kept_trends(visit, listed, name, query)
    except UnavailableError:
        raise
    except SpangateError as error:
        mistake = str(error)
    parts = [part for part in listed.value.releases if part["agent"] == name] if listed else []
    found = kept and kept.value
    return visit.page(
        "agent.html",
        400 if mistake else 200,
        name=name,
        query=query,
        steps=periods.STEPS,
        mistake=mistake,
        kept=kept,
        trends=found,
        marks=found and trend_drawing.marks(found.periods, parts, canaries),
        chart=trend_drawing.chart,
        parts=parts,
        releases=rows.get(name, [])[:_MOST_RELEASES],
        more_releases=len(rows.get(name, [])) > _MOST_RELEASES,
        canaries=canaries[::-1][:_MOST_CANARIES],
        refresh_s=None if mistake else 1 if kept is None or kept.is_old else 30,
    )


def _kept_trends(
    visit: PageRequest, listed: Cached[RunIndex], name: str, query: TrendQuery
) -> Cached[Trends | None] | None:
    def work() -> Cached[Trends | None]:
        return Cached(trends.of_agent(listed.value, listed.value.sample(), name, query), listed.as_of)

    # An age such as 24h means another time each minute.
    version = (listed.as_of, clock.now_us() // periods.STEPS["minute"] if query.since or query.until else None)
    try:
        kept = _trends.get((visit.service.store, name, query), version, work, visit.deadline)
    except FileNotFoundError:
        # As in `run_index.reading`.
        if listed.current:
            raise
        return None
    return replace(kept.value, current=kept.value.as_of == listed.as_of and listed.current) if kept else None
