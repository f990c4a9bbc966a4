"""Why a signal has not earned promotion yet, and what it would take. Pure, and no decision depends on it."""

import math
from dataclasses import dataclass, replace

import polars as pl

from spangate.canary import verdicts
from spangate.canary.evidence import Evidence
from spangate.canary.observations import settled_prefix, waits
from spangate.contract.canary import CanaryPolicy
from spangate.core import clock
from spangate.core.clock import SECOND
from spangate.core.messages import count, duration
from spangate.evidence.reason import Reason
from spangate.scoring.sample import MOST_EXAMPLES

# For each key of the policy: the column that its wait starts from, what the run lacks, and what the deadline brings.
_CAUSES = {
    "outcome_deadline": ("end", "its outcome has not come", "If no outcome comes, it counts as unknown from"),
    "conversation_timeout": (
        "open_since",
        "a later turn may yet meet one of its rules",
        "If no turn comes, it counts from",
    ),
    "settle": ("received", "a late span could undo one of its findings", "If no span comes, it counts from"),
}


@dataclass(frozen=True)
class Wait:
    sentence: str
    # The run that the others wait behind. None if they are merely too young.
    run_id: str | None = None


def progress(found: Evidence, observations: pl.DataFrame, policy: CanaryPolicy, now: int) -> Reason:
    """Promotion needs every signal shown within its limit, so each may use the whole error rate."""
    signal, promote_at = found.signal, -math.log(policy.false_promote_rate)
    if found.is_within(promote_at):
        return verdicts.describe(found, "promote")
    runs = observations if signal.margin else observations.filter("is_canary")
    notes = [_outlook(found, observations, promote_at)]
    wait = waits_for(runs, policy, now, signal.metric.needs_outcomes, signal.metric.reads_findings)
    # Under traffic some runs are always too young, which is news only while none is counted.
    if wait and (wait.run_id or not found.runs["is_canary"].any()):
        notes.append(wait.sentence)
    elif observations["is_canary"].any() and not found.runs["is_canary"].any():
        notes.append("The signal applies to none of the release's runs so far.")
    reason = verdicts.describe(found, "hold")
    examples = [wait.run_id, *reason.example_runs][:MOST_EXAMPLES] if wait and wait.run_id else reason.example_runs
    return replace(reason, reason=" ".join([reason.reason, *filter(None, notes)]), example_runs=examples)


def waits_for(runs: pl.DataFrame, policy: CanaryPolicy, now: int, outcomes: bool, findings: bool) -> Wait | None:
    """What keeps the first uncounted run from counting, and until when. None if all are counted."""
    later = runs.slice(len(settled_prefix(runs, policy, now, outcomes, findings)))
    if later.is_empty():
        return None
    causes = later.with_columns(**waits(runs, policy, now, outcomes, findings))
    first = causes.row(0, named=True)
    if first["max_run_time"]:
        due = _time(first["start"], policy.max_run_time)
        return Wait(f"A run counts once it is {duration(policy.max_run_time)} old (max_run_time), the next at {due}.")
    keys = [key for key in _CAUSES if key in first]
    key = next(key for key in keys if first[key])
    column, lack, deadline = _CAUSES[key]
    # Erasure finds a run's id in a stored reason by this opening, and by the reason's examples.
    sentence = f"Run {first['run_id']}: {'' if first['is_canary'] else 'it belongs to the baseline, and '}{lack}."
    if ready := len(causes.filter("is_canary", ~pl.any_horizontal("max_run_time", *keys).fill_null(False))):
        sentence += f" Runs count in order of start, so it holds back {count(ready, 'later run')} that could count."
    return Wait(f"{sentence} {deadline} {_time(first[column], getattr(policy, key))} ({key}).", first["run_id"])


def _outlook(found: Evidence, observations: pl.DataFrame, promote_at: float) -> str | None:
    """How many more runs it takes, if they are like those so far and come as fast."""
    if found.signal.margin and observations["is_canary"].all():
        return "No run of a baseline has come, so there is nothing to compare with."
    if not observations["is_canary"].any():
        return "No run of this release has been scored."
    starts = found.runs.filter("is_canary")["start"].to_numpy()
    if len(starts) == 0 or len(found.within) == 0 or found.is_blind:
        return None
    repeats = found.repeats_to(promote_at) if found.repeats_to else math.inf
    if repeats == math.inf:
        return "More runs like these would not show that."
    if repeats == 1:
        return "That waits for the users or conversations that are still open."
    runs = count(_roughly(len(starts) * (repeats - 1)), "more run")
    seconds = (starts.max() - starts.min()) / SECOND * (repeats - 1)
    size = next((size for size in (3600, 60) if seconds >= 2 * size), 1)
    time = f", or {duration(_roughly(seconds / size) * size)} at the pace so far" if seconds >= 1 else ""
    return f"That takes about {runs} like these{time}."


def _roughly(number: float) -> int:
    return int(float(f"{math.ceil(number):.2g}"))


def _time(start_us: int, wait_s: float) -> str:
    return f"{clock.moment(start_us + int(wait_s * SECOND)):%Y-%m-%d %H:%M:%S} UTC"
