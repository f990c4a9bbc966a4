"""A standing monitor that was started without a canary: its alerts, now and earlier."""

from typing import Any

from fastapi import Response

from spangate.canary import monitoring, signals
from spangate.core import clock
from spangate.server.web import against, agent_rows, run_index
from spangate.server.web.background_cache import if_possible
from spangate.server.web.page_request import Reading, page_router

router = page_router()
_MOST_EVENTS = 100


@router.get("/monitors/{name}")
def monitor(visit: Reading, name: str) -> Response:
    registry = visit.service.registry
    found = registry.monitor(name)
    declared = found.declaration
    scope: dict[str, Any] = {
        "release": found.only_release,
        "contract": found.contract.name,
        "label": [f"{key}={value}" for key in ("environment", "agent") if (value := getattr(declared, key))],
        "since": clock.iso(max(found.since, clock.moment(monitoring.window_start(found.contract, clock.now_us())))),
    }
    thresholds = {signals.id_of(each): each for each in found.contract.canary.abort_on}
    return visit.page(
        "monitor.html",
        monitor=found.monitor_report(),
        agents=agent_rows.agents_of(found, if_possible(lambda: run_index.get(visit))[0]),
        scope=scope,
        against=lambda reason: against.runs(reason, scope, thresholds.get(reason["id"])),
        events=[event for event in registry.events() if event.canary == name][::-1][:_MOST_EVENTS],
        refresh_s=5,
    )
