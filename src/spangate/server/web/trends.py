"""An agent's figures in each period of time, from the run index. They are measured as the scorecard measures them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator

from spangate.contract import metrics
from spangate.contract.metrics import BUDGETS, HEADLINE, Metric, Unit
from spangate.core import clock, duck
from spangate.core.lazy import cached_property
from spangate.core.messages import count
from spangate.errors import MalformedError
from spangate.evidence.reason import shown
from spangate.scoring.columns import TRUE, UNKNOWN
from spangate.scoring.sample import Sample
from spangate.scoring.selection import moment
from spangate.server.web.filters import Filters
from spangate.server.web.periods import DAY, Periods, Step
from spangate.server.web.run_index import RunIndex
from spangate.stats.percentiles import percentiles, weighted_percentile

Json = dict[str, Any]
ALL = "all"
_USUAL_DAYS, _MOST_RULES = 30, 12
_STARTED = "epoch_us(start_time)"
_TOOL_ERRORS = metrics.share(metrics.ERRORS["tool_errors"])
# Each with its title, and the filter that lists the runs that it counts.
_OF_OUTCOMES: list[tuple[str, Metric, Json]] = [
    ("Verified", HEADLINE["verified_completion"], {"outcome": "verified"}),
    ("Claimed success", HEADLINE["claimed_completion"], {"claimed": "yes"}),
    ("False successes", HEADLINE["false_success"], {"outcome": "false_success"}),
    ("Verified, and kept the rules", HEADLINE["pass_rate"], {"outcome": "passed"}),
]
_Blank = BeforeValidator(lambda given: given or None)


class TrendQuery(BaseModel, frozen=True):
    """What the form on an agent's page chooses."""

    # A time, an age such as 7d, or `all`. By default, the 30 days up to the agent's last run.
    since: Annotated[str | None, _Blank] = None
    until: Annotated[str | None, _Blank] = None
    by: Annotated[Step | None, _Blank] = None
    release: Annotated[str | None, _Blank] = None
    environment: Annotated[str | None, _Blank] = None
    # By default, the one that has scored most of these runs.
    contract: Annotated[str | None, _Blank] = None


@dataclass(frozen=True)
class Point:
    value: float
    # The value in words, with what it was counted from.
    said: str
    # What a rate would be if all its unknown runs counted, or the median beside a 95th percentile.
    other: float | None = None


@dataclass(frozen=True)
class Series:
    title: str
    # runs, rate, spread or mean
    kind: str
    unit: Unit
    # By the number of the period. One without a known value has none.
    points: dict[int, Point]
    overall: Point | None
    # With a period's bounds, these list the runs behind a point.
    filters: Json
    is_bad: bool = False


@dataclass(frozen=True)
class Trends:
    periods: Periods
    # Of all its runs, and of those that `contract` has scored.
    general: list[Series]
    scored: list[Series] = field(default_factory=list)
    contract: str | None = None
    contracts: list[str] = field(default_factory=list)
    environments: list[str] = field(default_factory=list)
    not_recorded: list[str] = field(default_factory=list)
    earlier_runs: int = 0
    more_rules: int = 0


class Timeline:
    """Some runs, each in its period. A sampled run stands for those that were dropped beside it."""

    def __init__(self, runs: Sample, periods: Periods, filters: Json) -> None:
        self._runs, self._periods, self._filters = runs, periods, filters
        self._places = periods.places(runs.numbers(_STARTED).astype(np.int64))
        chances = runs.uneven_probabilities()
        self._weights = None if chances is None else 1 / chances

    def runs(self) -> Series:
        sizes = self._sums(np.ones(len(self._runs), bool))
        return self._series("Runs", "runs", "number", [Point(n, count(n, "run")) if n else None for n in sizes])

    def rate(self, title: str, metric: Metric, filters: Json) -> Series:
        among, truths = self._runs.truths(metric.among) == TRUE, self._runs.truths(metric.value)
        masks = (among & (truths == TRUE), among & (truths == UNKNOWN), among)
        counted = [self._sums(mask) for mask in masks]
        weighed = counted if self._weights is None else [self._sums(mask, self._weights) for mask in masks]
        points: list[Point | None] = []
        for hits, unknown, runs, hit_weight, unknown_weight, weight in zip(*counted, *weighed, strict=True):
            if unknown == runs:
                points.append(None)
                continue
            said = f"{shown(hit_weight / weight)}, {hits:,} of {count(runs, 'run')}"
            most = (hit_weight + unknown_weight) / weight if unknown else None
            points.append(Point(hit_weight / weight, said + f", {unknown:,} unknown" * bool(unknown), most))
        found = self._series(title, "rate", "rate", points)
        return replace(found, filters=self._filters | filters, is_bad=not metric.higher_is_better)

    def spread(self, title: str, number: Metric) -> Series:
        values = self._runs.numbers_of(number)

        def point(own: np.ndarray | slice) -> Point | None:
            if self._weights is None:
                median, high = percentiles(values[own], (50, 95))
            else:
                median, high = (weighted_percentile(values[own], self._weights[own], each) for each in (50, 95))
            if median.value is None or high.value is None:
                return None
            said = f"p95 {shown(high.value, number.unit)}, p50 {shown(median.value, number.unit)}"
            return Point(high.value, f"{said}, of {count(high.of - high.unknown, 'run')}", median.value)

        return self._series(title, "spread", number.unit, [*map(point, self._members), point(slice(None))])

    def mean(self, title: str, number: Metric) -> Series:
        values = self._runs.numbers_of(number)
        known, weights = ~np.isnan(values), np.ones(len(values)) if self._weights is None else self._weights
        sums = zip(self._sums(known), self._sums(known, values * weights), self._sums(known, weights), strict=True)
        points = [
            Point(total / weight, f"{shown(total / weight, number.unit)}, of {count(runs, 'run')}") if runs else None
            for runs, total, weight in sums
        ]
        return self._series(title, "mean", number.unit, points)

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """The places of each period's runs."""
        ends = np.cumsum(np.bincount(self._places, minlength=self._periods.count))
        return np.split(np.argsort(self._places, kind="stable"), ends[:-1])

    def _sums(self, mask: np.ndarray, weights: np.ndarray | None = None) -> list[Any]:
        """For each period, and last for all of them."""
        sums = np.bincount(self._places[mask], None if weights is None else weights[mask], self._periods.count)
        return [*sums.tolist(), sums.sum().item()]

    def _series(self, title: str, kind: str, unit: Unit, points: list[Point | None]) -> Series:
        known = {place: point for place, point in enumerate(points[:-1]) if point}
        return Series(title, kind, unit, known, points[-1], self._filters)


