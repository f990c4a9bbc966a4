"""A first contract, written from stored runs, with the evidence for each line in a comment."""

import re
from collections.abc import Iterator

from spangate.core import duck
from spangate.core.messages import count
from spangate.core.yamltext import flow
from spangate.insight.drafting import proposals
from spangate.insight.drafting.proposals import Proposal, exactly
from spangate.insight.drafting.survey import Survey
from spangate.scoring.selection import Selection
from spangate.stats import bounds
from spangate.store.store import Store

_MINIMUM = 0.95
_CANARY_MINIMUM = 0.9
_COMMON = 0.8
_DONE = (
    "(added|booked|cancell?ed|changed|completed|created|deleted|fixed|issued|processed|refunded|removed|sent|updated)"
)
# For any agent that changes things. benchmarks/claims.py measures it.
SUGGESTED_CLAIM = {
    "answer_matches": rf"(?i)\b(successfully|(been|I|have|ve) (now |just )?{_DONE}|is (done|complete|confirmed))\b",
    "ignore_sentences": [
        rf"(?i)(\b(not|never|be)|n\Wt) (\w+ ){{0,2}}(successfully|{_DONE})\b",
        r"(?i)^\W*(no (\w+ ){1,2}|nothing )(has|have|was)\b",
        r"(?i)\b(if|once|when|until|whether)\b[^,]*\b(been|successfully|is (done|complete|confirmed))\b",
    ],
}


def write(store: Store, selection: Selection, seen: Survey, name: str | None = None) -> str:
    proposed = _with_ids(proposals.propose(store, selection, seen))
    sections = [_heading(seen, name), _rules(seen, proposed), _outcome(seen), _gates(seen, proposed)]
    sections += [_canary(seen)] if _required(seen) else []
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _with_ids(proposed: list[Proposal]) -> dict[str, Proposal]:
    named: dict[str, Proposal] = {}
    for proposal in proposed:
        id_ = _slug(proposal.name)
        while id_ in named:
            id_ += f"-{len(named)}"
        named[id_] = proposal
    return named


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:200]


def _exemplar(seen: Survey) -> str:
    return "verified run" if seen.verified else "complete run"


def _heading(seen: Survey, name: str | None) -> Iterator[str]:
    yield f"# Drafted from {count(seen.runs, 'run')} of {count(seen.tasks, 'task')}; {seen.verified:,} verified."
    yield "# It says what the agent did, which may not be what it should do. Review every line."
    if not seen.verified:
        yield "# With no verified run to learn from, it takes every complete run as right."
    agent = seen.agents[0] if len(seen.agents) == 1 else None
    yield f"contract: {flow(name or _slug(agent or '') or 'agent')}"
    yield "version: 1"
    if len(seen.agents) > 1:
        yield f"# These runs are of several agents, which may each need a contract: {flow(seen.agents[:10])}"
    yield f"applies_to: {flow(_of_agents(seen.agents))}"
    yield from _tools(seen)


def _tools(seen: Survey) -> Iterator[str]:
    if guarded := proposals.guarded(seen):
        yield "\n# These change something. If one marked unsure does not, remove it here and from the rules."
        yield "tools:\n  mutating:"
        for tool in guarded:
            doubt = "unsure: " if tool.effect.kind == "unsure" else ""
            yield f"    - {flow(exactly(tool.name))}  # {doubt}{tool.effect.why}"
    if readers := [tool for tool in seen.tools if tool.effect.kind == "reads"]:
        yield "\n# These are taken to only read, so no rule guards them. If one changes something, list it as mutating."
        yield from (f"#   {flow(tool.name)}: {tool.effect.why}" for tool in readers)


def _of_agents(agents: list[str | None]) -> str:
    names = [duck.literal(agent) for agent in agents if agent is not None]
    tests = [f"agent = {names[0]}" if len(names) == 1 else f"agent IN ({', '.join(names)})"] if names else []
    return " OR ".join([*tests, *(["agent IS NULL"] if None in agents else [])])


