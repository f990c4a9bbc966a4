"""Decide every canary from its observations, and raise and resolve the alerts of standing monitors."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from spangate.canary import decision, monitoring, retries, signals
from spangate.canary.canary import Canary
from spangate.canary.decision import Ruling
from spangate.canary.health import Circumstances
from spangate.canary.registry import Registry
from spangate.canary.reviewer import Reviewer
from spangate.canary.tracker import ObservationTracker
from spangate.canary.watermarks import Progress, ReceiverWatermarks, input_versions
from spangate.contract.canary import Exposure
from spangate.core import clock
from spangate.core.clock import SECOND
from spangate.evidence.reason import Reason
from spangate.evidence.rollout_checks import ONE_USER_DECIDES
from spangate.gate import decisions
from spangate.gate.release import doubts_of
from spangate.reports.canary import CanaryReport, Decision
from spangate.store.store import Store
from spangate.store.writer import Writer

_logger = logging.getLogger(__name__)
# A canary with many runs takes longer to decide on, so it is decided on less often: at most this share of the time.
_MOST_BUSY = 0.1
# With nothing new, runs still start to count as they age. All canaries together spend this share of the time on that.
_MOST_BUSY_AGEING, _AGEING_EVERY_S = 0.02, 1
# Once no run is left to age, deciding again only updates the seconds that reasons quote.
_SETTLED_EVERY_S = 30
# Under steady traffic something is always unread. A promotion then waits until it has stood this many times as long
# as scoring is behind: a few seconds as a rule, and longer behind a backlog.
_STANDS_FOR_LAGS = 4
_NOT_YET = Ruling("hold", [Reason("starting", "hold", "runs", "Its runs are being read.")])


@dataclass(frozen=True)
class Tracked:
    # None if its runs cannot be read.
    tracker: ObservationTracker | None
    # The tracker holds at least this much.
    progress: Progress


@dataclass(frozen=True)
class _Turn:
    """The last time that a canary was decided on."""

    inputs: tuple[object, ...]
    scored_until: int
    began: float
    took_s: float


class Supervisor:
    """`decide` belongs to a thread that does no scoring, so that it can report a stalled pipeline."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        watermarks: ReceiverWatermarks,
        writer: Writer,
        tracking: Callable[[Canary], Tracked | None],
    ) -> None:
        self._store, self._registry, self._watermarks, self._writer = store, registry, watermarks, writer
        self._tracking = tracking
        self._started = clock.now_us()
        # Each decision that waits for unread data, and when it was first earned.
        self._unconfirmed: dict[str, tuple[Decision, int]] = {}
        self._rulings: dict[str, Ruling] = {}
        self._reviewers: dict[str, Reviewer] = {}
        self._turns: dict[str, _Turn] = {}

    @property
    def awaits_data(self) -> bool:
        return bool(self._unconfirmed)

    def ruling(self, canary: Canary) -> Ruling:
        return self._rulings.get(canary.name, _NOT_YET)

    def report(self, canary: Canary) -> CanaryReport:
        return report(canary, self.ruling(canary) if canary.is_watched else None)

    def suspect(self, name: str) -> None:
        """A run that the observations may lack seems to break a blocker, so a promotion starts its wait again."""
        if awaiting := self._unconfirmed.get(name):
            self._unconfirmed[name] = (awaiting[0], clock.now_us()) if awaiting[0] == "promote" else awaiting

    def decide(self) -> None:
        every = self._registry.all()
        current = {canary.name for canary in tracked(every)}
        watched = {canary.name for canary in every if canary.is_watched}
        self._turns = {name: turn for name, turn in self._turns.items() if name in current}
        self._reviewers = {name: reviewer for name, reviewer in self._reviewers.items() if name in watched}
        for name in self._unconfirmed.copy().keys() - watched:
            self._unconfirmed.pop(name, None)
        ageing_every_s = max(_AGEING_EVERY_S, sum(turn.took_s for turn in self._turns.values()) / _MOST_BUSY_AGEING)
        for canary in every:
            if canary.name in current:
                self._take_turn(canary, ageing_every_s)
            elif canary.alerts:
                self._alert(canary, {})

    def _take_turn(self, canary: Canary, ageing_every_s: float) -> None:
        found = self._tracking(canary) or Tracked(None, Progress(0))
        tracker, progress = found.tracker, found.progress
        if tracker and not tracker.serves(canary):
            tracker = None
        listening_since = max(
            self._started, clock.microseconds(canary.declared_at), self._watermarks.view.listening_since
        )
        began, last = clock.monotonic(), self._turns.get(canary.name)
        inputs = self._inputs(canary, tracker, progress.until, listening_since)
        if last and tracker:
            if inputs != last.inputs or canary.name in self._unconfirmed:
                every_s = last.took_s / _MOST_BUSY
            elif last.scored_until <= tracker.changed_at + _longest_wait(tracker):
                every_s = ageing_every_s
            else:
                every_s = max(ageing_every_s, _SETTLED_EVERY_S)
            if began < last.began + every_s:
                return
        if canary.closed_at is None:
            self._decide(canary, tracker, progress, listening_since)
        elif tracker:
            observed = (tracker.observations, tracker.signals)
            firing = monitoring.alerts(*observed, canary.contract, progress.until, canary.alerts)
            if self._awaits_retries(canary, progress.until):
                firing = {
                    key: reason
                    for key, reason in firing.items()
                    if key in canary.alerts or not retries.may_be_undone(reason, *observed)
                }
            self._alert(canary, firing)
        if tracker:
            self._turns[canary.name] = _Turn(inputs, progress.until, began, clock.monotonic() - began)

    def _awaits_retries(self, canary: Canary, scored_until: int) -> bool:
        return scored_until < self._watermarks.retries_until(canary)

    def _inputs(
        self, canary: Canary, tracker: ObservationTracker | None, until: int, listening_since: int
    ) -> tuple[object, ...]:
        """What a ruling depends on, apart from the age of runs. Each time limit counts by whether it has passed."""
        awaits_retries = self._awaits_retries(canary, until)
        if tracker is None or tracker.monitors:
            return (tracker, tracker and tracker.changed_at, awaits_retries)
        policy, now, since = canary.contract.canary, clock.now_us(), clock.microseconds(canary.since)
        limits = (
            (now - max(until, listening_since), policy.health.max_scorer_lag),
            (until - max(tracker.last_heard, since, listening_since), policy.health.max_silence),
            (now - since, policy.exposure.min_duration),
            (now - since, policy.exposure.max_duration),
        )
        passed = [limit is not None and elapsed > limit * SECOND for elapsed, limit in limits]
        gates = policy.require_gate and self._store["decisions"].snapshot().version
        return (tracker, tracker.changed_at, canary.decision, canary.weights, gates, awaits_retries, *passed)

    def _decide(
        self, canary: Canary, tracker: ObservationTracker | None, progress: Progress, listening_since: int
    ) -> None:
        if tracker:
            if canary.name not in self._reviewers or self._reviewers[canary.name].tracker is not tracker:
                self._reviewers[canary.name] = Reviewer(tracker)
            reviewer = self._reviewers[canary.name]
            ruling = rule_on(self._store, canary, tracker, listening_since, progress.until, reviewer)
            self._registry.note(canary.name, ruling.caveats)
            if ruling.decision not in ("hold", canary.decision) and self._awaits_retries(canary, progress.until):
                until = self._watermarks.retries_until(canary)
                ruling = retries.held(ruling, tracker.observations, tracker.signals, until)
        else:
            ruling = _stalled(canary, max(progress.until, listening_since))
        ruling = self._rulings[canary.name] = self._confirmed(canary, ruling, progress)
        if ruling.decision == "abort":
            self._registry.abort(canary.name, ruling.reasons)
        elif ruling.decision == "promote" and canary.decision == "hold":
            self._registry.promote(canary.name, ruling.reasons)

    def _confirmed(self, canary: Canary, ruling: Ruling, progress: Progress) -> Ruling:
        """Hold a promotion or an abort while unread data could change it."""
        view, now = self._watermarks.view, clock.now_us()
        promotes = ruling.decision == "promote" and canary.decision == "hold"
        times_out = ruling.decision == "abort" and ruling.reasons[0].id == "max_exposure"
        # Runs count as of `until`, though the builder may have put off spans that came before then.
        lacks_spans = (
            ruling.decision == "abort"
            and progress.complete_until < progress.until
            and all(reason.id != "scorer_lag" for reason in ruling.reasons)
        )
        if not (promotes or times_out or lacks_spans):
            self._unconfirmed.pop(canary.name, None)
            return ruling
        awaiting, earned_at = self._unconfirmed.setdefault(canary.name, (ruling.decision, now))
        if awaiting != ruling.decision:
            _, earned_at = self._unconfirmed[canary.name] = (ruling.decision, now)
        # The log first: rows leave it only once they are in the tables.
        all_read = not self._writer.uncommitted_bytes and progress.versions == input_versions(self._store)
        if view.until is None and all_read and progress.deferred_since is None:
            return ruling
        # A gate with no receiver has no traffic to wait out, and needs only to have read past the ruling.
        has_traffic = view.until is None or view.slowest is not None
        lags = _STANDS_FOR_LAGS if promotes and has_traffic else 1
        if now - earned_at >= lags * (now - progress.complete_until):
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
    if ruling.decision == "abort" and (doubted := _resting_on_unplaced_turns(tracker)):
        ruling = decision.without_findings_of(doubted, tracker.observations, tracker.signals, policy, state)
    decides = ruling.decision not in ("hold", canary.decision)
    found = (reviewer or Reviewer(tracker)).review(canary, state.known_until, ruling.deciding_user, urgent=decides)
    return replace(ruling.held(doubts_of(found, "hold")) if found.doubts else ruling, caveats=found.to_json())


