"""How each of a canary's signals moved as its runs came, from the same evidence that decides."""

import math
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from spangate.canary import evidence, holds, verdicts
from spangate.canary.canary import Canary
from spangate.canary.evidence import Evidence
from spangate.canary.observations import settled_prefix
from spangate.canary.tracker import ObservationTracker
from spangate.core import clock
from spangate.evidence.reason import Reason
from spangate.store.store import Store

Json = dict[str, Any]
_MOST_POINTS, _MOST_SLICES = 200, 3
# How long after its end a canary's release is still counted, to show whether its traffic stopped.
_AFTERMATH = timedelta(hours=1)


def replayed(store: Store, canary: Canary) -> Json:
    """For a canary that is over, from its stored runs and their outcomes as known now."""
    tracker = ObservationTracker(store, canary)
    tracker.selection = tracker.selection.model_copy(update={"until": (ended_at(canary) or clock.now()) + _AFTERMATH})
    tracker.fill()
    return of(canary, tracker, clock.now_us())


def of(canary: Canary, tracker: ObservationTracker, known_until: int) -> Json:
    policy, whole, end = canary.contract.canary, tracker.observations, ended_at(canary)
    observations = whole.filter(pl.col("start") < clock.microseconds(end)) if end else whole
    own = observations.filter("is_canary")
    found = list(evidence.gather(observations, tracker.signals, policy, known_until, policy.false_abort_rate))
    cited = {(reason.id, reason.slice) for reason in canary.reasons if reason.decision == "abort"}
    # Of the slices, only those that aborted it or that lean that way.
    leaning = sorted((each for each in found if each.slice and _nearness(each) > 0.5), key=_nearness, reverse=True)
    kept = cited | {(each.signal.id, each.slice) for each in leaning[:_MOST_SLICES]}
    shown = [each for each in found if each.slice is None or (each.signal.id, each.slice) in kept]
    shown.sort(key=lambda each: (each.signal.id, each.slice) not in cited)

    def said(each: Evidence) -> Reason:
        if each.crossed_after:
            return verdicts.describe(each, "abort", each.crossed_after)
        if end is None and each.promotes:
            return holds.progress(each, observations, policy, known_until)
        return verdicts.describe(each, "promote" if each.is_within(promote_at) else "hold")

    promote_at = -math.log(policy.false_promote_rate)
    broken = dict(own["broken_blocker"].drop_nulls().value_counts().rows())
    return {
        "runs": len(own),
        "counted_runs": len(settled_prefix(own, policy, known_until, outcomes=True, findings=True)),
        "waits_for": None if end else holds.waits_for(own, policy, known_until, outcomes=True, findings=True),
        "ineligible_runs": len(own.filter(eligible=False)),
        "runs_after_end": len(whole.filter("is_canary")) - len(own),
        "blockers": {rule.id: broken.get(rule.id, 0) for rule in canary.contract.blockers},
        "signals": [_signal(each, said(each), promote_at) for each in shown],
    }


def ended_at(canary: Canary) -> datetime | None:
    ends = [canary.closed_at, canary.decided_at if canary.decision == "abort" else None]
    return min(filter(None, ends), default=None)


def _nearness(found: Evidence) -> float:
    return float(found.against.max()) / found.abort_at if len(found.against) else 0


def _signal(found: Evidence, reason: Reason, promote_at: float) -> Json:
    """A percentile is drawn as it is tested: as the share of runs beyond its limit."""
    signal, crossed = found.signal, found.crossed_after
    is_share = signal.metric.form == "percentile"
    chosen = np.linspace(0, len(found.after) - 1, min(len(found.after), _MOST_POINTS)).round().astype(int)
    chosen = np.union1d(chosen, np.flatnonzero(found.after == crossed))
    rows = found.after[chosen].astype(int) - 1
    values = np.nan_to_num(found.bad if is_share else found.runs["value"].to_numpy())
    is_canary = found.runs["is_canary"].to_numpy()

    def rates(side: np.ndarray) -> list[float | None]:
        hits, runs = np.cumsum(values * side)[rows], np.cumsum(side)[rows]
        return [float(hit / run) if run else None for hit, run in zip(hits, runs, strict=True)]

    return {
        "reason": reason.to_json(),
        "is_share_beyond_limit": is_share,
        "high_is_bad": is_share or signal.high_is_bad,
        "limit": signal.limit and (signal.bad_rate if is_share else signal.limit.value),
        "allows_none": signal.allows_none,
        "starts_us": found.runs["start"].to_numpy()[rows].tolist(),
        "rate": rates(is_canary),
        "baseline_rate": rates(~is_canary) if signal.margin else None,
        # Logarithms, as in `Evidence`. Certainty is drawn as twice `abort_at`.
        "evidence": np.nan_to_num(found.against[chosen], posinf=2 * found.abort_at).tolist(),
        "abort_at": found.abort_at,
        "within": found.within[chosen].tolist() if found.promotes and not signal.allows_none else None,
        "promote_at": promote_at,
        # A signal's reason speaks of the moment when it crossed, and its chart goes on from there.
        "overall": verdicts.overall(found) if crossed and crossed < len(found.runs) else None,
        "crossed_at": int(np.searchsorted(rows, crossed - 1)) if crossed else None,
    }
