"""Keep every canary's observations current, and act on what they show."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow.compute as pc

from spangate.canary import decision, monitoring, signals
from spangate.canary.canary import Canary
from spangate.canary.decision import Ruling
from spangate.canary.health import Circumstances
from spangate.canary.registry import Registry
from spangate.canary.reviewer import Reviewer
from spangate.canary.tracker import ObservationTracker
from spangate.canary.watermarks import ReceiverWatermarks
from spangate.contract.canary import Exposure
from spangate.core import clock
from spangate.core.clock import SECOND
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.evidence.rollout_checks import ONE_USER_DECIDES
from spangate.gate import decisions
from spangate.gate.release import doubts_of
from spangate.reports.canary import CanaryReport, Decision
from spangate.scoring.live import Changes
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder

_logger = logging.getLogger(__name__)
# A canary with many runs takes longer to decide on, so it is decided on less often: at most this share of the time.
_MOST_BUSY = 0.1
# Under steady traffic something is always unread. A promotion then waits until it has stood this many times as long
# as scoring is behind: a few seconds as a rule, and longer behind a backlog.
_STANDS_FOR_LAGS = 4
_NOT_YET = Ruling("hold", [Reason("starting", "hold", "runs", "Its runs are being read.")])


class Supervisor:
    """`feed` and `decide` each belong to one thread, so that a stalled scorer is noticed."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        on_suspects: Callable[[list[str]], None],
        watermarks: ReceiverWatermarks,
        writer: Writer,
    ) -> None:
        self._writer = writer
        self._fed_versions: tuple[int, ...] = ()
        self._watermarks = watermarks
        self._unconfirmed: dict[str, tuple[Decision, int]] = {}
        self._store, self._registry, self._on_suspects = store, registry, on_suspects
        self._started = clock.now_us()
        self._changes = Changes(store, False)
        self._era = _era(store)
        self._trackers: dict[tuple[str, bool], ObservationTracker] = {}
        self._fed_until: dict[str, int] = {}
        self._rulings: dict[str, Ruling] = {}
        self._reviewers: dict[str, Reviewer] = {}
        self._next_turn: dict[str, float] = {}

    def ruling(self, canary: Canary) -> Ruling:
        return self._rulings.get(canary.name, _NOT_YET)

    def report(self, canary: Canary) -> CanaryReport:
        return report(canary, self.ruling(canary) if canary.is_watched else None)

    def tracker_of(self, canary: Canary) -> tuple[ObservationTracker, int] | None:
        """A watched canary's tracker and the time that it is fed up to, once its runs have been read."""
        until, tracker = self._fed_until.get(canary.name), self._trackers.get((canary.name, False))
        return (tracker, until) if tracker and until else None

    def feed(self, until: int) -> None:
        """Build the new runs and take them in. All that was acknowledged before `until` is in the tables."""
        versions = _input_versions(self._store)
        builder.catch_up(self._store)
        if (era := _era(self._store)) != self._era:
            self._era, self._trackers = era, {}
        wanted = {(c.name, c.closed_at is not None): c for c in tracked(self._registry.all())}
        trackers = {key: tracker for key, tracker in self._trackers.items() if key in wanted}
        failures: list[Exception] = []

        def attempt(key: tuple[str, bool], work: Callable[..., None], *arguments: Any) -> None:
            """One canary's failure stops its own clock, and no other's. It is read afresh in the next round."""
            try:
                work(*arguments)
            except (SpangateError, OSError) as error:
                failures.append(error)
                trackers.pop(key, None)

        if not trackers:
            self._changes.skip()
        self._changes.whole_conversations = any(tracker.looks_back for tracker in trackers.values())
        for runs, steps in self._changes.read() if trackers else ():
            releases = set(pc.unique(runs["release"]).to_pylist())
            for key, tracker in list(trackers.items()):
                if not tracker.monitors or len(tracker.observations) or releases & set(tracker.selection.releases):
                    attempt(key, tracker.take, runs, steps())
        for key, tracker in list(trackers.items()):
            attempt(key, tracker.take_outcomes, self._changes.new_outcomes)
        for key in wanted.keys() - self._trackers.keys():
            trackers[key] = ObservationTracker(self._store, wanted[key], _monitored_since(wanted[key]))
            attempt(key, trackers[key].fill)
        for (name, _), tracker in trackers.items():
            self._fed_until[name] = until
            self._on_suspects(tracker.pop_suspects())
            if tracker.monitors:
                tracker.forget_before(monitoring.window_start(tracker.canary.contract, until))
        self._trackers, self._fed_versions = trackers, versions
        if failures:
            raise failures[0]

    def decide(self) -> None:
        watched = {canary.name: canary for canary in tracked(self._registry.all())}
        self._reviewers = {n: r for n, r in self._reviewers.items() if r.tracker is self._trackers.get((n, False))}
        for canary in self._registry.all():
            if canary.name not in watched:
                self._alert(canary, {})
            elif time.monotonic() >= self._next_turn.get(canary.name, 0):
                started = time.monotonic()
                self._decide(canary)
                self._next_turn[canary.name] = started + (time.monotonic() - started) / _MOST_BUSY

    def _decide(self, canary: Canary) -> None:
        # Read these before the observations, which are then at least as new as they say.
        until, versions = self._fed_until.get(canary.name, 0), self._fed_versions
        tracker = self._trackers.get((canary.name, canary.closed_at is not None))
        if tracker is not None and tracker.monitors:
            self._alert(
                canary, monitoring.alerts(tracker.observations, tracker.signals, canary.contract, until, canary.alerts)
            )
        elif canary.closed_at is None:
            listening_since = max(
                self._started, clock.microseconds(canary.declared_at), self._watermarks.view.listening_since
            )
            if tracker:
                if canary.name not in self._reviewers or self._reviewers[canary.name].tracker is not tracker:
                    self._reviewers[canary.name] = Reviewer(tracker)
                ruling = rule_on(self._store, canary, tracker, listening_since, until, self._reviewers[canary.name])
                self._registry.note(canary.name, ruling.caveats)
            else:
                ruling = _stalled(canary, max(until, listening_since))
            ruling = self._rulings[canary.name] = self._confirmed(canary, ruling, until, versions)
            if ruling.decision == "abort":
                self._registry.abort(canary.name, ruling.reasons)
            elif ruling.decision == "promote" and canary.decision == "hold":
                self._registry.promote(canary.name, ruling.reasons)

    def _confirmed(self, canary: Canary, ruling: Ruling, until: int, versions: tuple[int, ...]) -> Ruling:
        """Hold a promotion, or an abort for want of evidence, while unread data could change it."""
        view, now = self._watermarks.view, clock.now_us()
        promotes = ruling.decision == "promote" and canary.decision == "hold"
        times_out = ruling.decision == "abort" and ruling.reasons[0].id == "max_exposure"
        if not (promotes or times_out):
            self._unconfirmed.pop(canary.name, None)
            return ruling
        if self._unconfirmed.get(canary.name, ("hold", 0))[0] != ruling.decision:
            self._unconfirmed[canary.name] = (ruling.decision, now)
        # The log first: rows leave it only once they are in the tables.
        if view.until is None and not self._writer.uncommitted_bytes and versions == _input_versions(self._store):
            return ruling
        # A gate with no receiver has no traffic to wait out, and needs only to have read past the ruling.
        has_traffic = view.until is None or view.slowest is not None
        lags = _STANDS_FOR_LAGS if promotes and has_traffic else 1
        if now - self._unconfirmed[canary.name][1] >= lags * (now - until):
            return ruling
        if view.until is None:
            id_, awaited = "unread", "the spans and outcomes that were acknowledged to be read"
        else:
            id_ = "receivers"
            awaited = f"receiver {view.slowest} to commit what it holds" if view.slowest else "word from a receiver"
        waiting = Reason(id_, "hold", id_, f"The decision to {ruling.decision} waits for {awaited}.")
        return replace(ruling, decision="hold", reasons=[waiting, *ruling.reasons])

    def _alert(self, canary: Canary, firing: dict[monitoring.Key, Reason]) -> None:
        for key in firing.keys() - canary.alerts.keys():
            _logger.warning("release %r: %r", canary.declaration.release, firing[key].reason)
            self._registry.alert(canary.name, firing[key], firing=True)
        for key in canary.alerts.keys() - firing.keys():
            self._registry.alert(canary.name, monitoring.resolved(canary.alerts[key]), firing=False)


