"""Hold, promote or abort, from a canary's line. Pure: the same line at the same time gives the same answer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from spangate.canary import evidence, health, verdicts
from spangate.canary import line as lines
from spangate.canary.canary import NO_CAVEATS, Caveats, Decision
from spangate.canary.evidence import Evidence
from spangate.canary.health import Circumstances
from spangate.canary.line import SECOND
from spangate.canary.signals import Signal
from spangate.contract.canary import CanaryPolicy, Exposure
from spangate.gate.reason import Reason
from spangate.messages import count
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

    def doubted(self, doubts: list[Reason]) -> "Ruling":
        """A doubt holds a promotion back. It neither causes an abort nor hides one."""
        if not doubts or self.decision == "abort":
            return self
        reasons = [replace(each, decision="hold") if each.id == "max_exposure" else each for each in self.reasons]
        return replace(self, decision="hold", reasons=[*doubts, *filter(None, [self.at_maximum]), *reasons])


def decide(line: pl.DataFrame, signals: Sequence[Signal], policy: CanaryPolicy, state: Circumstances) -> Ruling:
    own = line.filter("is_canary")
    counted = len(lines.entered(own, policy, state.known_until, outcomes=True, findings=True))
    found = list(evidence.gather(line, signals, policy, state.known_until, policy.false_abort_rate))
    crossed = sorted(((each.runs["start"][n - 1], i, n) for i, each in enumerate(found) if (n := each.crossed_after)))
    troubles = list(health.troubles(own, policy, state))
    aborts = [verdicts.describe(found[i], "abort", up_to=n) for _, i, n in crossed[:_MOST_REASONS]]
    aborts += [trouble for trouble in troubles if trouble.decision == "abort"]
    if aborts:
        return Ruling("abort", aborts, len(own), counted)

    elapsed = (state.now - state.since) / SECOND
    blocked = [*troubles, *_preconditions(own, policy, state), *_below_minimum(policy.exposure, counted, elapsed)]
    promote_at = -math.log(policy.false_promote_rate)
    wholes = [each for each in found if each.slice is None and not each.signal.only_aborts]
    shown = [_progress(each, promote_at) for each in wholes]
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


def _progress(found: Evidence, promote_at: float) -> Reason:
    """Promotion needs every signal shown within its limit, so each may use the whole error rate."""
    within = len(found.within) > 0 and found.within[-1] >= promote_at
    return verdicts.describe(found, "promote" if within else "hold", promote_at)


def _preconditions(own: pl.DataFrame, policy: CanaryPolicy, state: Circumstances) -> Iterator[Reason]:
    if policy.require_gate and not state.passed_offline_gate:
        yield Reason("offline_gate", "hold", "offline_gate", "The release has not passed this contract's offline gate.")
    if len(suspects := own.drop_nulls("broken_blocker")):
        run_id, rule = suspects.select("run_id", "broken_blocker").row(0)
        sentence = f"Run {run_id} seems to break the blocker {rule}; that aborts once no later span can undo it."
        yield Reason(rule, "hold", f"rules.{rule}", sentence, len(suspects), limit=0, example_runs=[run_id])
    if "unchecked_blocker" in own.columns:
        old = lines.entered(own, policy, state.known_until, outcomes=False, findings=False)
        unchecked, most = old.drop_nulls("unchecked_blocker"), policy.health.max_trace_loss
        if len(unchecked) and (share := len(unchecked) / len(old)) > most:
            rule, examples = unchecked["unchecked_blocker"][0], unchecked["run_id"].head(MOST_EXAMPLES).to_list()
            sentence = (
                f"A blocker, such as {rule}, cannot be checked on {len(unchecked):,} of {count(len(old), 'run')}, "
            )
            sentence += "which is more than health.max_trace_loss allows."
            yield Reason(rule, "hold", f"rules.{rule}", sentence, share, limit=most, example_runs=examples)


def _below_minimum(exposure: Exposure, runs: int, seconds: float) -> Iterator[Reason]:
    for name, value, least in (("runs", runs, exposure.min_runs), ("seconds", seconds, exposure.min_duration)):
        if least is not None and value < least:
            yield Reason(
                "min_exposure",
                "hold",
                name,
                f"{value:,.0f} of at least {least:,.0f} {name} have passed.",
                value,
                limit=least,
            )


def _at_maximum(exposure: Exposure, runs: int, seconds: float) -> Reason | None:
    for name, value, most in (("runs", runs, exposure.max_runs), ("seconds", seconds, exposure.max_duration)):
        if most is not None and value >= most:
            sentence = f"The maximum exposure of {most:,.0f} {name} is reached, with promotion not earned."
            return Reason("max_exposure", "hold", name, sentence, value, limit=most)
    return None
