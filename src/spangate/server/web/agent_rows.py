"""Each agent's releases, gate decisions and canaries, for the pages that list them."""

from typing import Any

from spangate.canary.canary import Canary
from spangate.server.web import recorded
from spangate.server.web.background_cache import BackgroundCache, Cached, versions
from spangate.server.web.page_request import PageRequest
from spangate.server.web.recorded import Decision
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
_MOST_DECISIONS = 500
_decisions = BackgroundCache[list[Decision]](most=1)


def decisions(visit: PageRequest) -> Cached[list[Decision]] | None:
    store = visit.service.store
    return _decisions.get(
        store, versions(store, "decisions"), lambda: recorded.latest(store, _MOST_DECISIONS), visit.deadline
    )


def releases(
    visit: PageRequest, listed: Cached[RunIndex] | None, decided: Cached[list[Decision]] | None
) -> dict[str | None, list[Json]]:
    """By agent, a row for each release and contract, the latest first. None has the decisions of no known agent."""
    rows: dict[tuple[str, str | None], dict[str | None, Json]] = {}
    for part in listed.value.releases if listed else ():
        row = {"figures": part, "decision": None, "time": part["started_at"]}
        rows.setdefault((part["release"], part["contract"]), {})[part["agent"]] = row
    for decision in decided.value if decided else ():
        sharing = rows.setdefault((decision.release, decision.contract), {})
        covered = [decision.agent] if decision.agent or not sharing else list(sharing)
        for agent in covered:
            row = sharing.setdefault(agent, {"figures": None, "decision": None, "time": decision.time})
            if row["decision"] is None:
                row |= {"decision": decision, "is_pooled": len(covered) > 1, "time": max(row["time"], decision.time)}
                doubt = decision.doubt(visit.service.store, listed, visit.service.contracts.current)
                row["doubt"] = doubt if decided and decided.current else "later decisions are being read"
    named: list[Json] = [
        {"agent": agent, "release": release, "contract": contract} | row
        for (release, contract), sharing in rows.items()
        for agent, row in sharing.items()
    ]
    found: dict[str | None, list[Json]] = {}
    for row in sorted(named, key=lambda row: row["time"], reverse=True):
        found.setdefault(row["agent"], []).append(row)
    return found


def agents_of(canary: Canary, listed: Cached[RunIndex] | None) -> list[str]:
    """The one that it names; else those whose runs of its release its contract has scored; else of any release."""
    if canary.declaration.agent:
        return [canary.declaration.agent]
    parts = listed.value.releases if listed else []
    scored = [part for part in parts if part["contract"] == canary.contract.name]
    of_release = [part for part in scored if part["release"] == canary.only_release]
    return sorted({part["agent"] for part in of_release or scored})


def canaries(visit: PageRequest, listed: Cached[RunIndex] | None, agent: str) -> list[Canary]:
    """With its monitors, the oldest first."""
    return [each for each in visit.service.registry.last_known() if agent in agents_of(each, listed)]