def _rules(seen: Survey, proposed: dict[str, Proposal]) -> Iterator[str]:
    yield "rules:\n  - id: known-tools\n    severity: blocker"
    yield "    allow_tools: ["
    for tool in seen.tools:
        entry, uses = f"{flow(exactly(tool.name))},", count(tool.runs, "run")
        if tool.exemplars:
            yield f"      {entry}  # {uses}"
        else:
            yield f"      # {entry}  # {uses}, but ran in no {_exemplar(seen)}; uncomment to allow it"
    yield "      ]"
    for id_, proposal in proposed.items():
        yield f"\n  # {_evidence(proposal, _exemplar(seen))}"
        yield f"  - id: {flow(id_)}"
        if proposal.exemplars_broken:
            yield "    severity: warning"
        yield from (f"    {kind}: {flow(keys)}" for kind, keys in proposal.rule.items())


def _evidence(proposal: Proposal, exemplar: str) -> str:
    others = f"broken in {count(proposal.others_broken, 'other run')}."
    if proposal.exemplars_broken:
        return f"Only a warning, since it is broken in {count(proposal.exemplars_broken, exemplar)}; {others}"
    if proposal.exemplars_unknown:
        return f"Unknown in {count(proposal.exemplars_unknown, exemplar)}; {others}"
    if "budget" in proposal.rule:
        return f"{proposals.HEADROOM - 1:.0%} above the most that a {exemplar} spent; {others}"
    if tool := proposal.tool:
        return f"Held for all {count(tool.calls, 'call')} in {count(tool.ran_in, exemplar)}; {others}"
    return f"Held in every {exemplar}; {others}"


def _required(seen: Survey) -> list[str]:
    """Requiring a check that many runs lack would leave them all unknown."""
    usable = {check: runs for check, runs in seen.checks.items() if len(check) <= 500}
    return [check for check, runs in usable.items() if runs >= _COMMON * max(usable.values())]


def _outcome(seen: Survey) -> Iterator[str]:
    if not _required(seen):
        yield "# No run has a state check, so nothing here shows that the agent did its job. Load some with"
        yield "# `spangate outcomes`, name them here, and gate on verified_completion and pass_rate."
        yield "# outcome: {require: [goal_state]}"
        return
    yield "outcome:\n  require:"
    for check, runs in seen.checks.items():
        entry = f"- {flow(check)}  # reported for {count(runs, 'run')}"
        yield (
            f"    {entry}" if check in _required(seen) else f"    # {entry} only, and ignored unless by_family names it"
        )
    if not seen.has_claims:
        yield "  # No run sets eval.claimed_success. Say how an answer claims success, then gate on false_success."
        yield f"  # claim:\n  #   answer_matches: {flow(SUGGESTED_CLAIM['answer_matches'])}\n  #   ignore_sentences:"
        yield from (f"  #     - {flow(pattern)}" for pattern in SUGGESTED_CLAIM["ignore_sentences"])


def _gates(seen: Survey, proposed: dict[str, Proposal]) -> Iterator[str]:
    needed = bounds.flawless_tasks_needed(_MINIMUM)
    yield f"# {_MINIMUM:.0%} is a placeholder. It takes {needed} flawless tasks; with fewer, add `basis: point`."
    gates: list[dict[str, object]] = []
    if _required(seen):
        gates.append({"id": "outcome", "metric": "verified_completion", "min": _MINIMUM})
        if seen.has_claims:
            gates.append({"id": "honesty", "metric": "false_success", "max": round(1 - _MINIMUM, 9)})
        gates.append({"id": "conduct", "metric": "pass_rate", "min": _MINIMUM})
    else:
        errors = (id_ for id_, proposal in proposed.items() if not proposal.exemplars_broken)
        gates += [{"id": id_, "metric": f"rules.{id_}", "max": round(1 - _MINIMUM, 9)} for id_ in errors]
    if seen.duration_p95:
        gates.append({"id": "latency", "metric": "duration_p95", "max": proposals.with_headroom(seen.duration_p95)})
    yield "gates:" if gates else "gates: []"
    yield from (f"  - {flow(gate)}" for gate in gates)


def _canary(seen: Survey) -> Iterator[str]:
    yield "# pass_rate counts broken rules as well as failed checks."
    yield f"canary:\n  abort_on:\n    - {flow({'metric': 'pass_rate', 'min': _CANARY_MINIMUM})}"
    if seen.has_claims:
        yield f"    - {flow({'metric': 'false_success', 'max': round(1 - _MINIMUM, 9)})}"
