"""Put a canary's scored runs through the evidence checks, no more often than its decisions need."""

import time

from spangate import clock
from spangate.canary import line as lines
from spangate.canary import traffic
from spangate.canary.canary import Canary
from spangate.canary.feed import Feed
from spangate.canary.scored_runs import ScoredRuns
from spangate.errors import SpangateError
from spangate.evidence.concern import Concern
from spangate.evidence.review import Review, review
from spangate.evidence.rollout_facts import DecidingUser, RolloutFacts
from spangate.evidence.subject import Subject
from spangate.gate.reason import Reason
from spangate.gate.release import runs_of
from spangate.scoring.sample import Sample

# While no decision waits for it, reviewing takes at most this share of the time.
_MOST_BUSY = 0.02


class Reviewer:
    """For one feed, and one thread."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._found = Review()
        self._reviewed: tuple[object, ...] = ()
        self._user: DecidingUser | None = None
        self._next_turn = 0.0

    def review(self, canary: Canary, now: int, user: DecidingUser | None = None, urgent: bool = True) -> Review:
        """Unless it is `urgent`, the answer may be from a few seconds ago."""
        started, policy = time.monotonic(), canary.contract.canary
        line, scored = self.feed.line, self.feed.scored
        old = lines.entered(line, policy, now, outcomes=False, findings=False)
        settled = lines.entered(line.filter("is_canary"), policy, now, outcomes=True, findings=False)["run_id"]
        current = (scored, len(old), len(settled), canary.weights)
        if user != self._user or (current != self._reviewed and (urgent or started >= self._next_turn)):
            # Once it is promoted, the flag sends it every user.
            weights = [(clock.microseconds(since), weight) for since, weight in canary.weights]
            weights += [(clock.microseconds(canary.decided_at), 1)] if canary.decided_at else []
            facts = RolloutFacts(
                settled=settled,
                backdated=line.filter("is_canary", "backdated")["run_id"].to_list(),
                deciding_user=user,
                states_weight=any(weight < 1 for _, weight in canary.weights),
                share_mismatch=traffic.share_mismatch(old, sorted(weights), policy.max_run_time),
                uncompared=list(traffic.uncompared_slices(old, self.feed.signals)),
            )
            self._found, self._reviewed, self._user = self._review(scored, facts), current, user
            self._next_turn = started + (time.monotonic() - started) / _MOST_BUSY
        return self._found

    def _review(self, scored: ScoredRuns, facts: RolloutFacts) -> Review:
        canary, both = self.feed.canary, Sample.of(scored.table())
        release, baseline = canary.declaration.release, canary.declaration.baseline
        others = runs_of(both, baseline) if baseline else None
        try:
            return review(Subject(canary.contract, release, runs_of(both, release), others, rollout=facts))
        except SpangateError as error:
            # A check that fails must not stand in the way of an abort.
            cause = f"The evidence could not be checked: {str(error).rstrip('.')}."
            return Review(
                {"evidence_error": Concern("doubt", cause, "Correct the contract, and declare a new canary.")}
            )


def doubts_of(found: Review) -> list[Reason]:
    return [
        Reason(id_, "hold", "evidence", doubt.message, example_runs=doubt.example_runs)
        for id_, doubt in found.doubts.items()
    ]
