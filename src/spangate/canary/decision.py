"""Hold, promote or abort, from a canary's observations. Pure: the same ones at the same time give the same answer."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl

from spangate.canary import evidence, finality, health, holds, influence, verdicts
from spangate.canary.canary import NO_CAVEATS
from spangate.canary.evidence import Evidence
from spangate.canary.health import Circumstances
from spangate.canary.observations import END_OF_TIME, UNCHECKED, settled_prefix
from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy, Exposure
from spangate.core.clock import SECOND
from spangate.core.messages import count, duration
from spangate.evidence.reason import Reason
from spangate.evidence.rollout_facts import DecidingUser
from spangate.reports.canary import Decision
from spangate.reports.common import Caveats
from spangate.scoring.sample import MOST_EXAMPLES

_MOST_REASONS = 20


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    reasons: list[Reason]
    # The canary's runs so far, and those of them that every signal has counted.
    runs: int = 0
    counted: int = 0
    caveats: Caveats = field(default_factory=NO_CAVEATS.copy)
    # Set when a promotion was earned at or past the maximum exposure.
    at_maximum: Reason | None = None
    deciding_user: DecidingUser | None = None
    # Of `runs`, those that need no outcome.
    ineligible: int = 0

    def held(self, reasons: Sequence[Reason] = ()) -> "Ruling":
        """Hold a promotion back. This neither causes an abort nor hides one."""
        if self.decision == "abort":
            return self
        own = [replace(each, decision="hold") if each.id == "max_exposure" else each for each in self.reasons]
        shown = [*reasons, *filter(None, [self.at_maximum]), *own]
        return replace(self, decision="hold", reasons=shown, at_maximum=None)


def decide(observations: pl.DataFrame, signals: Sequence[Signal], policy: CanaryPolicy, state: Circumstances) -> Ruling:
    """What the signals, health and exposure say, unless that rests on one user or is about to change."""

    def gather(runs: pl.DataFrame, now: int = state.known_until) -> list[Evidence]:
        return list(evidence.gather(runs, signals, policy, now, policy.false_abort_rate))

    found = gather(observations)
    user = influence.on_abort(observations, found, gather)
    sets_aside = user is not None and not state.one_user_may_decide
    ruling = _by_signals(observations, found, policy, state, signals_abort=not sets_aside)
    if sets_aside and not any(each.crossed_after and each.against[-1] > 0 for each in found):
        # Other users' runs have since outweighed theirs.
        user = None
    if ruling.decision != "abort" and not state.already_promoted:
        owed = list(_open_obligations(observations, policy, state, gather if ruling.decision == "promote" else None))
        ruling = ruling.held(owed) if owed else ruling
    if ruling.decision == "promote" and not state.already_promoted:
        user = user or influence.on_promotion(observations, found, gather, -math.log(policy.false_promote_rate))
        telling = ~pl.col("partial") & ~finality.is_open(observations, policy, state.known_until)
        if ruling.counted < ruling.runs and (
            coming := _about_to_abort(gather(observations.filter(telling), END_OF_TIME))
        ):
            ruling = ruling.held(coming)
    ruling = replace(ruling, deciding_user=user, ineligible=len(observations.filter("is_canary", eligible=False)))
    return ruling.held() if user and not state.one_user_may_decide else ruling


def without_findings_of(
    doubted: list[str],
    observations: pl.DataFrame,
    signals: Sequence[Signal],
    policy: CanaryPolicy,
    state: Circumstances,
) -> Ruling:
    """In place of an abort: one that stands with these runs' findings unknown, and otherwise a hold."""
    is_doubted = pl.col("run_id").is_in(doubted) & pl.col("is_canary")
    values = [f"value {number}" for number, signal in enumerate(signals) if signal.metric.reads_findings]
    unknown = observations.with_columns(pl.when(~is_doubted).then(name).alias(name) for name in values)
    sentence = (
        f"Run {doubted[0]}: it seems to break a rule, but a run without its top span may be a turn of its "
        "conversation that shows otherwise."
    )
    reason = Reason("unplaced_turns", "hold", "unplaced_turns", sentence, len(doubted))
    return decide(unknown, signals, policy, state).held([replace(reason, example_runs=doubted[:MOST_EXAMPLES])])


def _by_signals(
    observations: pl.DataFrame, found: list[Evidence], policy: CanaryPolicy, state: Circumstances, signals_abort: bool
) -> Ruling:
    own = observations.filter("is_canary")
    settled = settled_prefix(own, policy, state.known_until, outcomes=True, findings=True)
    counted, eligible = len(settled), int(settled["eligible"].sum())
    crossed = sorted(((each.runs["start"][n - 1], i, n) for i, each in enumerate(found) if (n := each.crossed_after)))
    troubles = list(health.troubles(own, policy, state))
    aborts = [verdicts.describe(found[i], "abort", up_to=n) for _, i, n in crossed[:_MOST_REASONS] if signals_abort]
    aborts += [trouble for trouble in troubles if trouble.decision == "abort"]
    if aborts:
        return Ruling("abort", aborts, len(own), counted)

    elapsed = (state.now - state.since) / SECOND
    blocked = [*troubles, *_preconditions(own, policy, state), *_below_minimum(policy.exposure, eligible, elapsed)]
    wholes = [each for each in found if each.promotes]
    shown = [holds.progress(each, observations, policy, state.known_until) for each in wholes]
    if all(each.signal.allows_none for each in wholes) and not (policy.exposure.min_runs and counted):
        sentence = "Promotion needs a canary.abort_on signal that allows some bad runs, or canary.exposure.min_runs."
        shown.append(Reason("signals", "hold", "signals", sentence))
    reached = _at_maximum(policy.exposure, counted, elapsed)
    if not blocked and all(reason.decision == "promote" for reason in shown):
        enough = Reason("exposure", "promote", "runs", f"None of {count(counted, 'run')} broke a blocker.", counted)
        return Ruling("promote", shown or [enough], len(own), counted, at_maximum=reached)
    if reached:
        # Running out of time is no reason to overlook broken evidence, or to promote on none.
        unfounded = blocked or not counted or any(each.is_blind for each in wholes)
        decision = "hold" if policy.exposure.at_max == "promote" and unfounded else policy.exposure.at_max
        return Ruling(decision, [replace(reached, decision=decision), *blocked, *shown], len(own), counted)
    return Ruling("hold", [*blocked, *shown], len(own), counted)


