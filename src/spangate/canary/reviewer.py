"""Put a canary's scored runs through the evidence checks, no more often than its decisions need."""

from dataclasses import replace
from functools import partial

import polars as pl

from spangate.canary import evidence, traffic, verdicts
from spangate.canary.canary import Canary
from spangate.canary.observations import settled_prefix
from spangate.canary.scored_runs import ScoredRuns
from spangate.canary.tracker import ObservationTracker
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.evidence.concern import Concern
from spangate.evidence.review import Review, review
from spangate.evidence.rollout_facts import DecidingUser, RolloutFacts
from spangate.evidence.subject import Subject
from spangate.gate.release import runs_of
from spangate.scoring.sample import Sample
from spangate.store.losses import Loss

# While no decision waits for it, reviewing takes at most this share of the time.
_MOST_BUSY = 0.05
_LOSSES_EVERY_S = 10


class Reviewer:
    """For one tracker, and one thread."""

    def __init__(self, tracker: ObservationTracker) -> None:
        self.tracker = tracker
        self._found = Review()
        self._reviewed: tuple[object, ...] = ()
        self._user: DecidingUser | None = None
        self._next_turn = self._next_losses = 0.0
        self._losses: list[Loss] = []

    def review(self, canary: Canary, now: int, user: DecidingUser | None = None, urgent: bool = True) -> Review:
        """Unless it is `urgent`, the answer may be from a few seconds ago."""
        started, policy = clock.monotonic(), canary.contract.canary
        observations, scored = self.tracker.observations, self.tracker.scored
        old = settled_prefix(observations, policy, now, outcomes=False, findings=False)
        settled = settled_prefix(observations.filter("is_canary"), policy, now, outcomes=True, findings=False)["run_id"]
        if urgent or started >= self._next_losses:
            self._next_losses = started + _LOSSES_EVERY_S
            try:
                self._losses = self.tracker.losses()
            except (SpangateError, OSError) as error:
                self._next_losses = started
                return _unchecked(error, "The canary goes on once the store can be read.")
        current = (scored, self.tracker.left_out, len(old), len(settled), canary.weights, self._losses)
        if user != self._user or (current != self._reviewed and (urgent or started >= self._next_turn)):
            # Once it is promoted, the flag sends it every user.
            weights = [(clock.microseconds(since), weight) for since, weight in canary.weights]
            weights += [(clock.microseconds(canary.decided_at), 1)] if canary.decided_at else []
            facts = RolloutFacts(
                settled=settled,
                backdated=observations.filter("is_canary", "backdated")["run_id"].to_list(),
                deciding_user=user,
                states_weight=any(weight < 1 for _, weight in canary.weights),
                share_mismatch=traffic.share_mismatch(old, sorted(weights), policy.max_run_time),
                uncompared=list(traffic.uncompared_slices(old, self.tracker.signals)),
            )
            self._found, self._reviewed, self._user = self._review(scored, facts, now), current, user
            self._next_turn = started + (clock.monotonic() - started) / _MOST_BUSY
        return self._found

    def _review(self, scored: ScoredRuns, facts: RolloutFacts, now: int) -> Review:
        canary, both = self.tracker.canary, Sample.of(scored.table())
        release, baseline = canary.declaration.release, canary.declaration.baseline
        others = runs_of(both, baseline) if baseline else None
        left_out, alone = self.tracker.left_out.table(), partial(self._passes_alone, both, now)
        try:
            runs = runs_of(both, release)
            subject = Subject(canary.contract, release, runs, others, left_out, passes_alone=alone, rollout=facts)
            return review(replace(subject, losses=self._losses))
        except SpangateError as error:
            return _unchecked(error, "Correct the contract, and declare a new canary.")

    def _passes_alone(self, both: Sample, now: int, agents_runs: Sample) -> bool:
        """Whether one agent's runs, beside its own in the baseline, are within each signal's limit as observed."""
        agent = agents_runs.select(agent="agent")["agent"][0]
        ids = both.select(run_id="run_id", agent="agent").filter(pl.col("agent").eq_missing(agent))["run_id"]
        observations, policy = (
            self.tracker.observations.filter(pl.col("run_id").is_in(ids.implode())),
            self.tracker.canary.contract.canary,
        )
        for found in evidence.gather(observations, self.tracker.signals, policy, now, policy.false_abort_rate):
            if found.crossed_after:
                return False
            seen, sign = verdicts.describe(found, "hold"), 1 if found.signal.high_is_bad else -1
            if (
                found.promotes
                and seen.value is not None
                and seen.limit is not None
                and sign * (seen.value - seen.limit) > 0
            ):
                return False
        return True


def _unchecked(error: Exception, fix: str) -> Review:
    """A check that fails must not stand in the way of an abort."""
    cause = f"The evidence could not be checked: {str(error).rstrip('.')}."
    return Review({"evidence_error": Concern("doubt", cause, fix)})
