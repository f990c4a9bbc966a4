"""What changed between two releases, and the runs behind each figure. Pages compare a sample of the latest runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BaseModel, Field, model_validator

from spangate.app import diffing
from spangate.app.diffing import DiffRequest
from spangate.core import clock
from spangate.core.messages import validated
from spangate.errors import NotFoundError
from spangate.insight.changes.diff import Diff
from spangate.scoring.sample import NO_VALUE
from spangate.scoring.selection import Selection, moment
from spangate.server.web import links, run_index
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, versions
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.runs import PAGE_SIZE

router = page_router()
_TIMES = ("since", "until", "arrived_since")
_diffs = BackgroundCache[Diff | NotFoundError](most=16)


class Scope(BaseModel):
    """Which runs are compared."""

    release: str | None = None
    baseline: str | None = None
    agent: str | None = None
    environment: str | None = None
    since: str | None = None
    until: str | None = None
    arrived_since: str | None = None
    where: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too. Runs without an agent are compared apart from the others anyway."""
        return {name: value for name, value in given.items() if value != "" and (name, value) != ("agent", NO_VALUE)}

    @classmethod
    def of(cls, request: DiffRequest) -> "Scope":
        filters = request.selection.model_dump(mode="json", include=set(cls.model_fields))
        return cls(release=request.release, baseline=request.baseline, **filters)

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Scope.model_fields), exclude_none=True)

    def request(self) -> DiffRequest:
        filters = self.given()
        names = {side: filters.pop(side, None) for side in ("release", "baseline")}
        filters |= {name: moment(filters.get(name)) for name in _TIMES}
        given = names | {"selection": validated(Selection, filters, "the filters"), "most_runs": diffing.QUICK_RUNS}
        return validated(DiffRequest, given, "the address")


class Listing(Scope):
    change: str | None = None
    side: Literal["baseline", "release"] = "release"
    # All the runs that a share is of, and not only those that it counts.
    every: bool = False
    page: Annotated[int, Field(ge=1, le=10**9)] = 1


@dataclass(frozen=True)
class Found:
    """A comparison as far as it has got. With no result and no problem, it is still being made."""

    scope: Scope
    kept: Cached[Diff] | None
    problem: str | None = None
    # The problem is that there are no runs to compare.
    is_empty: bool = False

    @property
    def is_awaited(self) -> bool:
        return self.problem is None and (self.kept is None or self.kept.is_old)

    def address(self, path: str = "/changes", **more: object) -> str:
        return links.to(path, **self.scope.given(), **more)


def find(visit: PageRequest, scope: Scope) -> Found:
    store, request = visit.service.store, scope.request()

    def work() -> Diff | NotFoundError:
        try:
            return diffing.compared(store, request)
        except NotFoundError as error:
            return error.with_traceback(None)

    key = (store, *scope.given().items())
    kept, problem = if_possible(lambda: _diffs.get(key, versions(store, "runs"), work, visit.deadline))
    if kept is None:
        return Found(scope, None, problem)
    if isinstance(kept.value, NotFoundError):
        return Found(scope, None, str(kept.value), is_empty=True)
    return Found(scope, Cached(kept.value, kept.as_of, kept.current))


def first_found(visit: PageRequest, requests: Sequence[DiffRequest]) -> Found:
    """By the first request that has runs to compare."""
    found = find(visit, Scope.of(requests[0]))
    return first_found(visit, requests[1:]) if found.is_empty and requests[1:] else found


@router.get("/changes")
def changes(visit: Reading, scope: Annotated[Scope, Query()]) -> Response:
    """The index of all runs gives the choice of releases. A comparison does not wait for it to be made."""
    found = find(visit, scope) if scope.release else None
    listed = None if found else run_index.get(visit)
    return visit.page(
        "changes.html",
        scope=scope,
        found=found,
        listed=listed,
        refresh_s=1 if (found.is_awaited if found else listed is None) else None,
    )


@router.get("/changes/runs")
def runs_behind(visit: Reading, listing: Annotated[Listing, Query()]) -> Response:
    found, change, total, rows = find(visit, listing), None, 0, []
    if found.kept:
        diff = found.kept.value
        runs = diff.runs(listing.change, listing.side, listing.every)
        described = (each for whole in diff.report["changes"] for each in (whole, *whole["folded"]))
        change = next((each for each in described if each["id"] == listing.change), None)
        total, rows = len(runs), runs.slice((listing.page - 1) * PAGE_SIZE, PAGE_SIZE).to_dicts()
    return visit.page(
        "changed_runs.html",
        found=found,
        listing=listing,
        change=change,
        total=total,
        rows=[row | {"started": row["started"] and clock.moment(row["started"])} for row in rows],
        pages=-(-total // PAGE_SIZE),
        refresh_s=1 if found.is_awaited else None,
    )
