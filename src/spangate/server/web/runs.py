"""Runs, filtered and in pages."""

from functools import partial
from typing import Annotated, Any

from fastapi import Query, Response

from spangate.server.web import run_index
from spangate.server.web.filters import OUTCOMES, Filters
from spangate.server.web.page_request import Reading, page_router
from spangate.server.web.run_index import RunIndex

router = page_router()
PAGE_SIZE = 50


@router.get("/runs")
def runs(visit: Reading, filters: Annotated[Filters, Query()]) -> Response:
    # A malformed filter is refused even while the index is being read.
    filters.conditions()
    kept, (total, distinct, rows) = run_index.reading(visit, partial(_page, filters)) or (None, (0, 0, []))
    several = kept and not filters.contract and len({part["contract"] for part in kept.value.releases} - {None}) > 1
    return visit.page(
        "runs.html",
        kept=kept,
        filters=filters,
        outcomes={name: title for name, (title, _) in OUTCOMES.items()},
        total=total,
        several=several,
        runs=distinct if several else total,
        rows=rows,
        pages=-(-total // PAGE_SIZE),
        refresh_s=1 if kept is None or kept.is_old else None,
    )


def _page(filters: Filters, listed: RunIndex) -> tuple[int, int, list[dict[str, Any]]]:
    """How many rows and how many runs meet the filters, and the rows to show."""
    found = filters.applied(listed.sample())
    return len(found), listed.count_runs(found), listed.newest(found, (filters.page - 1) * PAGE_SIZE, PAGE_SIZE)