def _about_to_abort(found: list[Evidence]) -> list[Reason]:
    """`found` takes in the runs that are too young to count, with all that is unknown of them in their favour."""
    past = (
        verdicts.describe(each, "abort")
        for each in found
        if each.signal.metric.category != "evidence" and len(each.against) and each.against[-1] >= each.abort_at
    )
    return [
        replace(
            each,
            id="recent_runs",
            decision="hold",
            reason=f"With the runs too recent to count, {each.reason}",
            evidence=None,
        )
        for each in islice(past, 1)
    ]


def _preconditions(own: pl.DataFrame, policy: CanaryPolicy, state: Circumstances) -> Iterator[Reason]:
    if policy.require_gate and not state.passed_offline_gate:
        yield Reason(
            "offline_gate",
            "hold",
            "offline_gate",
            "The release has not passed this contract's offline gate on all its runs.",
        )
    can_be_met = finality.blocker_is_open(own, policy, state.known_until)
    if len(suspects := own.filter(~can_be_met).drop_nulls("broken_blocker")):
        run_id, rule = suspects.select("run_id", "broken_blocker").row(0)
        sentence = f"Run {run_id} seems to break the blocker {rule}; that aborts once no later span can undo it."
        yield Reason(rule, "hold", f"rules.{rule}", sentence, len(suspects), limit=0, example_runs=[run_id])
    yield from unchecked_blockers(own.filter(~finality.is_open(own, policy, state.known_until)), policy)


def _open_obligations(
    observations: pl.DataFrame,
    policy: CanaryPolicy,
    state: Circumstances,
    gather: Callable[[pl.DataFrame], list[Evidence]] | None,
) -> Iterator[Reason]:
    """A rule that a later turn may still meet holds a promotion, unless that was earned before its run began.

    Under steady traffic some conversation always owes something. Without `gather`, no promotion has been earned.
    """
    owing = observations.filter("is_canary", finality.is_open(observations, policy, state.known_until))
    if owing.is_empty():
        return
    run_id, began = owing.select("run_id", "start").row(0)
    if gather:
        before = observations.filter(pl.col("start") <= began - int(policy.max_run_time * SECOND))
        lacks = _below_minimum(
            policy.exposure, len(before.filter("is_canary", "eligible")), (began - state.since) / SECOND
        )
        promote_at = -math.log(policy.false_promote_rate)
        if not any(lacks) and all(each.is_within(promote_at) for each in gather(before) if each.promotes):
            return
    sentence = (
        f"Run {run_id} has yet to meet a rule, and a later turn of its conversation may do so. It counts as broken "
        f"once the conversation has been silent for {duration(policy.conversation_timeout)}."
    )
    examples = owing["run_id"].head(MOST_EXAMPLES).to_list()
    yield Reason("open_conversations", "hold", "open_conversations", sentence, len(owing), example_runs=examples)


def unchecked_blockers(own: pl.DataFrame, policy: CanaryPolicy) -> Iterator[Reason]:
    for column in (name for name in own.columns if name.startswith(UNCHECKED)):
        rule, most = column.removeprefix(UNCHECKED), policy.health.max_trace_loss
        unchecked, applicable = own["run_id"].filter(own[column]), own[column].count()
        if len(unchecked) and (share := len(unchecked) / applicable) > most:
            sentence = (
                f"The blocker {rule} cannot be checked on {len(unchecked):,} of the {count(applicable, 'run')} "
                "that it applies to, which is more than health.max_trace_loss allows."
            )
            examples = unchecked.head(MOST_EXAMPLES).to_list()
            yield Reason(rule, "hold", f"rules.{rule}", sentence, share, limit=most, example_runs=examples)


def _below_minimum(exposure: Exposure, runs: int, seconds: float) -> Iterator[Reason]:
    for name, value, least in (("runs", runs, exposure.min_runs), ("seconds", seconds, exposure.min_duration)):
        if least is not None and value < least:
            sentence = (
                f"Promotion needs an exposure of {_amount(least, name)}, and it has had {_amount(int(value), name)}."
            )
            yield Reason("min_exposure", "hold", name, sentence, value, limit=least)


def _amount(value: float, unit: str) -> str:
    return count(int(value), "counted run") if unit == "runs" else duration(max(value, 0))


def _at_maximum(exposure: Exposure, runs: int, seconds: float) -> Reason | None:
    for name, value, most in (("runs", runs, exposure.max_runs), ("seconds", seconds, exposure.max_duration)):
        if most is not None and value >= most:
            sentence = f"The maximum exposure of {_amount(most, name)} is reached, with promotion not earned."
            return Reason("max_exposure", "hold", name, sentence, value, limit=most)
    return None
