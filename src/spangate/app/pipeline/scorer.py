"""One contract's stage of the pipeline: evaluate what changed once, record the scores, and update its canaries."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime

import pyarrow as pa

from spangate.canary import monitoring, tracker
from spangate.canary.canary import Canary
from spangate.canary.supervisor import Tracked
from spangate.canary.tracker import ChangedRuns, ObservationTracker
from spangate.canary.watermarks import Progress
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.errors import SpangateError, UnavailableError
from spangate.scoring.live import LiveScorer
from spangate.scoring.scored import Scored
from spangate.store.store import Store

# A contract that takes longer than this over one piece of runs has a slow rule, which fewer spans would not cure.
_SLOW_PIECE_S = 5


class ContractScorer:
    """`catch_up` belongs to one thread. It follows the store, so what it has yet to score takes no memory."""

    def __init__(
        self,
        store: Store,
        contract: Contract,
        progress: Progress,
        on_suspects: Callable[[list[str]], None],
        stage: Callable[[str], AbstractContextManager[object]],
    ) -> None:
        """`on_suspects` hears of traces that seem to break a blocker, and `stage` times a block."""
        self.contract, self.progress = contract, progress
        # By the canary's name. Other threads read it, so it is replaced and never changed.
        self.tracked: dict[str, Tracked] = {}
        self._store, self._on_suspects, self._stage = store, on_suspects, stage
        self._trackers: dict[str, ObservationTracker] = {}
        self._scorer: LiveScorer | None = None
        self._made_for: tuple[object, ...] = ()
        self._versions: tuple[int, ...] = ()
        self._shares_facts = True
        self._failures: list[Exception] = []
        self._piece_began: float | None = None
        self._slowest_piece_s = 0.0

    @property
    def is_slow(self) -> bool:
        began = self._piece_began
        return max(self._slowest_piece_s, 0 if began is None else clock.monotonic() - began) > _SLOW_PIECE_S

    def catch_up(self, built: Progress, canaries: list[Canary], records: bool) -> int:
        """Returns the number of runs scored. A contract that only canaries still use `records` no scores."""
        wanted = {canary.name: canary for canary in canaries}
        self._trackers = {
            name: each for name, each in self._trackers.items() if name in wanted and each.serves(wanted[name])
        }
        versions = (*(self._store[name].snapshot().version for name in ("runs", "outcomes")), records)
        scored_runs, self._failures = 0, []
        if versions != self._versions or len(self._trackers) < len(wanted):
            self._piece_began = clock.monotonic()
            try:
                with self._stage("score"):
                    scored_runs = self._score(built, canaries, records)
            finally:
                self._piece_began = None
            self._versions = versions
        self.tracked, self.progress = self._as_of(built, canaries), built
        if self._failures:
            raise self._failures[0]
        return scored_runs

    def _score(self, built: Progress, canaries: list[Canary], records: bool) -> int:
        scorer = self._current_scorer(bool(canaries), records)
        shared = scorer.results if self._shares_facts else None
        new = [canary for canary in canaries if canary.name not in self._trackers]
        for canary in new:
            with self._attempt(canary.name):
                own = ObservationTracker(self._store, canary, _monitored_since(canary), shared)
                self._trackers[canary.name] = own
                own.fill()
        self.tracked = self.tracked | self._as_of(built, new)
        self._piece_began, self._slowest_piece_s = clock.monotonic(), 0
        try:
            scored_runs = scorer.catch_up(self._take) if records else self._follow(scorer)
        except SpangateError as error:
            # A fact that cannot be computed for some run must stop only the canaries of that run's release.
            self._shares_facts &= isinstance(error, UnavailableError) or not canaries
            raise
        for name, own in list(self._trackers.items()):
            with self._attempt(name):
                own.take_outcomes(scorer.changes.new_outcomes)
        return scored_runs

    def _current_scorer(self, has_canaries: bool, records: bool) -> LiveScorer:
        # These marks change when runs may have gone, which following the new ones would not show.
        era = tuple(map(self._store["runs"].mark, ("recipe", "withdrawn")))
        facts = tracker.facts_of(self.contract) if has_canaries and self._shares_facts else set()
        if self._scorer is None or self._made_for != (era, facts, records, self._shares_facts):
            self._scorer, self._trackers = LiveScorer(self._store, self.contract, facts), {}
            if not records:
                self._scorer.changes.skip()
            self._made_for = (era, facts, records, self._shares_facts)
        return self._scorer

    def _follow(self, scorer: LiveScorer) -> int:
        for runs, steps in scorer.changes.read():
            self._take(runs, steps, None)
        return 0

    def _take(self, runs: pa.Table, steps: Callable[[], pa.Table], scored: Scored | None) -> None:
        changed = ChangedRuns(runs, steps, scored if self._shares_facts else None)
        for name, own in list(self._trackers.items()):
            with self._attempt(name), self._stage("canaries"):
                own.take(changed)
        began, self._piece_began = self._piece_began or 0, clock.monotonic()
        self._slowest_piece_s = max(self._slowest_piece_s, self._piece_began - began)

    @contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        """One canary's failure stops its own clock, and no other's. It is read afresh in the next round."""
        try:
            yield
        except Exception as error:
            self._failures.append(error)
            own = self._trackers.pop(name, None)
        else:
            own = self._trackers[name]
        if own and (suspects := own.pop_suspects()):
            self._on_suspects(suspects)

    def _as_of(self, built: Progress, canaries: list[Canary]) -> dict[str, Tracked]:
        tracked = {}
        for canary in canaries:
            if own := self._trackers.get(canary.name):
                if own.monitors:
                    own.forget_before(monitoring.window_start(self.contract, built.until))
                tracked[canary.name] = Tracked(own, built)
            elif before := self.tracked.get(canary.name):
                tracked[canary.name] = Tracked(None, before.progress)
        return tracked


def _monitored_since(canary: Canary) -> datetime | None:
    if canary.closed_at is None:
        return None
    return max(canary.since, clock.moment(monitoring.window_start(canary.contract, clock.now_us())))
