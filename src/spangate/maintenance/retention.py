"""Remove what is older than its retention allows.

Files never change, so each is read once to learn when its first row falls due, and is then left until that time.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from spangate.core.clock import SECOND
from spangate.maintenance import holds, removal, rewriting
from spangate.maintenance.holds import Hold
from spangate.maintenance.settings import RetentionSettings
from spangate.scoring import batch, matching
from spangate.store import lookup
from spangate.store.store import Store
from spangate.trajectory.sessions import stored as sessions

_TIMING = ["start_time", "last_received_at", "retention_class", "clock_problem"]
_COLUMNS = list(dict.fromkeys([*_TIMING, *holds.COLUMNS, *removal.COLUMNS]))
_OWN_TIME = {"spans": "start_time", "logs": "time", "outcomes": "observed_at"}
# How soon a run that is due, and had to stay, is looked at again.
_RETRY = 900 * SECOND


class Retention:
    def __init__(self, store: Store, settings: RetentionSettings, dry_run: bool = False) -> None:
        self._store, self._settings, self._dry_run = store, settings, dry_run
        self._next_due: dict[str, dict[str, float]] = {table: {} for table in ("runs", *_OWN_TIME)}

    def apply(self, now: int, current_holds: Callable[[], list[Hold]]) -> Iterator[Counter[str]]:
        """A step at a time, each with its counts. Holds are read for each, as a canary can be declared meanwhile."""
        yield from self.expire_runs(now, current_holds)
        if math.isinf(self._settings.max_age):
            return
        for table in _OWN_TIME:
            yield from self._expire_strays(table, now, current_holds)

    def expire_runs(self, now: int, current_holds: Callable[[], list[Hold]]) -> Iterator[Counter[str]]:
        """The part of `apply` that is safe while spans are unbuilt, since the runs that they would change stay."""
        listed = self._store["runs"].snapshot().files
        due = self._due("runs", now, lambda name: self._expiry(self._store["runs"].read(name, _TIMING)))
        counted: set[str] = set()
        for names in filter(None, batch.partitions(self._store, [listed[name] for name in due if name in listed])):
            with self._store.lock("derive"):
                counts = self._expire_runs(names, now, current_holds(), counted)
            yield counts

    def _due(self, table: str, limit: float, times: Callable[[str], np.ndarray]) -> list[str]:
        known = self._next_due[table]
        self._next_due[table] = known = {
            name: known[name] if name in known else times(name).min(initial=math.inf)
            for name in self._store[table].snapshot().files
        }
        return sorted(name for name, time in known.items() if time <= limit)

    def _expire_runs(self, names: list[str], now: int, current: list[Hold], counted: set[str]) -> Counter[str]:
        store, pieces = self._store, []
        for name in names:
            rows = store["runs"].read(name, _COLUMNS)
            expiry = self._expiry(rows)
            self._next_due["runs"][name] = np.where(expiry <= now, now + _RETRY, expiry).min(initial=math.inf)
            pieces.append(rows.filter(expiry <= now)["run_id"].combine_chunks())
        # The files may have been replaced since they were listed.
        runs = store.lookup("runs", "run_id").rows(pa.chunked_array(pieces, pa.string()), _COLUMNS)
        while (more := removal.sharers(store, runs, _COLUMNS)).num_rows:
            runs = pa.concat_tables([runs, more])
        due = self._expiry(runs) <= now
        stays = (
            ~due | holds.held(store, runs, current) | lookup.among(runs, "trace_ids", rewriting.unsettled_traces(store))
        )
        while (
            wider := stays | lookup.among(runs, "trace_ids", removal.traces_of(runs.filter(stays)))
        ).sum() > stays.sum():
            stays = wider
        fresh = ~lookup.among(runs, "run_id", list(counted))
        # Only a run that shares a trace can come up in two steps.
        counted.update(runs.slice(sum(map(len, pieces)))["run_id"].to_pylist())
        going = runs.filter(~stays & fresh) if self._dry_run else runs.filter(~stays)
        if going.num_rows and not self._dry_run:
            removal.remove(store, removal.targets_of(store, going))
        return Counter(expired_runs=going.num_rows, held_runs=int((due & stays & fresh).sum()))

    def _expire_strays(self, table: str, now: int, current_holds: Callable[[], list[Hold]]) -> Iterator[Counter[str]]:
        """Rows that belong to no run. The others go when their run does."""
        store, timing = self._store, [_OWN_TIME[table], "received_at"]

        def times(name: str) -> np.ndarray:
            return self._times(store[table].read(name, timing), *timing)

        def cutoff() -> float:
            # A canary counts an outcome without spans as a lost run.
            return min([now - self._settings.max_age * SECOND, *(hold.since - 1 for hold in current_holds())])

        for name in self._due(table, cutoff(), times):
            with store.lock("derive"):
                if name not in store[table].snapshot().files or name in rewriting.underived(store, table):
                    continue
                limit, columns = cutoff(), ["trace_id", *timing] if table == "spans" else None
                kept = partial(self._without_strays, table, limit)
                found = sum(rows.num_rows - kept(rows).num_rows for rows in store[table].stream(name, columns))
                if found and not self._dry_run:
                    rewriting.rewrite(store[table], [name], kept)
                else:
                    left = times(name)
                    self._next_due[table][name] = left[left > limit].min(initial=math.inf)
            yield Counter({f"stray_{table}": found})

    def _without_strays(self, table: str, limit: float, rows: pa.Table) -> pa.Table:
        old = self._times(rows, _OWN_TIME[table], "received_at") <= limit
        if table == "outcomes":
            unmatched = matching.unmatched(self._store, rows.filter(old))
            return rows.filter(~(old & lookup.among(rows, "outcome_id", unmatched["outcome_id"])))
        owners = self._store.lookup("runs", "trace_ids").rows(rows["trace_id"].filter(old), ["trace_ids"])
        if table == "logs":
            # A coding agent's records go with their runs, even without a trace id.
            traceless = old & rows["trace_id"].is_null().to_numpy()
            old[traceless] = ~sessions.have_runs(self._store, rows.filter(traceless))
        return rows.filter(~old | lookup.among(rows, "trace_id", removal.traces_of(owners)))

    def _expiry(self, runs: pa.Table) -> np.ndarray:
        ages = np.full(runs.num_rows, self._settings.max_age)
        for name, age in self._settings.classes.items():
            ages[lookup.among(runs, "retention_class", [name])] = age
        # A run that says it is from 1970 would otherwise go as soon as it came.
        trusted, arrived = runs["clock_problem"].is_null().to_numpy(), _microseconds(runs["last_received_at"])
        expiry: np.ndarray = (
            np.where(trusted, self._times(runs, "start_time", "last_received_at"), arrived) + ages * SECOND
        )
        return expiry

    def _times(self, rows: pa.Table, own: str, arrival: str) -> np.ndarray:
        if self._settings.age_from == "arrival":
            return _microseconds(rows[arrival])
        earlier: np.ndarray = np.fmin(_microseconds(rows[own]), _microseconds(rows[arrival]))
        return earlier


def _microseconds(times: pa.ChunkedArray) -> np.ndarray:
    as_numbers: np.ndarray = times.cast(pa.int64()).to_numpy().astype(float)
    return as_numbers
