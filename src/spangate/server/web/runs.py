"""Runs, searched, filtered, sorted and in pages."""

from functools import partial
from typing import Any

from fastapi import Response

from spangate.core.messages import suggest
from spangate.scoring.sample import NO_VALUE
from spangate.server.web import run_index, run_search
from spangate.server.web.filters import OUTCOMES, SORTS, Filters
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
router = page_router()
PAGE_SIZE = 50
# How long a search goes on after the page has stopped waiting for the index.
_SEARCH_S = 0.8


@router.get("/runs")
def runs(visit: Reading) -> Response:
    filters, problems = Filters.read(visit.request.query_params.multi_items())
    # A list that left out a malformed filter would look like the answer.
    kept, found = (None if problems else run_index.reading(visit, partial(_list, visit, filters))) or (None, {})
    problems |= found.get("problems", {})
    is_searching, is_awaited = bool(found.get("unread")), not problems and (kept is None or kept.is_old)
    return visit.page(
        "runs.html",
        400 if problems else 200,
        kept=kept,
        found=found,
        filters=filters,
        problems=problems,
        outcomes={name: title for name, (title, _) in OUTCOMES.items()},
        sorts=SORTS,
        refresh_s=0.1 if is_searching else 1 if is_awaited else None,
    )


def _list(visit: PageRequest, filters: Filters, index: RunIndex) -> Json:
    everything = index.sample()
    if problem := filters.unknown_label(everything):
        return {"problems": {"label": problem}}
    among = found = filters.applied(everything)
    search = None
    if filters.q or filters.tools:
        until = visit.deadline + _SEARCH_S
        search = run_search.search(visit.service.store, index, among, filters.q, filters.tools, until)
        found = search.found
    rows = index.ordered(found, (filters.page - 1) * PAGE_SIZE, PAGE_SIZE, *filters.order())
    several = not filters.contract and len({part["contract"] for part in index.releases} - {None}) > 1
    names = {name: list(dict.fromkeys(part[name] for part in index.releases)) for name in ("agent", "release")}
    names["tool"] = search.tools if search else []
    unread = index.count_runs(search.unread) if search else 0
    return {
        "rows": [row | {"step": int(search.steps[row["run"]]) if search else 0} for row in rows],
        "total": len(found),
        "runs": index.count_runs(found) if several else len(found),
        "several": several,
        "pages": -(-len(found) // PAGE_SIZE),
        "searched": index.count_runs(among) - unread if search else None,
        "unread": unread,
        "sampled": index.count_runs(among.where("sampled_at IS NOT NULL")) if filters.q else 0,
        "names": names,
        "hints": [] if found or unread else _hints(filters, names),
    }


def _hints(filters: Filters, names: dict[str, list[str]]) -> list[str]:
    """Why a list may be empty: a name that none of the runs has."""
    given = [("agent", filters.agent), ("release", filters.release), *(("tool", tool) for tool in filters.tools)]
    return [
        f"None has the {kind} {name!r:.80}; {suggest(name, names[kind])}"
        for kind, name in given
        if name and names[kind] and name.strip() not in (*names[kind], NO_VALUE)
    ]
