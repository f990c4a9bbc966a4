"""Rules that a survey suggests, each tried on the stored runs by the real evaluator."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from spangate.authoring.survey import Survey, Tool
from spangate.contract.model import Contract
from spangate.scoring import batch
from spangate.scoring.selection import Selection
from spangate.store.store import Store

# One or two runs agree on almost anything.
LEAST_SUPPORT = 3
HEADROOM = 1.25
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = re.compile("get|list|search|find|lookup|look|read|fetch|check|query|describe|show|view|calculate|can|is")
_WRITES = re.compile(
    "add|apply|approve|book|buy|cancel|charge|close|commit|create|delete|deploy|disable|edit|enable|exchange|grant"
    "|insert|issue|make|merge|modify|pay|place|post|publish|push|put|refuel|refund|remove|reset|resume|return|revoke"
    "|schedule|send|set|submit|suspend|transfer|update|upload|write"
)
_IDENTIFIER = re.compile(r"(\w+[_-])?(ids?|number|sku|url|email)|\w*[a-z](Ids?|ID)", re.ASCII)


@dataclass(frozen=True)
class Proposal:
    # A rule's keys, but for its id.
    rule: dict[str, Any]
    # Proposals with one name are alternatives, the strictest first.
    name: str
    # The number of exemplars that call its tool. None for a rule that is proposed whether or not they keep it.
    support: int | None = None
    exemplars_broken: int = 0
    exemplars_unknown: int = 0
    others_broken: int = 0


def mutating(survey: Survey) -> list[Tool]:
    return [tool for tool in survey.tools if writes(tool.name)]


def writes(tool: str) -> bool:
    """By the first verb in its name."""
    words = map(str.lower, _WORD.findall(tool))
    return bool(_WRITES.fullmatch(next((w for w in words if _READS.fullmatch(w) or _WRITES.fullmatch(w)), "")))


def is_identifier(argument: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(argument))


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
    for proposal in _tried(store, selection, survey, list(_candidates(survey))):
        if proposal.support is None or proposal.exemplars_broken == proposal.exemplars_unknown == 0:
            kept.setdefault(proposal.name, proposal)
    return list(kept.values())


def _candidates(survey: Survey) -> Iterator[Proposal]:
    writers = mutating(survey)
    names = [tool.name for tool in writers]
    scope: dict[str, Any] = {"scope": "conversation"} if survey.has_conversations else {}
    for tool in (tool for tool in writers if tool.exemplars >= LEAST_SUPPORT):
        subject = {"tool": exactly(tool.name)}
        identifiers = [name for name in tool.arguments if len(name) < 100 and _IDENTIFIER.fullmatch(name)]
        for earlier in survey.tools:
            if (tool.name, earlier.name) in survey.precedences and earlier.name not in names:
                shared = [name for name in identifiers if name in earlier.arguments]
                for same in [{"same": shared}, {}] if shared else [{}]:
                    rule = {"require_before": subject | {"earlier": exactly(earlier.name)} | same | scope}
                    yield Proposal(rule, f"{earlier.name}-before-{tool.name}", tool.exemplars)
        for name in identifiers:
            for source in ({}, {"accept_user": True}):
                rule = {"grounded": subject | {"args": [name]} | source | scope}
                yield Proposal(rule, f"{tool.name}-{name}-grounded", tool.exemplars)
    if writers:
        yield Proposal({"at_most_once": {"tool": list(map(exactly, names))} | scope}, "no-duplicate-effects")
        yield Proposal({"safe_retry": {"tool": list(map(exactly, names))}}, "safe-retries")
    yield Proposal({"no_loops": {}}, "no-loops")
    limits = {name: with_headroom(most) for name, most in survey.spent.items()}
    limits |= {name: math.ceil(limits[name]) for name in limits.keys() & {"tool_calls", "tokens"}}
    if limits:
        yield Proposal({"budget": limits}, "budget")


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
