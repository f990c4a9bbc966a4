"""Observations: one row for each of a canary's runs, in start order, with the values that its signals read.

They are derived from the stored runs and outcomes alone, so a restart finds the same rows, and an outcome that
comes late or is reversed changes its run's row in place. Times are microseconds.
"""

from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa

from spangate.canary import finality
from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy
from spangate.contract.expressions import enclosed
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.clock import SECOND
from spangate.scoring import coverage
from spangate.scoring.sample import TOOL, Sample, slice_key
from spangate.scoring.selection import STARTED
from spangate.trajectory import releases

END_OF_TIME = 2**62
# With a blocker's id, names the column that says it could not be checked. NULL where it had nothing to examine.
UNCHECKED = "unchecked "
_UNITS = {"run": "NULL::VARCHAR", "conversation": "conversation_id", "user": "user_id"}


def facts_for(signals: Iterable[Signal], with_tools: bool = False) -> set[str]:
    signals = list(signals)
    tools = {"tools"} if with_tools or any(TOOL in signal.by for signal in signals) else set()
    return tools | {group for signal in signals for group in signal.metric.facts}


def observe(
    contract: Contract,
    scored: pa.Table,
    release: str | None,
    since: int,
    signals: Sequence[Signal],
    monitors: bool = False,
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
        "is_canary": f"{releases.counts_for(duck.literal(release))} IS true" if release else "true",
        "unit": _UNITS[contract.canary.unit],
        "partial": "evidence = 'partial'",
        "eligible": "eligible",
        "awaits_outcome": "eligible AND verified IS NULL" if contract.outcome.required_anywhere else "false",
        **finality.columns(contract),
        **finality.obligation_columns(contract),
        "crashed": "len(crashed) > 0",
        "broken_blocker": "broken_blocker",
        "suspect_trace": "CASE WHEN broken_blocker IS NOT NULL THEN trace_ids[1] END",
    }
    for rule in () if monitors else contract.blockers:
        # Partial runs and crashed rules are troubles of their own.
        unchecked = f"evidence = 'complete' AND len(crashed) = 0 AND {duck.literal(rule.id)} IN undecided"
        columns[UNCHECKED + rule.id] = f"CASE WHEN {coverage.applies(contract, rule)} THEN {unchecked} END"
    is_unmixed = releases.IS_UNMIXED if release else "true"
    for number, signal in enumerate(signals):
        # A run that may be either release's, or outside the contract, is unknown.
        value = f"CASE WHEN surely_applies AND {is_unmixed} THEN ({signal.metric.value})::DOUBLE END"
        columns[f"value {number}"] = f"CASE WHEN isfinite({value}) THEN {value} END"
        columns[f"counts {number}"] = f"({signal.metric.among} AND try({enclosed(signal.where or 'true')})) IS true"
        columns |= {f"by {label}": slice_key(label) for label in signal.by}
    if monitors:
        columns |= {f"by {TOOL}": slice_key(TOOL), "failed_tools": "coalesce(failed_tools, [])"}
    return Sample.of(scored).select(**columns)


def updated(observations: pl.DataFrame, gone: pl.Series, observed: pl.DataFrame | None) -> pl.DataFrame:
    """The same object if nothing changes."""
    is_gone = observations["run_id"].is_in(gone.implode()) if len(observations) else None
    kept = observations.filter(~is_gone) if is_gone is not None and is_gone.any() else observations
    return kept if observed is None else pl.concat([kept, observed]).sort("start", "run_id")


def settled_prefix(
    observations: pl.DataFrame, policy: CanaryPolicy, now: int, outcomes: bool, findings: bool
) -> pl.DataFrame:
    """The runs older than `max_run_time`, up to the first whose outcome or final findings are still awaited.

    Failures tend to be reported sooner than successes, so counting in order of arrival would abort good releases.
    """
    waiting = pl.any_horizontal(waits(observations, policy, now, outcomes, findings).values())
    first = observations.select(waiting.arg_true().first()).item()
    return observations if first is None else observations.head(first)


def waits(
    observations: pl.DataFrame, policy: CanaryPolicy, now: int, outcomes: bool, findings: bool
) -> dict[str, pl.Expr]:
    """Whether a run cannot count yet, by the key of the policy that ends the wait."""
    found = {"max_run_time": pl.col("start") > now - int(policy.max_run_time * SECOND)}
    if outcomes:
        overdue_before = now - int(policy.outcome_deadline * SECOND)
        found["outcome_deadline"] = pl.col("awaits_outcome") & (pl.col("end") > overdue_before)
    if findings:
        found["settle"] = pl.col("revocable") & (pl.col("received") > now - finality.settling(policy))
        found["conversation_timeout"] = finality.is_open(observations, policy, now)
    return found
