"""One release: its gates, as recorded or as they would decide now, and its figures from the stored scores."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from fastapi import Response

from spangate.app import diffing, operations
from spangate.app.operations import GateRequest
from spangate.contract.model import Contract
from spangate.core import clock, duck
from spangate.errors import MalformedError, NotFoundError
from spangate.gate import release as release_gate
from spangate.scoring import batch
from spangate.scoring.overview import overview
from spangate.scoring.results import Results
from spangate.scoring.sample import NO_VALUE
from spangate.scoring.selection import Selection
from spangate.server.web import agent_rows, changes, gates, recorded, run_index
from spangate.server.web.background_cache import BackgroundCache, Cached, if_possible, stop_if_exiting, versions
from spangate.server.web.page_request import PageRequest, Reading, page_router
from spangate.server.web.recorded import Decision
from spangate.server.web.run_index import RunIndex

Json = dict[str, Any]
router = page_router()
_MOST_DECISIONS = 20
_overviews, _previews = BackgroundCache[Cached[Json]](most=32), BackgroundCache[Json](most=32)


@router.get("/releases/{name:path}")
def release(
    visit: Reading,
    name: str,
    id: str = "",
    agent: str | None = None,
    contract: str | None = None,
    view: Literal["recorded", "now"] = "recorded",
    baseline: str = "",
    at: str | None = None,
) -> Response:
    name, store = name or id, visit.service.store
    if "\0" in name + baseline:
        raise MalformedError("the name of a release or a baseline cannot hold a NUL character")
    listed = run_index.get(visit)
    of_all_agents = listed.value.of_release(name) if listed else []
    sharing = _agents(of_all_agents, contract) or _agents(of_all_agents)
    if not agent and len(sharing) > 1:
        rows = agent_rows.releases(visit, listed, agent_rows.decisions(visit))
        own = [row for each in sharing for row in rows[each] if row["release"] == name]
        return visit.page("release_agents.html", name=name, rows=own)
    agent = agent or next(iter(sharing), None)
    parts = [part for part in of_all_agents if part["agent"] == agent]
    decisions = [
        each
        for each in recorded.of_release(store, name, _MOST_DECISIONS, agent)
        if each.agent or not agent or agent in (_agents(of_all_agents, each.contract) or [agent])
    ]
    canaries = [
        each
        for each in visit.service.registry.last_known()
        if each.only_release == name and not each.is_monitor
        if not agent or agent in (agent_rows.agents_of(each, listed) or [agent])
    ]
    if listed and listed.current and not (parts or decisions or canaries):
        raise NotFoundError(f"no run, decision or canary names the release {name!r}" + f" of {agent!r}" * bool(agent))
    served = visit.service.contracts.current
    # The definition of each contract that is at hand: the served one, else the latest that judged this release.
    defined = {each.contract.name: each.contract for each in canaries} | served
    scored = (part["contract"] for part in sorted(parts, key=lambda part: -part["runs"]) if part["contract"])
    names = list(dict.fromkeys([*(each.contract for each in decisions), *scored]))
    contract = contract or next(iter(names or (defined if listed else ())), None)
    if listed and listed.current and contract is not None and contract not in (*names, *defined):
        raise NotFoundError(f"no contract {contract!r} is served or has scored this release")
    decisions = [each for each in decisions if each.contract == contract]
    known = decisions[0].request.contract if decisions and contract not in served else defined.get(contract or "")
    can_preview = known is not None and name != NO_VALUE

    gate: Json = {"view": None, "gate": None, "doubt": None, "preview": None, "problem": None, "changed": None}
    if decisions and view == "recorded":
        gate |= _recorded(visit, decisions, at, listed)
    elif known and can_preview:
        compared = [*of_all_agents, *(listed.value.of_release(baseline) if listed else ())]
        is_shared = len(_agents(compared)) > 1 and agent != NO_VALUE
        request = _request(known, name, baseline or None, decisions, agent if is_shared else None)
        preview, problem = if_possible(lambda: _preview(visit, request))
        gate |= {"view": "now", "gate": preview and preview.value, "preview": preview, "problem": problem}
        gate["changed"] = _changed(visit, request, gate["gate"], None)
    part = next((part for part in parts if part["contract"] == contract), None) or _unscored(parts)
    figures = _overview(visit, listed, part) if listed and part else None
    awaited: list[Cached[Any] | None] = [figures if part else listed, *[gate["preview"]] * (gate["view"] == "now")]
    is_awaited = any(each is None or each.is_old for each in awaited)
    is_awaited |= gate["changed"] is not None and gate["changed"].is_awaited
    return visit.page(
        "release.html",
        **gate,
        name=name,
        agent=agent,
        sharing=_agents(of_all_agents, contract),
        contract=contract,
        contracts=names,
        canaries=canaries,
        decisions=decisions,
        can_preview=can_preview,
        baseline=baseline,
        listed=listed,
        part=part,
        unscored=_unscored(parts),
        figures=figures,
        severities=_severities(known, listed, part),
        requires_outcome=_may_require_outcome(known, part),
        refresh_s=10 if gate["problem"] else 1 if is_awaited else None,
    )


def _agents(parts: list[Json], contract: str | None = None) -> list[str]:
    """With a contract, only those whose runs it has scored."""
    return sorted({part["agent"] for part in parts if contract in (None, part["contract"])})


def _recorded(visit: PageRequest, decisions: list[Decision], at: str | None, listed: Cached[RunIndex] | None) -> Json:
    chosen = next((each for each in decisions if at in (None, clock.iso(each.time))), None)
    if chosen is None:
        raise NotFoundError(f"none of this release's last {_MOST_DECISIONS} decisions was made at {at}")
    doubt = chosen.doubt(visit.service.store, listed, visit.service.contracts.current)
    drawn = gates.drawn(chosen.request, json.loads(chosen.report or ""), chosen.time)
    return {
        "view": "recorded",
        "gate": drawn,
        "changed": _changed(visit, chosen.request, drawn, chosen.time),
        "doubt": doubt if chosen is decisions[0] else "a later decision has replaced it",
    }


def _changed(visit: PageRequest, request: GateRequest, gate: Json | None, at: datetime | None) -> changes.Found | None:
    has_failed = gate is not None and gate["decision"] == "fail"
    return changes.first_found(visit, [diffing.of_gate(request, at)]) if has_failed else None


def _unscored(parts: list[Json]) -> Json | None:
    return next((part for part in parts if part["contract"] is None), None)


def _may_require_outcome(known: Contract | None, part: Json | None) -> bool:
    """Stored scores do not say, so it is false only if the contract that scored the runs is at hand."""
    return not (known and part and part["hashes"] == [known.hash] and not known.outcome.required_anywhere)


def _severities(known: Contract | None, listed: Cached[RunIndex] | None, part: Json | None) -> dict[str, str]:
    """A rule without findings is shown to be kept only if the runs were scored by the contract that has it."""
    if not (listed and part):
        return {}
    if known and part["hashes"] == [known.hash]:
        return {rule.id: rule.severity for rule in known.rules}
    return listed.value.rules.get(part["contract"], {})


def _overview(visit: PageRequest, listed: Cached[RunIndex], part: Json) -> Cached[Json] | None:
    agent, release, contract = part["agent"], part["release"], part["contract"]

    def work() -> Cached[Json]:
        scored = "contract IS NULL" if contract is None else f"contract = {duck.literal(contract)}"
        sample = release_gate.runs_of(listed.value.sample(), release).where(scored)
        return Cached(overview(sample.where(f"owner = {duck.literal(agent)}")), listed.as_of)

    try:
        kept = _overviews.get((visit.service.store, agent, release, contract), listed.as_of, work, visit.deadline)
    except FileNotFoundError:
        # As in `run_index.reading`. The decision is shown meanwhile.
        if listed.current:
            raise
        return None
    return replace(kept.value, current=kept.current and listed.current) if kept else None


def _request(
    contract: Contract, release: str, baseline: str | None, decisions: list[Decision], agent: str | None
) -> GateRequest:
    if baseline == release:
        raise MalformedError("a release cannot be its own baseline")
    request = GateRequest(contract=contract, release=release, baseline=baseline, selection=Selection(agent=agent))
    return request.model_copy(update={"margin": decisions[0].request.margin}) if decisions else request


def _preview(visit: PageRequest, request: GateRequest) -> Cached[Json] | None:
    """What `gate` would say. It is not recorded, and nothing relies on it."""
    store, contract = visit.service.store, request.contract

    def work() -> Json:
        report = operations.gate(store, request, keep=False, engine=_Interruptible())
        return gates.drawn(request, report, clock.now())

    key = (store, contract.hash, request.selection.agent, request.release, request.baseline, request.margin)
    return _previews.get(key, versions(store, "runs", "outcomes", "verdicts", "labels"), work, visit.deadline)


class _Interruptible(batch.Engine):
    def evaluate(self, results: Results, work: Iterable[batch.Work]) -> Iterator[bytes]:
        for each in work:
            stop_if_exiting()
            yield from each.do(results)
