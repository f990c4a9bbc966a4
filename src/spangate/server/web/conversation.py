"""A whole conversation on one page: its runs in order, each with what was said and done."""

from typing import Annotated, Any

from fastapi import Query, Response

from spangate.server.web import reports, run_state
from spangate.server.web.page_request import Reading, page_router

Json = dict[str, Any]
router = page_router()
# Only a conversation that no browser could hold is cut into pages.
_STEPS_A_PAGE = 2000


@router.get("/conversations/{name:path}")
def conversation(visit: Reading, name: str, id: str = "", page: Annotated[int, Query(ge=1)] = 1) -> Response:
    if (kept := reports.conversation(visit.service.store, name or id, visit.deadline)) is None:
        return visit.page("waiting.html", what=f"Conversation {name or id}", refresh_s=1)
    canaries = visit.service.registry.last_known()
    turns: list[Json] = [
        report | run_state.of(report, canaries) | {"number": n} for n, report in enumerate(kept.value, 1)
    ]
    pages = _in_pages(turns)
    page = min(page, len(pages))
    return visit.page(
        "conversation.html",
        name=turns[0]["run"]["conversation_id"],
        turns=turns,
        shown=pages[page - 1],
        page=page,
        pages=len(pages),
        page_of={turn["number"]: n for n, some in reversed(list(enumerate(pages, 1))) for turn in some},
        kept=kept,
        refresh_s=1 if kept.is_old else None,
    )


def _in_pages(turns: list[Json]) -> list[list[Json]]:
    """A run that passes the end of a page goes on at the top of the next."""
    pages: list[list[Json]] = [[]]
    room = _STEPS_A_PAGE
    for turn in turns:
        start, total = 0, len(turn["steps"])
        while start < max(total, 1):
            if room == 0:
                pages.append([])
                room = _STEPS_A_PAGE
            taken = min(room, max(total, 1) - start)
            pages[-1].append(turn | {"steps": turn["steps"][start : start + taken], "ends": start + taken >= total})
            start, room = start + taken, room - taken
    return pages