def rule_on(
    store: Store,
    canary: Canary,
    tracker: ObservationTracker,
    listening_since: int,
    scored_until: int,
    reviewer: Reviewer | None = None,
) -> Ruling:
    policy = canary.contract.canary
    if canary.decision == "promote":
        policy = policy.model_copy(update={"exposure": Exposure()})
    state = Circumstances(
        now=clock.now_us(),
        since=clock.microseconds(canary.since),
        listening_since=listening_since,
        scored_until=scored_until,
        lost=tracker.lost(clock.moment(scored_until)),
        unclaimed=tracker.unclaimed(clock.moment(scored_until)),
        passed_offline_gate=policy.require_gate and passed_gate(store, canary),
        already_promoted=canary.decision == "promote",
        one_user_may_decide=bool(canary.contract.accepts(ONE_USER_DECIDES, None)),
    )
    ruling = decision.decide(tracker.observations, tracker.signals, policy, state)
    decides = ruling.decision not in ("hold", canary.decision)
    found = (reviewer or Reviewer(tracker)).review(canary, state.known_until, ruling.deciding_user, urgent=decides)
    return replace(ruling.held(doubts_of(found, "hold")) if found.doubts else ruling, caveats=found.to_json())


def may_take_traffic(store: Store, canary: Canary) -> bool:
    return not canary.contract.canary.require_gate or passed_gate(store, canary)


