"""Runs, filtered and in pages."""

from typing import Annotated, Any

from fastapi import Query, Response

from spangate.core import duck
from spangate.scoring.overview import STATE
from spangate.server.web import run_index
from spangate.server.web.filters import OUTCOMES, Filters
from spangate.server.web.page_request import Reading, page_router
from spangate.server.web.run_index import RunIndex

router = page_router()
PAGE_SIZE = 50
_SHOWN = f"""
    run_id, release, task_id, contract, start_time, duration_s, steps, evidence, outdated, violated, {STATE} AS state
"""


@router.get("/runs")
def runs(visit: Reading, filters: Annotated[Filters, Query()]) -> Response:
    values = duck.Parameters()
    condition, kept = filters.condition(values), run_index.get(visit)
    total, rows = _page(kept.value, condition, values, filters.page) if kept else (0, [])
    several = kept and not filters.contract and len({part["contract"] for part in kept.value.releases} - {None}) > 1
    return visit.page(
        "runs.html",
        kept=kept,
        filters=filters,
        outcomes={name: title for name, (title, _) in OUTCOMES.items()},
        total=total,
        several=several,
        runs=kept.value.count_runs(condition, values) if kept and several else total,
        rows=rows,
        pages=-(-total // PAGE_SIZE),
        refresh_s=1 if kept is None or kept.is_old else None,
    )


def _page(listed: RunIndex, condition: str, values: duck.Parameters, page: int) -> tuple[int, list[dict[str, Any]]]:
    """The catalogue knows its order, so a page needs no sorting."""
    places = listed.places(condition, values)
    shown = listed.at(places[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], _SHOWN)
    return len(places), shown.to_pylist()
