"""Standing monitors: a canary's signals over a rolling window, after it has closed. Pure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from spangate.canary import evidence, finality, series, verdicts
from spangate.canary.evidence import Evidence
from spangate.canary.observations import settled_prefix
from spangate.canary.signals import Signal
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.core.clock import SECOND
from spangate.core.messages import count
from spangate.evidence.reason import Reason
from spangate.gate.limits import Limit
from spangate.scoring.sample import MOST_EXAMPLES, NO_VALUE, TOOL
from spangate.stats import sequential

TOOL_FAILURES = "tool_failures"
Key = tuple[str, str | None]


def window_start(contract: Contract, now: int) -> int:
    """The window is of runs old enough to count, so it begins earlier by the longest wait."""
    policy = contract.canary
    wait = policy.max_run_time + contract.looks_ahead * policy.conversation_timeout
    return now - int((contract.monitor.window + wait) * SECOND)


def alerts(
    observations: pl.DataFrame, signals: Sequence[Signal], contract: Contract, now: int, firing: Collection[Key]
) -> dict[Key, Reason]:
    """An alert starts on evidence that would abort a canary, and lasts until the window holds no evidence for it."""
    observations = observations.filter("is_canary", pl.col("start") >= window_start(contract, now))
    alpha = contract.monitor.false_alert_rate / 2
    found = {}
    for each in (
        *evidence.gather(observations, signals, contract.canary, now, alpha),
        *_tools(observations, contract, now, alpha),
    ):
        key = (each.signal.id, each.slice)
        if len(each.against) and (each.against[-1] > 0 if key in firing else each.against[-1] >= each.abort_at):
            found[key] = verdicts.describe(each, "alert")
    return found | {(reason.id, None): reason for reason in _blockers(observations, contract, now)}


def resolved(reason: Reason) -> Reason:
    where = f" for {reason.slice}" if reason.slice else ""
    sentence = f"{reason.metric}{where}: the window no longer shows it past its limit."
    return replace(reason, decision="resolved", reason=sentence, value=None, example_runs=[], evidence=None)


def _tools(observations: pl.DataFrame, contract: Contract, now: int, alpha: float) -> Iterator[Evidence]:
    """Of the runs that call a tool, the share whose last call of it failed."""
    signal = Signal(TOOL_FAILURES, Metric(TOOL_FAILURES, ""), Limit("max", contract.monitor.max_tool_failures))
    runs = series.evenly_sampled(settled_prefix(observations, contract.canary, now, outcomes=False, findings=False))
    for place, (tool, part) in enumerate(evidence.slices(runs, TOOL)):
        if tool != NO_VALUE:
            failed = part.with_columns(value=pl.col("failed_tools").list.contains(tool).cast(pl.Float64))
            yield evidence.weigh(signal, f"{TOOL}={tool}", failed, alpha * sequential.slice_share(place))


def _blockers(observations: pl.DataFrame, contract: Contract, now: int) -> Iterator[Reason]:
    broken = observations.drop_nulls("broken_blocker").filter(
        now - pl.col("received") >= finality.wait(contract.canary),
        ~finality.blocker_is_open(observations, contract.canary, now),
    )
    for rule, runs in broken.group_by("broken_blocker").agg("run_id").sort("broken_blocker").iter_rows():
        sentence = f"The blocker {rule} is broken by {count(len(runs), 'run')} in the window."
        yield Reason(
            rule, "alert", f"rules.{rule}", sentence, len(runs), limit=0, example_runs=runs[::-1][:MOST_EXAMPLES]
        )
