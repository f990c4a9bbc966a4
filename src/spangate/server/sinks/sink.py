"""Delivers each change of a verdict to one destination, at least once. It only reads tables, on a thread of its own."""

import json
import logging
import random
from typing import Any

from spangate.app.server_settings import SinkSettings
from spangate.core import clock
from spangate.server.metrics import Metrics
from spangate.server.sinks import verdicts
from spangate.server.sinks.backlog import Backlog
from spangate.server.sinks.destinations import Destination, NotDeliveredError
from spangate.server.sinks.verdicts import Verdict
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
ROUND_EVERY_S = 1.0
# A round is short, so that a backlog leaves the cores, and the interpreter's lock, to scoring and aborts.
_RUNS_A_ROUND, _RUNS_A_REQUEST = 1000, 50
# Of the longest that verdicts get, this many stay under Langfuse's limit of 1 MB.
_VERDICTS_A_REQUEST = 200
_LONGEST_PAUSE_S = 300
# The waits for a trace that the other side lacks. It may be on its way, or have been sampled away.
_TRACE_WAITS_S, _MOST_MISSING_TRACES = (15, 60, 240, 900, 3600), 10_000


class Sink:
    def __init__(self, store: Store, settings: SinkSettings, metrics: Metrics, public_url: str | None = None) -> None:
        self.name, self._label = f"sink-{settings.label}", settings.label
        self._store, self._metrics, self._agents = store, metrics, settings.agents
        self._destination = Destination(settings, public_url)
        self._saved = store.sealed_note(f"{self.name}.json", "delete it; the verdicts that it still owed are not sent")
        saved: dict[str, Any] = json.loads(self._saved or "{}")
        self._backlogs = {
            table: Backlog(store[table], column, saved.get(table), settings.backfill)
            for table, column in verdicts.TIME_COLUMNS.items()
        }
        # By trace: how often it was tried again, and when to try next.
        self._missing: dict[str, list[int]] = saved.get("missing", {})
        self._failure, self._failures, self._paused_until = "", 0, 0.0
        self._is_stopping = self._has_warned = False
        metrics.sink_lag.labels(self._label).set_function(self._lag_s)
        self._save()

    def deliver(self) -> None:
        """One round. The other side's outage is no failure of this server, so it is logged and shows as lag."""
        try:
            for backlog in self._backlogs.values():
                backlog.collect()
            if clock.monotonic() >= self._paused_until and not self._is_stopping:
                self._send_round()
        finally:
            self._save()

    def stop(self) -> None:
        """Start no further request. What is owed is sent after the next start."""
        self._is_stopping = True

    def _send_round(self) -> None:
        try:
            for table, backlog in self._backlogs.items():
                self._send_owed(table, backlog)
            self._send_missing()
        except NotDeliveredError as error:
            pause = 2.0 ** min(self._failures, 20) * random.uniform(0.8, 1.2)
            self._paused_until = clock.monotonic() + min(max(pause, error.retry_after_s), _LONGEST_PAUSE_S)
            if str(error) != self._failure:
                _logger.warning("%s keeps its verdicts, and will try again: %s", self.name, error)
            self._failure, self._failures = str(error), self._failures + 1
        else:
            self._failure, self._failures = "", 0

    def _send_owed(self, table: str, backlog: Backlog) -> None:
        room = _RUNS_A_ROUND
        while room and (run_ids := backlog.next_runs(room)):
            room -= len(run_ids)
            found = verdicts.read(self._store, table, run_ids, backlog.choose, self._agents, backlog.after_gaps)
            for start in range(0, len(run_ids), _RUNS_A_REQUEST):
                if self._is_stopping:
                    return
                some = run_ids[start : start + _RUNS_A_REQUEST]
                for trace_id in self._send([verdict for run_id in some for verdict in found.get(run_id, ())]):
                    if trace_id not in self._missing:
                        self._wait_for(trace_id, 0)
                backlog.advance(some)

    def _send_missing(self) -> None:
        now = clock.now_us()
        due = [trace_id for trace_id, (_, at) in self._missing.items() if at <= now][:_RUNS_A_ROUND]
        if not due:
            return
        run_ids = self._store.lookup("runs", "trace_ids").rows(due, ["run_id", "trace_ids"])["run_id"].to_pylist()
        by_trace: dict[str, list[Verdict]] = {}
        for table, backlog in self._backlogs.items():
            for own in verdicts.read(self._store, table, run_ids, backlog.choose_sent, self._agents).values():
                by_trace.setdefault(own[0].subject.trace_id, []).extend(own)
        for start in range(0, len(due), _RUNS_A_REQUEST):
            if self._is_stopping:
                return
            some = due[start : start + _RUNS_A_REQUEST]
            missing = self._send([verdict for trace_id in some for verdict in by_trace.get(trace_id, ())])
            for trace_id in some:
                tries, _ = self._missing.pop(trace_id)
                if trace_id in missing:
                    self._wait_for(trace_id, tries + 1)

    def _wait_for(self, trace_id: str, tries: int) -> None:
        if tries < len(_TRACE_WAITS_S) and len(self._missing) < _MOST_MISSING_TRACES:
            self._missing[trace_id] = [tries, clock.now_us() + _TRACE_WAITS_S[tries] * clock.SECOND]
        else:
            self._metrics.sink_abandoned.labels(self._label).inc()

    def _send(self, found: list[Verdict]) -> set[str]:
        """Returns the traces that the other side lacks."""
        missing: set[str] = set()
        for start in range(0, len(found), _VERDICTS_A_REQUEST):
            some = found[start : start + _VERDICTS_A_REQUEST]
            receipt = self._destination.send(some)
            missing |= receipt.missing
            offered = sum(verdict.subject.trace_id not in receipt.missing for verdict in some)
            rejected = min(max(receipt.rejected, 0), offered)
            self._metrics.sink_verdicts.labels(self._label, "delivered").inc(offered - rejected)
            self._metrics.sink_verdicts.labels(self._label, "rejected").inc(rejected)
            if rejected and not self._has_warned:
                _logger.error("%s rejected some verdicts for good; sink_verdicts_total counts them", self.name)
                self._has_warned = True
        return missing

    def _lag_s(self) -> float:
        now = clock.now_us()
        return max(now - (backlog.owed_since or now) for backlog in self._backlogs.values()) / clock.SECOND

    def _save(self) -> None:
        state = {table: backlog.state for table, backlog in self._backlogs.items()} | {"missing": self._missing}
        if (note := json.dumps(state).encode()) != self._saved:
            self._store.write_sealed_note(f"{self.name}.json", note)
            self._saved = note