def passed_gate(store: Store, canary: Canary) -> bool:
    return decisions.latest(store, canary.contract.hash, canary.declaration.release, canary.declaration.agent) == "pass"


def report(canary: Canary, ruling: Ruling | None) -> CanaryReport:
    """A decision's reasons are those that it was made for. `signals` are as they stand now."""
    if ruling is None:
        return canary.to_json() | {"runs": None, "counted_runs": None, "signals": []}
    current = [reason.to_json() for reason in (*_missing_baseline(canary), *ruling.reasons)]
    found = canary.to_json() | {"runs": ruling.runs, "counted_runs": ruling.counted, "signals": current}
    warnings, accepted = ruling.caveats["warnings"], ruling.caveats["accepted"]
    if not canary.reasons:
        return found | {"reasons": current, "warnings": warnings, "accepted": accepted}
    # A promoted canary keeps the warnings that it was promoted with, and gains any that have come since.
    found["warnings"] = list({each["id"]: each for each in (*found["warnings"], *warnings)}.values())
    found["accepted"] = list({each["id"]: each for each in (*found["accepted"], *accepted)}.values())
    return found


def _missing_baseline(canary: Canary) -> Iterator[Reason]:
    """Known from the declaration alone, so that the first reply says it."""
    comparing = [signal.id for signal in signals.of_canary(canary.contract) if signal.margin]
    if comparing and canary.declaration.baseline is None:
        sentence = f"This canary has no baseline, and cannot be promoted without one for {', '.join(comparing)}. "
        yield Reason("baseline", "hold", "baseline", sentence + "Declare a new canary with --baseline.")


def _input_versions(store: Store) -> tuple[int, ...]:
    return tuple(store[name].snapshot().version for name in ("spans", "logs", "outcomes"))


def _era(store: Store) -> tuple[int, ...]:
    """It changes when runs may have gone, which following the new ones would not show."""
    return tuple(map(store["runs"].mark, ("recipe", "withdrawn")))


def tracked(canaries: list[Canary]) -> list[Canary]:
    """Those being watched, and for each release the last to have closed, unless another is watched or it aborted."""
    latest = {
        (c.contract.name, c.declaration.release, c.declaration.environment, c.declaration.agent): c for c in canaries
    }
    closed = [canary for canary in latest.values() if canary.closed_at is not None and canary.decision != "abort"]
    return [*(canary for canary in canaries if canary.is_watched), *closed]


def _monitored_since(canary: Canary) -> datetime | None:
    if canary.closed_at is None:
        return None
    return max(canary.since, clock.moment(monitoring.window_start(canary.contract, clock.now_us())))


def _stalled(canary: Canary, since: int) -> Ruling:
    """For a canary whose runs have not been read yet, or cannot be."""
    health, lag = canary.contract.canary.health, (clock.now_us() - since) / SECOND
    if lag <= health.max_scorer_lag:
        return _NOT_YET
    verdict: Decision = "abort" if "scorer_lag" in health.abort_on else "hold"
    sentence = f"Scoring is {lag:,.0f} s behind."
    return Ruling(verdict, [Reason("scorer_lag", verdict, "scorer_lag", sentence, lag, limit=health.max_scorer_lag)])
