"""The first page: canaries, releases and the health of ingest."""

from fastapi import Response

from spangate.web.visits import Reading, page_router

router = page_router()


@router.get("/")
def home(visit: Reading) -> Response:
    return visit.page("home.html", canaries=visit.service.desk.listing())
