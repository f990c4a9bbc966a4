"""Rules that a survey suggests, each tried on the stored runs by the real evaluator."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from spangate.contract.model import Contract
from spangate.insight.drafting.effects import is_identifier
from spangate.insight.drafting.survey import Survey, Tool
from spangate.scoring import batch
from spangate.scoring.selection import Selection
from spangate.store.store import Store

# One or two runs agree on almost anything.
LEAST_SUPPORT = 3
HEADROOM = 1.25
# A tool that asks a person may itself change something, and still be what has to come first.
_ASKS = re.compile("(?i)approv|confirm|consent")


@dataclass(frozen=True)
class Proposal:
    # A rule's keys, but for its id.
    rule: dict[str, Any]
    # Proposals with one name are alternatives, the strictest first.
    name: str
    # The tool whose calls suggest it. None for a rule that is proposed whether or not the exemplars keep it.
    tool: Tool | None = None
    exemplars_broken: int = 0
    exemplars_unknown: int = 0
    others_broken: int = 0


def guarded(survey: Survey) -> list[Tool]:
    """The tools that change something, or may."""
    return [tool for tool in survey.tools if tool.effect.kind != "reads"]


def exactly(tool: str) -> str:
    """A pattern for this name alone. Unescaped, a tool called `*` would allow every tool."""
    if not set(tool) & set("*?["):
        return tool
    return re.sub(r"[*?\[]", r"[\g<0>]", tool.replace("\\", "\\\\"))


def with_headroom(amount: float) -> float:
    """Rounded up to two significant digits."""
    raised = amount * HEADROOM
    digits = 1 - math.floor(math.log10(raised))
    rounded: float = round(math.ceil(raised * 10**digits) / 10**digits, digits)
    return int(rounded) if rounded == int(rounded) else rounded


def propose(store: Store, selection: Selection, survey: Survey) -> list[Proposal]:
    kept: dict[str, Proposal] = {}
    distinct = {repr(each.rule): each for each in _candidates(survey)}
    for proposal in _tried(store, selection, survey, list(distinct.values())):
        if proposal.tool is None or proposal.exemplars_broken == proposal.exemplars_unknown == 0:
            kept.setdefault(proposal.name, proposal)
    return list(kept.values())


def _candidates(survey: Survey) -> Iterator[Proposal]:
    scope: dict[str, Any] = {"scope": "conversation"} if survey.has_conversations else {}
    for tool in (tool for tool in guarded(survey) if tool.ran_in >= LEAST_SUPPORT):
        for name, kind, keys in _on_one_tool(survey, tool):
            yield Proposal({kind: {"tool": exactly(tool.name)} | keys | scope}, name, tool)
    # Kept apart, so that a harmless tool which repeats itself cannot turn the rule on the others into a warning.
    for effect, suffix in (("changes", ""), ("unsure", "-unsure")):
        if names := [exactly(tool.name) for tool in survey.tools if tool.effect.kind == effect]:
            yield Proposal({"at_most_once": {"tool": names} | scope}, f"no-duplicate-effects{suffix}")
            yield Proposal({"safe_retry": {"tool": names}}, f"safe-retries{suffix}")
    yield Proposal({"no_loops": {}}, "no-loops")
    limits = {name: with_headroom(most) for name, most in survey.spent.items()}
    limits |= {name: math.ceil(limits[name]) for name in limits.keys() & {"tool_calls", "tokens"}}
    if limits:
        yield Proposal({"budget": limits}, "budget")


def _on_one_tool(survey: Survey, tool: Tool) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The name, the kind and the keys of each rule that its calls may have kept."""
    identifiers = [name for name in tool.arguments if len(name) < 100 and is_identifier(name)]
    targets = dict.fromkeys(identifiers)
    for earlier in survey.tools:
        repeated = survey.precedences.get((tool.name, earlier.name))
        if repeated is None or (earlier.effect.kind == "changes" and not _ASKS.search(earlier.name)):
            continue
        targets |= dict.fromkeys(repeated)
        shared = {name: name for name in identifiers if name in earlier.arguments}
        for pairs in (repeated | shared, repeated, shared, {}):
            same = list(pairs) if all(own == other for own, other in pairs.items()) else pairs
            keys = {"earlier": exactly(earlier.name)} | ({"same": same} if same else {})
            yield f"{earlier.name}-before-{tool.name}", "require_before", keys
    if survey.has_approvals:
        for target in ({"same": list(targets)} if targets else {}, {}):
            yield f"{tool.name}-approved", "require_approval", target
    for name in identifiers:
        for source in ({}, {"accept_user": True}):
            yield f"{tool.name}-{name}-grounded", "grounded", {"args": [name]} | source


def _tried(store: Store, selection: Selection, survey: Survey, proposals: list[Proposal]) -> Iterator[Proposal]:
    rules = [{"id": str(number), **proposal.rule} for number, proposal in enumerate(proposals)]
    assessment = batch.assess(store, Contract.model_validate({"contract": "draft", "rules": rules}), selection)
    runs: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for row in assessment.scored.findings.select(["rule_id", "verdict", "run_id"]).to_pylist():
        runs[int(row["rule_id"]), row["verdict"]].add(row["run_id"])
    for number, proposal in enumerate(proposals):
        broken = runs[number, "violated"]
        yield replace(
            proposal,
            exemplars_broken=len(broken & survey.exemplars),
            exemplars_unknown=len(runs[number, "unknown"] & survey.exemplars),
            others_broken=len(broken - survey.exemplars),
        )