def _resting_on_unplaced_turns(tracker: ObservationTracker) -> list[str]:
    if not any(signal.metric.reads_findings for signal in tracker.signals):
        return []
    return tracker.unplaced.doubted(tracker.scored.table(), tracker.selection)


def may_take_traffic(store: Store, canary: Canary) -> bool:
    return not canary.contract.canary.require_gate or passed_gate(store, canary)


def passed_gate(store: Store, canary: Canary) -> bool:
    return decisions.latest(store, canary.contract.hash, canary.declaration.release, canary.declaration.agent) == "pass"


def report(canary: Canary, ruling: Ruling | None) -> CanaryReport:
    """A decision's reasons are those that it was made for. `signals` are as they stand now."""
    if ruling is None:
        return canary.to_json() | {"runs": None, "counted_runs": None, "ineligible_runs": None, "signals": []}
    # A signal that has passed is no reason to hold, so it comes after those that are.
    reasons = sorted(ruling.reasons, key=lambda reason: reason.decision == "promote")
    current = [reason.to_json() for reason in (*_missing_baseline(canary), *reasons)]
    found = canary.to_json() | {"runs": ruling.runs, "counted_runs": ruling.counted, "signals": current}
    found["ineligible_runs"] = ruling.ineligible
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


def _longest_wait(tracker: ObservationTracker) -> int:
    """The microseconds after its arrival by which a run has stopped changing a ruling."""
    contract = tracker.canary.contract
    waits = (contract.canary.max_run_time, contract.canary.outcome_deadline, contract.canary.settle)
    return int((sum(waits) + (contract.monitor.window if tracker.monitors else 0)) * SECOND)


def tracked(canaries: list[Canary]) -> list[Canary]:
    """Those being watched, and for each release the last to have closed, unless another is watched or it aborted.

    Also each monitor of its own that has not been stopped.
    """
    latest = {
        (c.contract.name, c.declaration.release, c.declaration.environment, c.declaration.agent): c
        for c in canaries
        if not c.is_monitor
    }
    monitors = [canary for canary in canaries if canary.is_monitor and not canary.stopped_at]
    closed = [canary for canary in latest.values() if canary.closed_at is not None and canary.decision != "abort"]
    return [*(canary for canary in canaries if canary.is_watched), *closed, *monitors]


def _stalled(canary: Canary, since: int) -> Ruling:
    """For a canary whose runs have not been read yet, or cannot be."""
    health, lag = canary.contract.canary.health, (clock.now_us() - since) / SECOND
    if lag <= health.max_scorer_lag:
        return _NOT_YET
    verdict: Decision = "abort" if "scorer_lag" in health.abort_on else "hold"
    sentence = f"Scoring is {lag:,.0f} s behind."
    return Ruling(verdict, [Reason("scorer_lag", verdict, "scorer_lag", sentence, lag, limit=health.max_scorer_lag)])
