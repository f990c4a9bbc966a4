"""Runs, filtered and in pages."""

from typing import Annotated

from fastapi import Query, Response

from spangate.server.web import run_index
from spangate.server.web.filters import OUTCOMES, Filters
from spangate.server.web.page_request import Reading, page_router

router = page_router()
PAGE_SIZE = 50


@router.get("/runs")
def runs(visit: Reading, filters: Annotated[Filters, Query()]) -> Response:
    # A malformed filter is refused even while the index is being read.
    filters.conditions()
    kept = run_index.get(visit)
    found = filters.applied(kept.value.sample()) if kept else None
    total = len(found) if found else 0
    several = kept and not filters.contract and len({part["contract"] for part in kept.value.releases} - {None}) > 1
    return visit.page(
        "runs.html",
        kept=kept,
        filters=filters,
        outcomes={name: title for name, (title, _) in OUTCOMES.items()},
        total=total,
        several=several,
        runs=kept.value.count_runs(found) if kept and found and several else total,
        rows=kept.value.newest(found, (filters.page - 1) * PAGE_SIZE, PAGE_SIZE) if kept and found else [],
        pages=-(-total // PAGE_SIZE),
        refresh_s=1 if kept is None or kept.is_old else None,
    )
