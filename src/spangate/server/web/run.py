"""One run: its steps and where it went wrong, its raw spans, or its steps beside a passing run's."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from spangate.canary.canary import Canary
from spangate.core import duck
from spangate.server.web import reports, run_index, timeline
from spangate.server.web.formats import moment
from spangate.server.web.links import STEPS_A_PAGE
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
router = page_router()
_MOST_CANDIDATES = 200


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
    findings = _with_aborts(report, visit.service.registry.last_known())
    cited = next((each for each in findings if "canary" in each), None)
    first = report["first_divergence"]
    if cited and (first is None or first["severity"] == "warning"):
        first = cited
    values: Json
    if view == "spans":
        values = _spans_view(visit, report, span or (first["span_id"] if first else None), page)
    elif view == "compare":
        values = _comparison_view(visit, report, other)
    else:
        values = _paged(timeline.placed(report["steps"]), page or 1)
    return visit.page(
        "run.html",
        **values,
        **{name: report[name] for name in ("run", "steps", "outcomes", "scores", "verdicts", "other_executions")},
        findings=findings,
        first_divergence=first,
        kept=kept,
        view=view,
        outdated=_is_outdated(report),
        state=_state(report, findings),
        first_error=next((step["step"] for step in report["steps"] if step["status"] == "error"), None),
        refresh_s=1 if values.get("waiting") or kept.is_old else None,
    )


def _with_aborts(report: Json, canaries: list[Canary]) -> list[Json]:
    """A canary judges by its own frozen contract and stores no finding, so its abort may be the only record."""
    findings, run_id = [dict(each) for each in report["findings"]], report["run"]["run_id"]
    for canary in canaries:
        for reason in canary.reasons:
            if reason.decision != "abort" or reason.example_runs[:1] != [run_id] or not reason.span_id:
                continue
            same = [each for each in findings if (each["rule_id"], each["verdict"]) == (reason.id, "violated")]
            if not same:
                # Spans that came after the abort can have moved the step's number.
                step = next((each["step"] for each in report["steps"] if each["span_id"] == reason.span_id), None)
                finding = {"rule_id": reason.id, "verdict": "violated", "severity": "blocker", "reason": reason.reason}
                findings += (same := [finding | {"step": step, "span_id": reason.span_id}])
            same[0]["canary"] = canary.name
    return findings


def _is_outdated(report: Json) -> bool:
    changes = [report["run"]["last_received_at"], *(outcome["received_at"] for outcome in report["outcomes"])]
    return any(moment(score["scored_at"]) < moment(at) for score in report["scores"] for at in changes if at)


def _state(report: Json, findings: list[Json]) -> str:
    """The worst that any contract says, in the words of the lists."""
    scores = [] if _is_outdated(report) else report["scores"]
    signs = {
        "false success": any(score["false_success"] for score in scores),
        "failed": any(score["verified"] is False for score in scores),
        "broke a rule": any(each["verdict"] == "violated" and each["severity"] != "warning" for each in findings),
        "not eligible": scores and not findings and not any(score["eligible"] for score in scores),
        "passed": scores and all(score["passed"] for score in scores),
        "not scored": not report["scores"],
    }
    return next((state for state, holds in signs.items() if holds), "unknown")


def _paged(items: list[Json], page: int) -> Json:
    pages = max(-(-len(items) // STEPS_A_PAGE), 1)
    page = min(page, pages)
    return {"items": items[(page - 1) * STEPS_A_PAGE : page * STEPS_A_PAGE], "page": page, "pages": pages}


def _spans_view(visit: PageRequest, report: Json, wanted: str | None, page: int | None) -> Json:
    kept = reports.spans(visit.service.store, report["run"], visit.deadline)
    spans = kept.value if kept else []
    place = next((place for place, each in enumerate(spans) if each["span_id"] == wanted), 0)
    return _paged(spans, page or place // STEPS_A_PAGE + 1) | {"waiting": not kept, "wanted": wanted}


def _comparison_view(visit: PageRequest, report: Json, other: str | None) -> Json:
    if not other:
        listed, other = run_index.reading(visit, lambda index: _passing_run(index, report)) or (None, None)
        if not other:
            return {"waiting": not listed, "other": None}
    if (kept := reports.get(visit.service.store, other, visit.deadline)) is None:
        return {"waiting": True, "other": None}
    theirs: Json = kept.value | {"state": _state(kept.value, kept.value["findings"])}
    return {"waiting": False, "other": theirs} | timeline.aligned(report["steps"], theirs["steps"])


def _passing_run(listed: RunIndex, report: Json) -> str | None:
    """The latest of the same task that passed a contract which scored this run, from its own release if possible."""
    own, contracts = report["run"], [duck.literal(score["contract"]) for score in report["scores"]]
    if own["task_id"] is None:
        return None
    passing = listed.sample().where(f"task_id = {duck.literal(own['task_id'])}").where("passed")
    passing = passing.where(f"contract IN ({', '.join(contracts)})" if contracts else None)
    found = [each for each in listed.newest(passing, 0, _MOST_CANDIDATES) if each["run_id"] != own["run_id"]]
    return min(found, key=lambda each: each["release"] != own["release"])["run_id"] if found else None
