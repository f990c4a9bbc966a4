"""Pick the traces that may have just broken a blocker beyond doubt, from the names of their tool calls.

Building every run as it comes would take a core. This only chooses what goes ahead of the backlog: a violation that
it misses is found when the run is scored.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

import polars as pl

from spangate.contract.rule import Rule

# At least this many of the latest traces that matter to some blocker are remembered, and at most twice as many.
_TRACES_KEPT = 20_000


@dataclass(slots=True)
class _Seen:
    """What has come of one trace."""

    # Only those that some blocker names.
    calls: dict[str, int] = field(default_factory=dict)
    releases: tuple[str, ...] = ()
    is_finished: bool = False
    declares_steps: bool = False


@dataclass(frozen=True)
class Trigger:
    """What a trace's spans must show before a blocker's violation can be final."""

    # The calls that count, as names or globs, or with `all_but`, those that do not.
    tools: tuple[str, ...]
    least_calls: int = 1
    all_but: bool = False
    # They must be calls of one tool.
    repeats: bool = False
    needs_top_span: bool = True
    needs_declared_steps: bool = False
    # Few sound runs meet it.
    is_telling: bool = False

    def names(self, tool: str) -> bool:
        return _matches(self.tools, tool) != self.all_but

    def is_met(self, seen: _Seen) -> bool:
        if (self.needs_top_span and not seen.is_finished) or (self.needs_declared_steps and not seen.declares_steps):
            return False
        counts = [count for tool, count in seen.calls.items() if self.names(tool)]
        return max(counts, default=0) > 1 if self.repeats else sum(counts) >= self.least_calls


@lru_cache(maxsize=4096)
def _matches(patterns: tuple[str, ...], tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def trigger_of(rule: Rule) -> Trigger:
    """It follows `finality`: only one step shows a violation in an open run, and only a count of steps an absence."""
    kind = rule.kind
    at_once = kind.shown_by_one_step and not (rule.when or rule.families)
    if rule.forbid_tools:
        return Trigger(tuple(rule.forbid_tools.root), needs_top_span=not at_once, is_telling=True)
    if rule.allow_tools:
        return Trigger(tuple(rule.allow_tools.root), all_but=True, needs_top_span=not at_once, is_telling=True)
    if (rule.at_most_once or rule.no_blind_retry) and not kind.looks_back:
        return Trigger(tuple(kind.about or ["*"]), repeats=True, is_telling=rule.at_most_once is not None)
    if (limit := rule.at_most) and not kind.looks_back:
        return Trigger(tuple(limit.tool), limit.calls_allowed + 1, is_telling=not (limit.key or limit.per))
    if rule.budget and not kind.looks_back and (most := rule.budget.limits).keys() == {"tool_calls"}:
        return Trigger(("*",), int(most["tool_calls"]) + 1, is_telling=True)
    least_calls = 1 if kind.about else 0
    return Trigger(
        tuple(kind.about or ()), least_calls, needs_top_span=not at_once, needs_declared_steps=kind.rests_on_absence
    )


@dataclass(frozen=True)
class Interest:
    """One contract's blockers, and the releases of its watched canaries."""

    triggers: Sequence[Trigger]
    releases: Collection[str]


@dataclass(frozen=True)
class Picked:
    likely: Sequence[str] = ()
    possible: Sequence[str] = ()


class Screen:
    """For one thread. It remembers recent spans, since a run's calls and its top span come in different requests."""

    def __init__(self) -> None:
        self._recent: dict[str, _Seen] = {}
        self._older: dict[str, _Seen] = {}

    def pick(self, spans: pl.DataFrame, interests: Sequence[Interest]) -> list[Picked]:
        """For each interest. `spans` is a `tool_prefilter.outline` of what has just been acknowledged."""
        triggers = [trigger for each in interests for trigger in each.triggers]
        named = {tool for tool in spans["tool"].unique() if tool and any(each.names(tool) for each in triggers)}
        watched = {release for each in interests for release in each.releases}
        if len(self._recent) > _TRACES_KEPT:
            self._recent, self._older = {}, self._recent
        touched: dict[str, _Seen] = {}
        for trace, tool, release, may_be_top, declares_steps in spans.iter_rows():
            # The top span can name another release than the resource does, so every release's calls are remembered.
            if tool in named or (release in watched and (may_be_top or declares_steps)):
                seen = touched[trace] = self._recent[trace] = (
                    self._recent.get(trace) or self._older.get(trace) or _Seen()
                )
                if tool in named:
                    seen.calls[tool] = seen.calls.get(tool, 0) + 1
                if release in watched and release not in seen.releases:
                    seen.releases += (release,)
                seen.is_finished |= may_be_top
                seen.declares_steps |= declares_steps
        return [_picked(touched, each) for each in interests]


def _picked(traces: dict[str, _Seen], interest: Interest) -> Picked:
    likely: list[str] = []
    possible: list[str] = []
    for trace, seen in traces.items():
        if any(release in interest.releases for release in seen.releases):
            met = [trigger.is_telling for trigger in interest.triggers if trigger.is_met(seen)]
            if met:
                (likely if any(met) else possible).append(trace)
    return Picked(likely, possible)
