"""One run: its steps and where it went wrong, its raw spans, or its steps beside a passing run's."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from spangate.core import duck
from spangate.errors import NotFoundError
from spangate.server.web import comparison, reports, run_index, run_state, timeline
from spangate.server.web.background_cache import if_possible
from spangate.server.web.links import STEPS_A_PAGE
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
router = page_router()
_MOST_CANDIDATES, _MOST_OFFERED = 200, 12


@router.get("/runs/{name:path}")
def run(
    visit: Reading,
    name: str,
    id: str = "",
    view: Literal["steps", "spans", "compare"] = "steps",
    other: str | None = None,
    span: str | None = None,
    page: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    if (kept := reports.get(visit.service.store, name or id, visit.deadline)) is None:
        return visit.page("waiting.html", what=f"Run {name or id}", refresh_s=1)
    report = kept.value
    said = run_state.of(report, visit.service.registry.last_known())
    first = said["first_divergence"]
    values: Json
    if view == "spans":
        values = _spans_view(visit, report, span or (first["span_id"] if first else None), page)
    elif view == "compare":
        values = _comparison_view(visit, report, other)
    else:
        values = _steps_view(visit, report, page or 1)
    return visit.page(
        "run.html",
        404 if values.get("problem") else 200,
        **values,
        **{name: report[name] for name in ("run", "steps", "outcomes", "scores", "verdicts", "other_executions")},
        **said,
        kept=kept,
        view=view,
        first_error=next((step["step"] for step in report["steps"] if step["status"] == "error"), None),
        refresh_s=1 if values.get("waiting") or kept.is_old else None,
    )


def _paged(items: list[Json], page: int) -> Json:
    pages = max(-(-len(items) // STEPS_A_PAGE), 1)
    page = min(page, pages)
    return {"items": items[(page - 1) * STEPS_A_PAGE : page * STEPS_A_PAGE], "page": page, "pages": pages}


def _steps_view(visit: PageRequest, report: Json, page: int) -> Json:
    kept, problem = if_possible(lambda: reports.prompts(visit.service.store, report, visit.deadline))
    is_awaited = not problem and not (kept and kept.current)
    prompts = {"prompts": kept.value if kept else {}, "prompts_problem": problem, "waiting": is_awaited}
    return _paged(timeline.placed(report["steps"]), page) | prompts


def _spans_view(visit: PageRequest, report: Json, wanted: str | None, page: int | None) -> Json:
    kept = reports.spans(visit.service.store, report["run"], visit.deadline)
    spans = timeline.placed(timeline.as_tree(kept.value)) if kept else []
    place = next((place for place, each in enumerate(spans) if each["span_id"] == wanted), 0)
    return _paged(spans, page or place // STEPS_A_PAGE + 1) | {"waiting": not kept, "wanted": wanted}


def _comparison_view(visit: PageRequest, report: Json, other: str | None) -> Json:
    has_task = report["run"]["task_id"] is not None
    listed, peers = (run_index.reading(visit, lambda index: _peers(index, report)) if has_task else None) or (None, [])
    other = other or next((each["run_id"] for each in peers if each["state"] == "passed"), None)
    # A list that the store has overtaken may lack the run that has just passed.
    is_awaited = has_task and (listed is None or not (other or listed.current))
    values = {"listed": listed, "peers": peers, "waiting": is_awaited, "other": None, "wanted": other, "problem": None}
    if not other:
        return values
    try:
        kept = reports.get(visit.service.store, other, visit.deadline)
    except NotFoundError as error:
        return values | {"problem": str(error)}
    if kept is None:
        return values | {"waiting": True}
    theirs = kept.value | run_state.of(kept.value, visit.service.registry.last_known())
    return values | {"other": theirs} | comparison.aligned(report["steps"], theirs["steps"])


def _peers(index: RunIndex, report: Json) -> list[Json]:
    """Some other runs of the same agent and task. Those that passed come first, and of those its own release's."""
    own, contracts = report["run"], [duck.literal(score["contract"]) for score in report["scores"]]
    alike = index.sample().where(f"task_id = {duck.literal(own['task_id'])}")
    run_ids = alike.select(run_id="run_id")["run_id"]
    for (owner,) in alike.keep(run_ids == own["run_id"]).select(owner="owner").head(1).rows():
        alike = alike.where(f"owner = {duck.literal(owner)}")
    alike = alike.where(f"coalesce(contract IN ({', '.join(contracts)}), true)" if contracts else None)
    found: dict[str, Json] = {}
    for rows in (alike.where("passed"), alike.where("passed IS NOT true")):
        others = [each for each in index.newest(rows, 0, _MOST_CANDIDATES) if each["run_id"] != own["run_id"]]
        for each in sorted(others, key=lambda each: each["release"] != own["release"])[: _MOST_OFFERED // 2]:
            found.setdefault(each["run_id"], each)
    return list(found.values())
