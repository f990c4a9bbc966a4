"""Pick the traces that may have just broken a blocker beyond doubt, from the names of their tool calls.

Building every run as it comes would take a core. This only chooses what goes ahead of the backlog: a violation that
it misses is found when the run is scored.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import polars as pl

from spangate.contract.rule import Rule

# Of the spans that matter to some blocker, this many are remembered.
_MOST_ROWS, _MOST_CHUNKS = 200_000, 32
_IS_FINISHED = pl.col("may_be_top").any()


@dataclass(frozen=True)
class Trigger:
    """What a trace's spans must show before a blocker's violation can be final."""

    # The calls that count, as names or globs, or with `all_but`, those that do not.
    tools: Sequence[str]
    least_calls: int = 1
    all_but: bool = False
    # They must be calls of one tool.
    repeats: bool = False
    needs_top_span: bool = True
    needs_declared_steps: bool = False
    # Few sound runs meet it.
    is_telling: bool = False

    def names(self, seen: Iterable[str]) -> list[str]:
        return [tool for tool in seen if any(fnmatchcase(tool, name) for name in self.tools) != self.all_but]

    def is_met(self, seen: Iterable[str]) -> pl.Expr:
        """Over one trace's spans."""
        calls = pl.col("tool").filter(pl.col("tool").is_in(pl.Series(self.names(seen), dtype=pl.String).implode()))
        met = calls.len() > calls.n_unique() if self.repeats else calls.len() >= self.least_calls
        met = met & _IS_FINISHED if self.needs_top_span else met
        return met & pl.col("declares_steps").any() if self.needs_declared_steps else met


def trigger_of(rule: Rule) -> Trigger:
    """It follows `finality`: only one step shows a violation in an open run, and only a count of steps an absence."""
    kind = rule.kind
    at_once = kind.shown_by_one_step and not (rule.when or rule.families)
    if rule.forbid_tools:
        return Trigger(rule.forbid_tools.root, needs_top_span=not at_once, is_telling=True)
    if rule.allow_tools:
        return Trigger(rule.allow_tools.root, all_but=True, needs_top_span=not at_once, is_telling=True)
    if (rule.at_most_once or rule.no_blind_retry) and not kind.looks_back:
        return Trigger(kind.about or ["*"], repeats=True, is_telling=rule.at_most_once is not None)
    if rule.budget and (most := rule.budget.model_dump(exclude_none=True)).keys() == {"tool_calls"}:
        return Trigger(["*"], most["tool_calls"] + 1, is_telling=True)
    least_calls = 1 if kind.about else 0
    return Trigger(
        kind.about or [], least_calls, needs_top_span=not at_once, needs_declared_steps=kind.rests_on_absence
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
        self._recent: pl.DataFrame | None = None

    def pick(self, spans: pl.DataFrame, interests: Sequence[Interest]) -> list[Picked]:
        """For each interest. `spans` is a `tool_prefilter.outline` of what has just been acknowledged."""
        tools, trace = spans["tool"].drop_nulls().unique().to_list(), pl.col("trace_id")
        named = {tool for each in interests for trigger in each.triggers for tool in trigger.names(tools)}
        is_watched = _among("release", {release for each in interests for release in each.releases})
        spans = spans.with_columns(release=pl.col("release").filter(is_watched).first().over(trace))
        is_ours = pl.col("release").is_not_null()
        # The top span can name another release than the resource does, so every release's calls are remembered.
        new = spans.filter(_among("tool", named) | (is_ours & (pl.col("may_be_top") | pl.col("declares_steps"))))
        if new.is_empty():
            return [Picked()] * len(interests)
        recent = new if self._recent is None else pl.concat([self._recent, new]).tail(_MOST_ROWS)
        self._recent = recent.rechunk() if recent.n_chunks() > _MOST_CHUNKS else recent
        whole = recent.filter(trace.is_in(new["trace_id"].implode())).filter(is_ours.any().over(trace))
        return [_picked(whole, each) if len(whole) else Picked() for each in interests]


def _picked(spans: pl.DataFrame, interest: Interest) -> Picked:
    tools = spans["tool"].drop_nulls().unique().to_list()

    def any_met(telling: bool) -> pl.Expr:
        return pl.any_horizontal(False, *(t.is_met(tools) for t in interest.triggers if t.is_telling == telling))

    traces = spans.group_by("trace_id", maintain_order=True).agg(
        ours=_among("release", interest.releases).any(), likely=any_met(True), possible=any_met(False)
    )
    return Picked(
        traces.filter("ours", "likely")["trace_id"].to_list(),
        traces.filter("ours", "possible", ~pl.col("likely"))["trace_id"].to_list(),
    )


def _among(column: str, values: Collection[str]) -> pl.Expr:
    return pl.col(column).is_in(pl.Series(list(values), dtype=pl.String).implode()).fill_null(False)