def of_agent(index: RunIndex, everything: Sample, agent: str, query: TrendQuery, brief: bool = False) -> Trends | None:
    """None if no run meets the query. A `brief` one is for the home page."""
    label = [f"environment={query.environment}"] if query.environment else []
    chosen = Filters(agent=agent, release=query.release, label=label)
    own, scope = chosen.applied(everything), chosen.given()
    times = own.numbers(_STARTED)
    if (periods := _periods(times, query)) is None:
        return None
    if not (rows := own.keep((times >= periods.start) & (times < periods.end))):
        return None
    runs = Timeline(index.once_each(rows), periods, scope)
    general = [runs.runs(), runs.rate("Runs with a tool error", _TOOL_ERRORS, {"outcome": "tool_error"})]
    general.append(runs.spread("Time a run", BUDGETS["duration"]))
    sizes = rows.counts("contract")
    contracts = sorted(sizes, key=lambda name: -sizes[name])
    contract = query.contract if query.contract in sizes else next(iter(contracts), None)
    scored: list[Series] = []
    rules: list[str] = []
    if contract:
        judged = rows.where(f"contract = {duck.literal(contract)}")
        timeline = Timeline(judged, periods, scope | {"contract": contract})
        scored = [timeline.rate(*each) for each in _OF_OUTCOMES[: 1 if brief else None]]
        if not brief:
            broken = judged.counts("violated")
            rules = sorted(broken, key=lambda rule: -broken[rule])
            scored += (_rule(timeline, rule) for rule in rules[:_MOST_RULES])
    if brief:
        return Trends(periods, _recorded(general), _recorded(scored), contract)
    # Each pass over the files has a fixed cost, so the columns that the index lacks are read together.
    everything.prepare(["environment", "cost_usd", "input_tokens", "output_tokens", "steps"])
    general += _details(runs)
    return Trends(
        periods,
        _recorded(general),
        _recorded(scored),
        contract,
        contracts,
        list(Filters(agent=agent).applied(everything).counts("environment")),
        [each.title for each in (*general, *scored) if not each.points],
        index.count_runs(own.keep(times < periods.start)),
        len(rules[_MOST_RULES:]),
    )


def _details(runs: Timeline) -> Iterator[Series]:
    yield runs.mean("Cost a run, USD", BUDGETS["cost_usd"])
    yield runs.spread("Tokens a run", BUDGETS["tokens"])
    yield runs.spread("Steps a run", BUDGETS["steps"])
    partial = runs.rate("Partial evidence", metrics.EVIDENCE["partial_runs"], {"outcome": "partial"})
    if partial.overall and partial.overall.value:
        yield partial


def _rule(timeline: Timeline, rule: str) -> Series:
    """Stored scores do not say which runs a rule skipped, so this is a share of all the scored runs."""
    return timeline.rate(f"Broke {rule}", replace(metrics.of_rule(rule), among="true"), {"rule": rule})


def _recorded(series: list[Series]) -> list[Series]:
    return [each for each in series if each.points]


def _periods(times: np.ndarray, query: TrendQuery) -> Periods | None:
    since, until = _microseconds(None if query.since == ALL else query.since), _microseconds(query.until)
    if since is not None and until is not None and since >= until:
        raise MalformedError("`since` should be before `until`")
    times = times if until is None else times[times < until]
    if len(times) == 0:
        return None
    last = int(times.max())
    if since is None:
        recent = times if query.since == ALL else times[times >= last - last % DAY - (_USUAL_DAYS - 1) * DAY]
        return Periods.covering(int(recent.min()), last, len(recent), query.by)
    if since > last:
        return None
    end = max(last, clock.now_us()) if until is None else until - 1
    return Periods.covering(since, end, int((times >= since).sum()), query.by)


def _microseconds(given: str | None) -> int | None:
    if (time := moment(given and given.strip().removesuffix(" UTC"))) is None:
        return None
    if not 1970 <= time.year < 9000:
        raise MalformedError(f"{given!r} is outside the years in which a run can be")
    return clock.microseconds(time if time.tzinfo else time.replace(tzinfo=UTC))
