"""Whether a canary's evidence can be trusted. Any trouble blocks promotion, and may be set to abort."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from spangate.canary.observations import settled_prefix
from spangate.contract.canary import CanaryPolicy
from spangate.core.clock import SECOND
from spangate.core.messages import count
from spangate.evidence.reason import Reason, shown
from spangate.scoring.sample import MOST_EXAMPLES

# A share of lost runs aborts only on this many, so that one stray outcome cannot.
_ENOUGH_LOST_TO_ABORT = 20


@dataclass(frozen=True)
class Circumstances:
    """What a decision depends on besides the observations. Times are microseconds."""

    now: int
    # When the canary began to cover runs, and when this process began to listen for them.
    since: int = 0
    listening_since: int = 0
    # The observations hold everything that was acknowledged before this.
    scored_until: int | None = None
    # Runs whose outcome came and whose spans did not.
    lost: list[str] = field(default_factory=list)
    # Runs of the canary's service that lack the span that would say whose they are.
    unclaimed: list[str] = field(default_factory=list)
    passed_offline_gate: bool = False
    already_promoted: bool = False
    # The contract accepts that one user or conversation may decide.
    one_user_may_decide: bool = False

    @property
    def known_until(self) -> int:
        return self.now if self.scored_until is None else min(self.now, self.scored_until)


def troubles(own: pl.DataFrame, policy: CanaryPolicy, state: Circumstances) -> Iterator[Reason]:
    """`own` leaves out the baseline. Shares of runs abort through signals, which test them properly."""
    health = policy.health

    def trouble(name: str, sentence: str, value: float, limit: float, runs: list[str], aborts: bool = True) -> Reason:
        decision = "abort" if aborts and name in health.abort_on else "hold"
        return Reason(name, decision, name, sentence, value, limit=limit, example_runs=runs[:MOST_EXAMPLES])

    old = settled_prefix(own, policy, state.known_until, outcomes=False, findings=False)
    partial = [*old.filter("partial")["run_id"], *state.unclaimed]
    total = len(old) + len(state.unclaimed) + len(state.lost)
    if total and (share := (len(partial) + len(state.lost)) / total) > health.max_trace_loss:
        sentence = (
            f"Traces are being lost: of {count(total, 'run')}, {len(partial):,} are partial and {len(state.lost):,} "
        )
        sentence += f"have an outcome but no spans, above the maximum of {shown(health.max_trace_loss)}."
        aborts = len(state.lost) >= max(_ENOUGH_LOST_TO_ABORT, 2 * health.max_trace_loss * total)
        examples = [*partial[:MOST_EXAMPLES], *state.lost]
        yield trouble("trace_loss", sentence, share, health.max_trace_loss, examples, aborts)

    due = settled_prefix(own, policy, state.known_until, outcomes=True, findings=False).filter("eligible")
    missing = due.filter("awaits_outcome")["run_id"]
    if len(due) and (share := len(missing) / len(due)) > health.max_missing_outcomes:
        sentence = f"{len(missing):,} of {count(len(due), 'run')} had no outcome by the deadline, "
        sentence += f"above the maximum of {shown(health.max_missing_outcomes)}."
        yield trouble(
            "missing_outcomes", sentence, share, health.max_missing_outcomes, [*missing.head(MOST_EXAMPLES)], False
        )

    last_heard = max(own.select(pl.col("received").max()).item() or 0, state.since, state.listening_since)
    if (quiet := (state.known_until - last_heard) / SECOND) > health.max_silence:
        yield trouble("silence", f"No span of this release has come for {quiet:,.0f} s.", quiet, health.max_silence, [])

    if (lag := (state.now - max(state.known_until, state.listening_since)) / SECOND) > health.max_scorer_lag:
        yield trouble("scorer_lag", f"Scoring is {lag:,.0f} s behind.", lag, health.max_scorer_lag, [])

    if len(crashed := own.filter("crashed")["run_id"]):
        sentence = f"A rule crashed on {count(len(crashed), 'run')}."
        yield trouble("rule_errors", sentence, len(crashed), 0, [*crashed.head(MOST_EXAMPLES)])
