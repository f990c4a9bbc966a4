"""The pipeline: each stage wakes the next, and hands it a `Progress` that says how far the tables are filled.

    writer -> commit -> build -> score, one a contract -> decide
           -> screen -> watch, one a contract -> abort

Each stage has a thread, so a stalled build does not stop commits, nor a slow rule any other contract.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import pyarrow as pa

from spangate.app.pipeline.batching import Batch
from spangate.app.pipeline.scorer import ContractScorer
from spangate.app.pipeline.workers import Job, Worker
from spangate.canary import screen
from spangate.canary.canary import Canary
from spangate.canary.registry import Registry
from spangate.canary.screen import Interest, Picked, Screen
from spangate.canary.supervisor import Supervisor, Tracked, tracked
from spangate.canary.watcher import Watcher
from spangate.canary.watermarks import Progress, ReceiverWatermarks, input_versions
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.core.clock import SECOND
from spangate.maintenance import rebuilding
from spangate.store.receivers import Receiver
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder, tool_prefilter

COMMIT_EVERY_S = 1.0
# After a large commit the next waits twice as long, unless it is full, since larger files need less compaction.
_LARGE_COMMIT_BYTES, _FULL_COMMIT_BYTES = 1 << 20, 32 << 20
# Steady traffic is built and scored this often: as a rule, while a canary is watched, and while a decision awaits it.
LONGEST_WAIT_S, WATCHED_WAIT_S, _AWAITED_WAIT_S = 20.0, 10.0, 2.5
# With this many records unscored, only small requests are taken. With twice as many, none is.
MOST_BEHIND, _SMALL_REQUEST_BYTES = 250_000, 16 << 10
# What falls out of this while the screen is stuck is still found by scoring.
_MOST_UNSCREENED = 128


class Meter(Protocol):
    def stage(self, name: str) -> AbstractContextManager[object]: ...
    def count_failure(self, job: str) -> None: ...
    def count_scored(self, contract: str, runs: int) -> None: ...


@dataclass
class _Lane:
    """What runs for one contract."""

    scorer: ContractScorer
    watcher: Watcher
    scoring: Worker = field(init=False)
    watching: Worker = field(init=False)


class Pipeline:
    """It does nothing by itself until `start`. Without that, `step` runs it on the caller's thread."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        contracts: Callable[[], Iterable[Contract]],
        meter: Meter,
        *,
        receives: bool = True,
        decides: bool = True,
        retry_wait_s: float = 0,
    ) -> None:
        self._store, self._registry, self._contracts, self._meter = store, registry, contracts, meter
        self.receiver = Receiver(store) if store.log_dir else None
        if decides:
            rebuilding.ensure_one_age(store)
        store.absorb_log()
        self.writer = Writer(store)
        self._started = clock.now_us()
        self._committed = self._built = Progress(self._started)
        self._batch, self._is_hurried, self._next_commit = Batch(), False, clock.monotonic()
        self._unscreened: deque[pa.Table] = deque(maxlen=_MOST_UNSCREENED)
        self._screen, self._interests = Screen(), dict[str, Interest]()
        self._lanes: dict[str, _Lane] = {}
        self._receives, self._decides, self._has_threads, self._spans_seen = receives, decides, False, 0
        own_name = self.receiver.name if self.receiver else None
        self.watermarks = ReceiverWatermarks(store, own_name, receives, retry_wait_s)
        self.supervisor = Supervisor(store, registry, self.watermarks, self.writer, self.tracking)
        # Each also runs unprompted, since time passes and other processes write to the store.
        self._committing = self._worker("commit", self._commit, COMMIT_EVERY_S)
        self._building = self._worker("build", self._build, interval_s=2)
        self._screening = self._worker("screen", self._screen_new, interval_s=1, gap_s=0.15)
        deciding = [Job("decide", self._decide), Job("save", registry.save)]
        self._deciding = Worker(deciding, meter.count_failure, interval_s=1, gap_s=0.1)
        self._commit()
        self.watermarks.look()
        if decides:
            builder.keep_spans_in_memory(store)
        self.writer.on_append = self._on_append

    def workers(self) -> Iterator[Worker]:
        """In the order of the flow. The screen is first, since it makes the lanes."""
        if not self._decides:
            yield self._committing
            return
        yield from (self._screening, self._committing, self._building)
        for lane in self._lanes.values():
            yield from (lane.scoring, lane.watching)
        yield self._deciding

    @property
    def lag_s(self) -> float:
        """Of the contract that is furthest behind."""
        until = min([self._built.until, *(lane.scorer.progress.until for lane in self._lanes.values())])
        return (clock.now_us() - until) / SECOND

    def tracking(self, canary: Canary) -> Tracked | None:
        lane = self._lanes.get(canary.contract.hash)
        return lane.scorer.tracked.get(canary.name) if lane else None

    def backpressure(self, request_bytes: int) -> str | None:
        """Why a sender should retry later. Refusing spans would not help a stage that fails or has a slow rule."""
        if not self._decides or self._building.is_failing:
            return None
        lanes = (lane for lane in self._lanes.values() if not (lane.scorer.is_slow or lane.scoring.is_failing))
        behind = self._batch.total - min([self._built.records, *(lane.scorer.progress.records for lane in lanes)])
        most = MOST_BEHIND * (2 if request_bytes <= _SMALL_REQUEST_BYTES else 1)
        return f"scoring is {behind:,} records behind" if behind > most else None

    def expect_retry(self) -> None:
        """A sender was told to retry, so spans are missing that will still come."""
        self.watermarks.missed_until = now = clock.now_us()
        if self.receiver:
            self.receiver.missed_until = now

    def start(self) -> None:
        self._has_threads = True
        for worker in list(self.workers()):
            worker.start()

    def step(self, hurry: bool = True) -> None:
        """Run each stage once. With `hurry`, that deals with all that was acknowledged, however young the batch."""
        self._is_hurried = hurry
        for worker in self.workers():
            worker.step()

    def stop(self) -> None:
        """Each stage finishes what the one before it left."""
        self._is_hurried = True
        for worker in self.workers():
            worker.stop()

    def notice_canaries(self) -> None:
        """A canary was declared or has changed."""
        self._screening.wake()
        self._deciding.wake()

    def _worker(self, name: str, work: Callable[[], object], interval_s: float, gap_s: float = 0) -> Worker:
        return Worker([Job(name, work)], self._meter.count_failure, interval_s, gap_s, name in ("build", "score"))

    def _on_append(self, tables: Mapping[str, pa.Table]) -> None:
        records = sum(rows.num_rows for rows in tables.values())
        self._batch.add(records, sum(rows.get_total_buffer_size() for rows in tables.values()))
        self._committing.wake(self._commit_due_in())
        if "spans" in tables and self._decides and any(c.is_watched for c in self._registry.last_known()):
            self._unscreened.append(tables["spans"])
            self._screening.wake()

    def _commit_due_in(self) -> float:
        is_full = self.writer.uncommitted_bytes >= _FULL_COMMIT_BYTES
        return 0 if is_full or self._is_hurried else self._next_commit - clock.monotonic()

    def _commit(self) -> None:
        records, size, began = self._batch.total, self.writer.uncommitted_bytes, clock.monotonic()
        if size and (wait_s := self._commit_due_in()) > 0:
            self._committing.wake(wait_s)
            return
        # Should this fail, it is due again at once.
        self._next_commit = began
        with self._meter.stage("commit") if size else nullcontext():
            if self.receiver:
                self.receiver.commit(self.writer)
            else:
                self.writer.commit()
        if size:
            self._next_commit = began + COMMIT_EVERY_S * (2 if size >= _LARGE_COMMIT_BYTES else 1)
        self._committed = Progress(self.writer.committed_until, records)
        self._building.wake()

    def _build(self) -> None:
        # These before the tables, which are then at least as new as they say.
        committed = replace(self._committed, until=self.watermarks.view.limit(self._committed.until))
        versions, now = input_versions(self._store), clock.now_us()
        if not self._receives:
            # A gate hears of no appends, and sees traffic only in the tables.
            stored = sum(file.rows for file in self._store["spans"].snapshot().files.values())
            if stored > self._spans_seen:
                self._batch.add(stored - self._spans_seen, 0)
            self._spans_seen = stored
        config = builder.stored_config(self._store).fingerprint
        longest_wait_s, deferred_before = self._patience(now)
        if versions != self._built.versions or builder.deferred(self._store).has_due(now, deferred_before):
            if not self._is_hurried and (wait_s := self._batch.due_in(longest_wait_s)) > 0:
                self._building.wake(wait_s)
                return
            self._batch.take()
            with self._meter.stage("build"):
                for _ in builder.build_due(self._store, deferred_before=deferred_before):
                    self._wake_scorers()
            self._batch.finish()
        else:
            # Another process may have changed how runs are built.
            for _ in builder.build_due(self._store):
                pass
        deferred_since = builder.deferred(self._store).since
        self._built = replace(committed, versions=versions, deferred_since=deferred_since, config=config)
        self._wake_scorers()
        for lane in self._lanes.values():
            lane.watching.wake(lane.watcher.due_in(self._built.complete_until))

    def _patience(self, now: int) -> tuple[float, int]:
        """How many seconds a batch may gather, and the time before which no open run may stay unbuilt."""
        policies = [canary.contract.canary for canary in self._registry.last_known() if canary.is_watched]
        needs = (max(1, min(policy.settle, policy.health.max_scorer_lag / 4)) for policy in policies)
        longest_wait_s = min([WATCHED_WAIT_S if policies else LONGEST_WAIT_S, *needs])
        has_settled = any(self._built.complete_until < lane.watcher.first_due <= now for lane in self._lanes.values())
        if has_settled or self.supervisor.awaits_data or self._is_hurried:
            return min(longest_wait_s, _AWAITED_WAIT_S), now + 1
        limits = [min(policy.max_run_time, policy.health.max_silence) for policy in policies]
        return longest_wait_s, now - int(min(limits) / 2 * SECOND) if limits else 0

    def _wake_scorers(self) -> None:
        for lane in self._lanes.values():
            lane.scoring.wake()

    def _score(self, lane: _Lane) -> None:
        built, contract = self._built, lane.scorer.contract
        # Before the first build, and while all runs are built anew, the table lacks runs that `built` vouches for.
        if built.config is None or self._store["runs"].mark("recipe") not in (0, built.config):
            return
        canaries = [canary for canary in tracked(self._registry.all()) if canary.contract.hash == contract.hash]
        records = any(each.hash == contract.hash for each in self._contracts())
        if canaries or records:
            try:
                scored_runs = lane.scorer.catch_up(built, canaries, records)
            finally:
                self._deciding.wake()
            self._meter.count_scored(contract.name, scored_runs)

    def _decide(self) -> None:
        with self._meter.stage("decide"):
            self.supervisor.decide()

    def _screen_new(self) -> None:
        # Taken first, so that every canary that was declared before they came has its lane.
        new = [self._unscreened.popleft() for _ in range(len(self._unscreened))]
        self._arrange_lanes()
        if new and self._interests:
            with self._meter.stage("screen"):
                spans = tool_prefilter.outline(pa.concat_tables(new), builder.stored_config(self._store))
                picks = self._screen.pick(spans, list(self._interests.values()))
            for key, picked in zip(self._interests, picks, strict=True):
                self._notice(key, picked)

    def _notice(self, key: str, picked: Picked) -> None:
        if lane := self._lanes.get(key):
            lane.watcher.notice(picked)
            if picked.likely or picked.possible:
                lane.watching.wake(lane.watcher.due_in(self._built.complete_until))

    def _watch(self, lane: _Lane) -> None:
        with self._meter.stage("watch") if lane.watcher.due_in(self._built.complete_until) == 0 else nullcontext():
            lane.watcher.watch(self._built.complete_until)
        lane.watching.wake(lane.watcher.due_in(self._built.complete_until))

    def _arrange_lanes(self) -> None:
        """One for each contract that is loaded, or that a canary was declared under."""
        canaries = tracked(self._registry.all())
        contracts = {each.hash: each for each in (*(canary.contract for canary in canaries), *self._contracts())}
        before, self._lanes = self._lanes, {key: self._lanes.get(key) or self._lane(c) for key, c in contracts.items()}
        self._interests = {}
        for key, lane in self._lanes.items():
            own, blockers = [c for c in canaries if c.contract.hash == key], contracts[key].blockers
            if blockers and (releases := {c.declaration.release for c in own if c.is_watched}):
                self._interests[key] = Interest([screen.trigger_of(rule) for rule in blockers], releases)
            if key not in before and self._has_threads:
                lane.scoring.start()
                lane.watching.start()
            elif {canary.name for canary in own} != lane.scorer.tracked.keys():
                lane.scoring.wake()
                lane.watching.wake()
        for key in before.keys() - self._lanes.keys():
            before[key].scoring.stop(wait=False)
            before[key].watching.stop(wait=False)

    def _lane(self, contract: Contract) -> _Lane:
        def on_suspects(traces: list[str]) -> None:
            self._notice(contract.hash, Picked(traces))

        shared = (self._store, self.writer, self._registry, self.watermarks)
        watcher = Watcher(*shared, contract, self._started, self.supervisor.suspect)
        lane = _Lane(ContractScorer(self._store, contract, self._built, on_suspects, self._meter.stage), watcher)
        lane.scoring = self._worker("score", partial(self._score, lane), interval_s=2 * LONGEST_WAIT_S)
        lane.watching = self._worker("watch", partial(self._watch, lane), interval_s=5, gap_s=0.05)
        return lane
