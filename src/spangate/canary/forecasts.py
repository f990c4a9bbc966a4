"""What a canary would do: on stored runs, or on a regression of a given size."""

import math
from typing import Any, cast

import numpy as np
import polars as pl

from spangate.canary import evidence, influence, verdicts
from spangate.canary.canary import Canary
from spangate.canary.decision import unchecked_blockers
from spangate.canary.evidence import Evidence
from spangate.canary.observations import END_OF_TIME
from spangate.canary.reviewer import Reviewer
from spangate.canary.signals import Signal, of_canary
from spangate.canary.tracker import ObservationTracker
from spangate.contract.canary import CanaryPolicy
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.contract.thresholds import Margin
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.evidence.rollout_checks import ONE_USER_DECIDES
from spangate.gate.limits import Limit
from spangate.gate.release import doubts_of
from spangate.reports.canary import BacktestReport, CanaryPlan
from spangate.scoring.scorecard import heading
from spangate.stats.percentiles import percentile
from spangate.store.store import Store

Json = dict[str, Any]
_TRIALS = 200
MOST_PLANNED_RUNS = 20_000


def backtest(store: Store, canary: Canary) -> BacktestReport:
    """When each signal would have fired, with every outcome as it is known now. Nothing is stored."""
    tracker = ObservationTracker(store, canary)
    tracker.fill()
    policy, own = canary.contract.canary, tracker.observations.filter("is_canary")
    promote_at = -math.log(policy.false_promote_rate)

    def gather(observations: pl.DataFrame) -> list[Evidence]:
        return list(evidence.gather(observations, tracker.signals, policy, END_OF_TIME, policy.false_abort_rate))

    found = gather(tracker.observations)
    user = influence.on_abort(tracker.observations, found, gather)
    signals_abort = user is None or canary.contract.accepts(ONE_USER_DECIDES, None)

    def at(start: int | None) -> Json:
        after = None if start is None else int((own["start"] <= start).sum())
        return {"after_runs": after, "time": None if start is None else clock.iso(clock.moment(start))}

    signals: list[Json] = []
    for each in found:
        if (crossed := each.crossed_after if signals_abort else None) or each.slice is None:
            reason = verdicts.describe(each, "abort" if crossed else "hold", crossed)
            signals.append(reason.to_json() | at(each.runs["start"][crossed - 1] if crossed else None))
    for rule in canary.contract.blockers:
        if len(broken := own.filter(broken_blocker=rule.id)):
            first = broken.row(0, named=True)
            sentence = f"The blocker {rule.id} is first broken by run {first['run_id']}."
            reason = Reason(
                rule.id, "abort", f"rules.{rule.id}", sentence, len(broken), limit=0, example_runs=[first["run_id"]]
            )
            signals.append(reason.to_json() | at(first["start"]))
    signals.sort(key=lambda signal: signal["after_runs"] or math.inf)
    promoted = at(_first_promotable([each for each in found if each.promotes], policy, own))
    aborted = signals[0]["after_runs"] if signals else None
    if promoted["after_runs"] and not (aborted or user):
        user = influence.on_promotion(tracker.observations, found, gather, promote_at)
    review = Reviewer(tracker).review(canary, END_OF_TIME, user)
    doubts = [*doubts_of(review, "hold"), *unchecked_blockers(own, policy)]
    if doubts or (aborted and aborted <= (promoted["after_runs"] or 0)):
        promoted = at(None)
    signals += [doubt.to_json() | at(None) for doubt in doubts]
    decision = "abort" if aborted else "promote" if promoted["after_runs"] else "hold"
    summary = {"release": canary.declaration.release, "runs": len(own), "decision": decision, "promoted": promoted}
    return cast(BacktestReport, {**heading(canary.contract), **summary, "signals": signals, **review.to_json()})


def _first_promotable(wholes: list[Evidence], policy: CanaryPolicy, own: pl.DataFrame) -> int | None:
    starts = own["start"].to_numpy()
    provable = not all(each.signal.allows_none for each in wholes)
    ready = np.arange(1, len(starts) + 1) >= (policy.exposure.min_runs or (1 if provable else math.inf))
    for each in wholes:
        times = each.runs["start"].to_numpy()[each.after - 1]
        shown = np.append(False, each.within >= -math.log(policy.false_promote_rate))
        ready &= shown[np.searchsorted(times, starts, "right")]
    return int(starts[ready][0]) if ready.any() else None


def plan(contract: Contract, failure_rate: float, baseline_rate: float, weight: float) -> CanaryPlan:
    """How many of the canary's runs each signal takes to decide, by seeded simulation."""
    if not (signals := of_canary(contract)):
        raise SpangateError(f"the contract {contract.name!r} has no canary.abort_on signal to plan for")
    planned = [_plan(signal, len(signals), contract.canary, failure_rate, baseline_rate, weight) for signal in signals]
    setting = {"failure_rate": failure_rate, "trials": _TRIALS, "most_runs": MOST_PLANNED_RUNS}
    return cast(CanaryPlan, {**heading(contract), **setting, "signals": planned})


def _plan(
    signal: Signal, signals: int, policy: CanaryPolicy, bad_rate: float, baseline_rate: float, weight: float
) -> Json:
    alpha = policy.false_abort_rate / signals / (2 if signal.by else 1)
    promote_at = -math.log(policy.false_promote_rate)
    margin = signal.margin and (Margin() if signal.metric.form == "percentile" else signal.margin)
    stand_in = Signal(
        signal.id, Metric(signal.metric.name, ""), None if margin else Limit("max", signal.bad_rate), margin
    )
    needed: dict[str, list[float]] = {"abort": [], "promote": []}
    for trial in range(_TRIALS):
        for size in (1_000, 5_000, MOST_PLANNED_RUNS):
            runs = _simulated(trial, size, bad_rate, baseline_rate, weight if signal.margin else 1)
            found = evidence.weigh(stand_in, None, runs, alpha)
            shown = found.after[found.within >= promote_at]
            ends = {"abort": found.crossed_after or math.inf, "promote": shown[0] if len(shown) else math.inf}
            decision = min(ends, key=lambda name: ends[name])
            if ends[decision] < math.inf:
                needed[decision].append(int(runs["is_canary"].head(int(ends[decision])).sum()))
                break
    return {"id": signal.id, "metric": signal.metric.name} | {
        decision: {"share": len(runs) / _TRIALS, **{f"p{p}": percentile(np.array(runs), 0, p).value for p in (50, 90)}}
        for decision, runs in needed.items()
    }


def _simulated(seed: int, size: int, bad_rate: float, baseline_rate: float, weight: float) -> pl.DataFrame:
    """A longer one with the same seed begins with the shorter."""
    draws = np.random.default_rng(seed).random((int(size / weight), 2))
    is_canary = draws[:, 0] < weight
    bad = draws[:, 1] < np.where(is_canary, bad_rate, baseline_rate)
    return pl.DataFrame({"is_canary": is_canary, "value": bad.astype(float)})
