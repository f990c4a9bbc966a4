"""What goes wrong in the runs, as `discover` finds it, and the runs behind each of its figures."""

from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import BaseModel, Field, model_validator

from spangate.core import clock
from spangate.core.messages import validated
from spangate.core.yamltext import flow
from spangate.errors import MalformedError, NotFoundError, SpangateError
from spangate.insight.discovery import reading
from spangate.insight.discovery.patterns import Patterns
from spangate.scoring.selection import Selection, moment
from spangate.server.web.background_cache import BackgroundCache, Cached, stop_if_exiting, versions
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.runs import PAGE_SIZE

router = page_router()
# Few enough to examine while a page loads.
LATEST = 10_000
_MOST_PATTERNS = 50
# Work on all the runs has its own queue, so that it keeps no other visitor waiting.
_caches = {False: BackgroundCache[Patterns](most=8), True: BackgroundCache[Patterns](most=1)}


class Scope(BaseModel):
    agent: str | None = None
    release: str | None = None
    since: str | None = None
    until: str | None = None
    # Every selected run, and not only the latest.
    all: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value != ""}

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Scope.model_fields), exclude_defaults=True)

    def selection(self) -> Selection:
        try:
            times = {"since": moment(self.since), "until": moment(self.until)}
        except SpangateError as error:
            raise MalformedError(str(error)) from None
        releases = [] if self.release is None else [self.release]
        return validated(Selection, times | {"agent": self.agent, "releases": releases}, "the filters")


class Listing(Scope):
    # As `Patterns.listed` takes it.
    figure: str
    page: Annotated[int, Field(ge=1, le=10**9)] = 1


@router.get("/patterns")
def patterns(visit: Reading, scope: Annotated[Scope, Query()]) -> Response:
    kept = _get(visit, scope)
    return visit.page("patterns.html", kept=kept, scope=scope, flow=flow, refresh_s=_refresh_s(kept))


@router.get("/patterns/runs")
def runs(visit: Reading, scope: Annotated[Listing, Query()]) -> Response:
    if (kept := _get(visit, scope)) is None:
        return visit.page("pattern_runs.html", kept=None, scope=scope, pattern=None, refresh_s=1)
    if (found := kept.value.listed(scope.figure)) is None:
        raise NotFoundError("this pattern is no longer among those found; open the patterns again")
    own = scope.figure.partition(".")[0]
    return visit.page(
        "pattern_runs.html",
        kept=kept,
        scope=scope,
        pattern=next((each for each in kept.value.report["patterns"] if each["id"] == own), None),
        total=len(found),
        rows=found.slice(min((scope.page - 1) * PAGE_SIZE, len(found)), PAGE_SIZE).to_dicts(),
        pages=-(-len(found) // PAGE_SIZE),
        refresh_s=_refresh_s(kept),
    )


def _get(visit: PageRequest, scope: Scope) -> Cached[Patterns] | None:
    store, selection = visit.service.store, scope.selection()

    def work() -> Patterns:
        seen = reading.examine(store, selection, None if scope.all else LATEST, stop_if_exiting)
        return Patterns(seen, _MOST_PATTERNS)

    # An age such as 2h takes in other runs as time passes.
    has_age = any(time and time[-1].islower() for time in (scope.since, scope.until))
    version = versions(store, "runs", "outcomes"), has_age and clock.now_us() // 300_000_000
    return _caches[scope.all].get((store, *scope.given().items()), version, work, visit.deadline)


def _refresh_s(kept: Cached[Patterns] | None) -> int | None:
    return 1 if kept is None or kept.is_old else None
