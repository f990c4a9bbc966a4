"""Abort canaries on blockers, from spans as they are acknowledged and without waiting for a commit."""

import threading
from collections import deque
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa

from spangate.canary.blockers import BlockerCheck
from spangate.canary.canary import Canary
from spangate.canary.registry import Registry
from spangate.canary.watermarks import ReceiverWatermarks
from spangate.core import clock
from spangate.evidence.reason import Reason
from spangate.scoring import context
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder, tool_prefilter
from spangate.trajectory.build import Trajectories

_TRACES_AT_ONCE, _MOST_BATCHES = 5_000, 64
_AT_ONCE = clock.moment(0)


class Watcher:
    """`watch` belongs to one thread. Only it aborts on a blocker, as only it sees every span."""

    def __init__(self, store: Store, writer: Writer, canaries: Registry, watermarks: ReceiverWatermarks) -> None:
        self._watermarks = watermarks
        self._store, self._writer, self._canaries = store, writer, canaries
        self._started = clock.now()
        self._guard = threading.Lock()
        self._due: dict[str, datetime] = {}
        # Bounded: what falls out while this thread is stuck still comes back through `recheck`.
        self._fresh: deque[pa.Table] = deque(maxlen=_MOST_BATCHES)
        self._checks: dict[str, BlockerCheck] = {}

    def notice(self, table: str, rows: pa.Table) -> None:
        """Rows that were just acknowledged."""
        if self._checks and table == "spans":
            self._fresh.append(rows)

    def watch(self) -> None:
        """Look at the traces that are newly suspect, or whose wait is over."""
        self._screen()
        # Silence counts only as far as every receiver has committed, and from when all were listening.
        view = self._watermarks.view
        now = clock.moment(view.limit(clock.now_us()))
        self._started = max(self._started, clock.moment(view.listening_since))
        with self._guard:
            traces = [trace for trace, due in self._due.items() if due <= now][:_TRACES_AT_ONCE]
            for trace in traces:
                del self._due[trace]
        try:
            # After taking the traces, so that any canary for which one was scheduled is here.
            self._checks = {c.name: self._checks.get(c.name) or self._check(c) for c in self._open()}
            if not traces or not self._checks:
                return
            built = builder.preview(self._store, traces, self._writer.uncommitted())
            for name, check in self._checks.items():
                certain = self._certain(check, built, now)
                if certain and check.looks_back:
                    # The conversation's other runs come from the tables, which may be behind.
                    self._store.absorb_log()
                    builder.catch_up(self._store)
                    certain = self._certain(check, built, now)
                if certain:
                    self._canaries.abort(name, certain)
        except Exception:
            self._schedule(traces, _AT_ONCE)
            raise

    def _screen(self) -> None:
        """Building every run as it comes would take a core. Pick those with a barred tool, or already suspect."""
        if not self._fresh:
            return
        spans = pa.concat_tables([self._fresh.popleft() for _ in range(len(self._fresh))])
        calls = tool_prefilter.tool_spans(spans, builder.stored_config(self._store).spans)
        barred = [tool for tool in calls["tool"].unique() if any(check.bars(tool) for check in self._checks.values())]
        traces = spans["trace_id"].unique().to_pylist()
        suspect = [trace for trace in traces if trace in self._due]
        self._schedule([*calls.filter(calls["tool"].is_in(barred))["trace_id"], *suspect], _AT_ONCE)

    def _certain(self, check: BlockerCheck, built: Trajectories, now: datetime) -> list[Reason]:
        """The first certain violation of each rule. Those that are not yet certain are looked at again later."""
        certain: dict[str, Reason] = {}
        for suspect in check.suspects(built.runs, built.steps, self._started):
            if suspect.certain_at is None or suspect.certain_at <= now:
                certain.setdefault(suspect.reason.id, suspect.reason)
            else:
                self._schedule(suspect.trace_ids[:1], suspect.certain_at)
        return list(certain.values())

    def recheck(self, traces: Iterable[str]) -> None:
        """Traces whose stored runs seem to break a blocker. They may have come before a restart, or by `ingest`."""
        self._schedule(traces, _AT_ONCE)

    def _check(self, canary: Canary) -> BlockerCheck:
        return BlockerCheck(canary, context.of_store(self._store))

    def _open(self) -> list[Canary]:
        return [c for c in self._canaries.all() if c.is_watched and c.contract.blockers]

    def _schedule(self, traces: Iterable[str], due: datetime) -> None:
        with self._guard:
            for trace in traces:
                self._due[trace] = min(due, self._due.get(trace, due))
