"""Abort canaries on blockers, from spans as they are acknowledged and without waiting for a commit."""

import logging
import threading
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa

from spangate import clock
from spangate.gate.blockers import BlockerCheck
from spangate.gate.canaries import Canaries, Canary
from spangate.scoring.live import Changes
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder

_logger = logging.getLogger(__name__)
_TRACES_AT_ONCE = 5_000


class Watcher:
    """`watch` and `sweep` each belong to one thread. Only `watch` aborts, as only it sees every span."""

    def __init__(self, store: Store, writer: Writer, canaries: Canaries) -> None:
        self._store, self._writer, self._canaries = store, writer, canaries
        self._started = clock.now()
        self._guard = threading.Lock()
        self._due: dict[str, datetime] = {}
        self._checks: dict[str, BlockerCheck] = {}
        self._sweeps: dict[str, tuple[BlockerCheck, Changes]] = {}

    def notice(self, rows: pa.Table) -> None:
        """Spans or logs that were just acknowledged."""
        if self._checks:
            self._schedule(rows["trace_id"].unique().drop_null().to_pylist(), self._started)

    def watch(self) -> None:
        """Look at the traces that have new spans, or whose wait is over."""
        self._canaries.save()
        self._checks = {c.name: self._checks.get(c.name) or BlockerCheck(c) for c in self._open()}
        now = clock.now()
        with self._guard:
            traces = [trace for trace, due in self._due.items() if due <= now][:_TRACES_AT_ONCE]
            for trace in traces:
                del self._due[trace]
        if not traces or not self._checks:
            return
        try:
            built = builder.preview(self._store, traces, self._writer.uncommitted())
        except Exception:
            self._schedule(traces, now)
            raise
        for name, check in self._checks.items():
            certain = []
            for suspect in check.suspects(built.runs, built.steps, self._started):
                if suspect.certain_at is None or suspect.certain_at <= now:
                    certain.append(suspect.reason)
                else:
                    self._schedule(suspect.trace_ids[:1], suspect.certain_at)
            if certain:
                first_of_each_rule = {reason.id: reason for reason in reversed(certain)}
                _logger.warning("canary %r aborted: %r", name, certain[0].reason)
                self._canaries.abort(name, [r for r in certain if first_of_each_rule[r.id] is r])

    def sweep(self) -> None:
        """Look through stored runs, for those that came before a restart or through another process."""
        self._sweeps = {
            c.name: self._sweeps.get(c.name) or (BlockerCheck(c), Changes(self._store)) for c in self._open()
        }
        for check, changes in self._sweeps.values():
            for runs, steps in changes.read():
                for suspect in check.suspects(runs, steps, self._started):
                    self._schedule(suspect.trace_ids[:1], suspect.certain_at or self._started)

    def _open(self) -> list[Canary]:
        return [c for c in self._canaries.all() if c.decision != "abort" and c.contract.blockers]

    def _schedule(self, traces: Iterable[str], due: datetime) -> None:
        with self._guard:
            for trace in traces:
                self._due[trace] = min(due, self._due.get(trace, due))
