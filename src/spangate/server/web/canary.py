"""One canary, live: its decision, each signal's course, its exposure and its audit trail."""

from typing import Any

from fastapi import Response

from spangate.app import diffing
from spangate.canary import history, signals
from spangate.canary.canary import Canary
from spangate.core import clock
from spangate.server.web import against, changes, drawing, links, reports
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, versions
from spangate.server.web.page_request import Administering, Form, PageRequest, Reading, page_router

Json = dict[str, Any]
router = page_router()
_MOST_EVENTS, _LONGEST_REASON, _LONGEST_NAME, _TICK_S = 100, 1000, 100, 30
_live, _replayed = BackgroundCache[Json](most=16), BackgroundCache[Json](most=64)


@router.get("/canaries/{name}")
def canary(visit: Reading, name: str) -> Response:
    service = visit.service
    found = service.registry.get(name)
    if found.is_monitor:
        return visit.redirect(links.monitor(name))
    report, (course, problem) = service.canary_service.report(found), if_possible(lambda: _history(visit, found))
    events = [event for event in service.registry.events() if event.canary == name]
    ended = history.ended_at(found)
    scope = {
        "release": report["release"],
        "contract": report["contract"],
        "label": [f"{key}={report[key]}" for key in ("environment", "agent") if report[key]],
        "since": report["since"],
        "until": ended and clock.iso(ended),
    }
    if found.decision == "abort" and course and found.reasons[0].example_runs:
        reports.expect(service.store, found.reasons[0].example_runs[0])
    changed = changes.first_found(visit, diffing.of_canary(found)) if found.decision == "abort" else None
    thresholds = {signals.id_of(each): each for each in found.contract.canary.abort_on}
    return visit.page(
        "canary.html",
        canary=report,
        watched=found.is_watched,
        course=course,
        changed=changed,
        problem=problem,
        scope=scope,
        against=lambda reason: against.runs(reason, scope, thresholds.get(reason["id"])),
        drawing=drawing,
        exposure=found.contract.canary.exposure,
        seconds=((ended or clock.now()) - found.since).total_seconds(),
        events=events[::-1][:_MOST_EVENTS],
        abort=next((event for event in events if event.kind == "abort"), None),
        earlier_events=max(len(events) - _MOST_EVENTS, 0),
        refresh_s=1 if course is None or (changed and changed.is_awaited) else 10 if found.decision == "abort" else 2,
    )


@router.post("/canaries/{name}/abort")
def abort(visit: Administering, name: str, form: Form) -> Response:
    why = form.get("reason", "").strip()[:_LONGEST_REASON] or "Aborted by hand."
    # Anyone can type any name, so the token is recorded beside it.
    names = [form.get("name", "").strip()[:_LONGEST_NAME], visit.caller.name if visit.caller else ""]
    visit.service.canary_service.abort(name, why, ", as ".join(filter(None, names)), may_repeat=False)
    return visit.redirect(links.canary(name))


def _history(visit: PageRequest, canary: Canary) -> Cached[Json] | None:
    store = visit.service.store
    key = (store, canary.name)
    if not canary.is_watched:
        # For a while, runs keep starting to count as they age, though nothing arrives.
        policy, age_s = (
            canary.contract.canary,
            (clock.now() - (history.ended_at(canary) or canary.since)).total_seconds(),
        )
        waits = (policy.max_run_time, policy.settle, policy.outcome_deadline)
        version = (versions(store, "runs", "outcomes"), min(age_s, sum(waits) + _TICK_S) // _TICK_S)
        return _replayed.get(key, version, lambda: history.replayed(store, canary), visit.deadline)
    tracked = visit.service.pipeline.tracking(canary)
    if tracked is None or (tracker := tracked.tracker) is None or tracker.monitors:
        return None
    until = tracked.progress.until
    return _live.get(key, until, lambda: history.of(canary, tracker, until), visit.deadline)
