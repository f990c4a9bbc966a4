"""The line: a canary's runs in start order, each cut down to what its signals ask.

It is derived from the stored runs and outcomes alone, so a restart finds the same line, and an outcome that
comes late or is reversed takes its run's old place. Times are microseconds.
"""

from collections.abc import Iterable, Sequence

import polars as pl

from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy
from spangate.contract.expressions import enclosed
from spangate.core import duck
from spangate.scoring import coverage
from spangate.scoring.sample import TOOL, Sample, slice_key
from spangate.scoring.scored import Scored
from spangate.scoring.selection import STARTED, of_release

SECOND = 1_000_000
END_OF_TIME = 2**62
# Before a blocker's id, the column of whether it could not be checked. NULL where it had nothing to examine.
UNCHECKED = "unchecked "
_UNITS = {"run": "NULL::VARCHAR", "conversation": "conversation_id", "user": "user_id"}


def facts_for(signals: Iterable[Signal], with_tools: bool = False) -> set[str]:
    signals = list(signals)
    tools = {"tools"} if with_tools or any(TOOL in signal.by for signal in signals) else set()
    return tools | {group for signal in signals for group in signal.metric.facts}


def observe(
    scored: Scored, release: str, since: int, signals: Sequence[Signal], monitors: bool = False
) -> pl.DataFrame:
    """One row a run. Signal number n has its `value n`, which is NULL if unknown, and whether the run `counts n`."""
    # A run that says it started before the canary did, or after it arrived, counts by its arrival too.
    backdated, arrival = f"epoch_us({STARTED}) < {since}", "epoch_us(last_received_at)"
    start = f"CASE WHEN {backdated} THEN {arrival} ELSE least(epoch_us({STARTED}), {arrival}) END"
    columns = {
        "run_id": "run_id",
        "start": start,
        "end": f"greatest({start}, CASE WHEN end_time IS NOT NULL THEN least(epoch_us(end_time), {arrival}) END)",
        "received": arrival,
        "backdated": backdated,
        "user": "user_id",
        "conversation": "conversation_id",
        "probability": "CASE WHEN sample_probability > 0 THEN least(sample_probability, 1) ELSE 1 END",
        "is_canary": f"({of_release(release)}) IS true",
        "unit": _UNITS[scored.contract.canary.unit],
        "partial": "evidence = 'partial'",
        "awaits_outcome": "verified IS NULL" if scored.contract.outcome.required_anywhere else "false",
        "revocable": "revocable AND NOT (evidence = 'complete' AND declared_steps IS NOT NULL)",
        "crashed": "len(crashed) > 0",
        "broken_blocker": "broken_blocker",
        "suspect_trace": "CASE WHEN broken_blocker IS NOT NULL THEN trace_ids[1] END",
    }
    for rule in () if monitors else scored.contract.blockers:
        # Partial runs and crashed rules are troubles of their own.
        unchecked = f"evidence = 'complete' AND len(crashed) = 0 AND {duck.literal(rule.id)} IN undecided"
        columns[UNCHECKED + rule.id] = f"CASE WHEN {coverage.applies(scored.contract, rule)} THEN {unchecked} END"
    for number, signal in enumerate(signals):
        # A run that may be either release's, or outside the contract, is unknown.
        value = f"CASE WHEN surely_applies AND cardinality(releases) = 0 THEN ({signal.metric.value})::DOUBLE END"
        columns[f"value {number}"] = f"CASE WHEN isfinite({value}) THEN {value} END"
        columns[f"counts {number}"] = f"({signal.metric.among} AND try({enclosed(signal.where or 'true')})) IS true"
        columns |= {f"by {label}": slice_key(label) for label in signal.by}
    if monitors:
        columns |= {f"by {TOOL}": slice_key(TOOL), "failed_tools": "coalesce(failed_tools, [])"}
    return Sample.of(scored.runs).select(**columns)


def updated(line: pl.DataFrame, gone: pl.Series, observed: pl.DataFrame | None) -> pl.DataFrame:
    kept = line.filter(~pl.col("run_id").is_in(gone.implode()))
    return kept if observed is None else pl.concat([kept, observed]).sort("start", "run_id")


def settled_prefix(line: pl.DataFrame, policy: CanaryPolicy, now: int, outcomes: bool, findings: bool) -> pl.DataFrame:
    """The front of the line: runs too old to be overtaken, up to the first whose verdict is still awaited.

    Failures tend to be reported sooner than successes, so counting in order of arrival would abort good releases.
    """
    waits = pl.col("start") > now - int(policy.max_run_time * SECOND)
    if outcomes:
        waits |= pl.col("awaits_outcome") & (pl.col("end") > now - int(policy.outcome_deadline * SECOND))
    if findings:
        waits |= pl.col("revocable") & (pl.col("received") > now - int(policy.settle * SECOND))
    first = line.select(waits.arg_true().first()).item()
    return line if first is None else line.head(first)
