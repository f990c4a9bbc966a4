"""Find a session's spans, log records and runs in a store.

No file has a column for the session, so it is worked out as a file is indexed. That happens only once a coding agent's
record or run is met, and holds for the files of any earlier version too.
"""

from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary, proxy

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.ingest.otlp.schema import SPANS
from spangate.store import lookup
from spangate.store.lookup import Lookup
from spangate.store.store import Store
from spangate.store.table import Table
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import keys, reading

Uncommitted = Sequence[tuple[str, pa.Table]]

_SESSION = "session"
_NEEDED = {"spans": keys.SPAN_COLUMNS, "logs": keys.LOG_COLUMNS, "runs": ["trace_ids"]}
_IDENTIFYING = ["time_unix_nano", "event_name", "body", "attributes"]
_NONE = pa.array([], pa.string())
_lookups: WeakKeyDictionary[Table, Lookup] = WeakKeyDictionary()


class _WithSessions:
    """A table as if it had the column `session`."""

    def __init__(self, name: str, table: Table) -> None:
        self._name, self._table = name, proxy(table)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def read(self, file: str, columns: Sequence[str], groups: Sequence[int] | None = None) -> pa.Table:
        stored = [name for name in columns if name != _SESSION]
        if self._name == "spans" and not stored:
            names = self._table.read(file, ["name", "scope_name"], groups)
            if not keys.may_be_theirs(names).any():
                return pa.table({_SESSION: pa.nulls(names.num_rows, pa.string())})
        rows = self._table.read(file, list(dict.fromkeys([*stored, *_NEEDED[self._name]])), groups)
        return rows.select(stored).append_column(_SESSION, _sessions(self._name, rows))


def _sessions(name: str, rows: pa.Table) -> pa.Array:
    if name != "runs":
        return keys.of_rows(name, rows).cast(pa.string())
    found = pl.Series(rows["trace_ids"]).list.eval(keys.in_traces(pl.element()))
    return found.to_arrow().cast(pa.list_(pa.string()))


def _by_file(store: Store, name: str, sessions: lookup.Keys, columns: Sequence[str]) -> dict[str, pa.Table]:
    table = store[name]
    if table not in _lookups:
        _lookups[table] = Lookup(cast(Table, _WithSessions(name, table)), _SESSION)
    found = _lookups[table].by_file(sessions, [*columns, _SESSION])
    return {file: rows.drop_columns(_SESSION) for file, rows in found.items()}


def sizes(store: Store, sessions: pa.Array) -> np.ndarray:
    """About how many bytes each session's log records take in memory, or 0 until a session has been gathered."""
    index = _lookups.get(store["logs"])
    return index.sizes(sessions) if index else np.zeros(len(sessions), np.int64)


def _of_traces(traces: pa.Array | pa.ChunkedArray) -> pa.Array:
    found = pl.DataFrame({"id": traces}).select(keys.in_traces(pl.col("id"))).to_series()
    return lookup.distinct(found.to_arrow().cast(pa.string()))


def _union(*arrays: pa.Array | pa.ChunkedArray) -> pa.Array:
    return lookup.distinct(pa.chunked_array([_NONE, *map(lookup.distinct, arrays)]))


def new_in(table: Table, file: str) -> pa.Array:
    """The sessions of a file's log records that have no trace id. Each stands in for a trace in `gather`."""
    return _union(*(_sessions("logs", _traceless(rows)) for rows in table.stream(file, keys.LOG_COLUMNS)))


def gather(store: Store, wanted: pa.Array, uncommitted: Uncommitted = ()) -> tuple[pa.Array, pa.Table, pa.Table]:
    """The spans and log records of some traces and of all sessions that they touch, after the ids of all that."""
    sessions, searched = _NONE, _NONE
    pieces = {source: [store[source].schema.empty_table()] for source in ("spans", "logs")}
    while len(traces := wanted.filter(~_among(wanted, searched))):
        met = [_of_traces(traces)]
        for source, found in pieces.items():
            pending = (lookup.having(rows, "trace_id", traces) for name, rows in uncommitted if name == source)
            found.append(pa.concat_tables([store.lookup(source, "trace_id").rows(traces), *pending]))
            met.append(_sessions(source, found[-1]))
        searched, new = wanted, _union(*met)
        if len(new := new.filter(~_among(new, sessions))):
            spans, logs = (_in_sessions(store, source, new, uncommitted) for source in pieces)
            pieces["logs"].append(_traceless(logs))
            runs = (
                lookup.keys_of(rows["trace_ids"])[0] for rows in _by_file(store, "runs", new, ["trace_ids"]).values()
            )
            sessions, wanted = _union(sessions, new), _union(wanted, spans["trace_id"], logs["trace_id"], *runs)
    return wanted, pa.concat_tables(pieces["spans"]), pa.concat_tables(pieces["logs"])


def _in_sessions(store: Store, source: str, sessions: pa.Array, uncommitted: Uncommitted) -> pa.Table:
    """Whole log records, and of spans only their traces."""
    columns = store[source].schema.names if source == "logs" else ["trace_id"]
    pending = (rows.filter(_among(_sessions(source, rows), sessions)) for name, rows in uncommitted if name == source)
    found = [store[source].schema.empty_table(), *_by_file(store, source, sessions, columns).values(), *pending]
    return pa.concat_tables(rows.select(columns) for rows in found)


def _traceless(logs: pa.Table) -> pa.Table:
    return logs.filter(logs["trace_id"].is_null())


def _among(values: pa.Array, wanted: pa.Array) -> np.ndarray:
    return lookup.among(pa.table({"key": values}), "key", wanted)


def depends_on_session(runs: pa.Table) -> np.ndarray:
    """For each run, whether it can be built only together with the rest of its session."""
    return lookup.among(
        pa.table({_SESSION: _sessions("runs", runs)}), _SESSION, _of_traces(lookup.keys_of(runs["trace_ids"])[0])
    )


def logs_of(store: Store, traces: lookup.Keys, config: BuildConfig) -> pa.Table:
    """The log records with no trace id that the runs of these traces were built from, without repeats."""
    traces = lookup.distinct(traces)
    if len(sessions := _of_traces(traces)) == 0:
        return store["logs"].schema.empty_table()
    _, spans, logs = gather(store, sessions)
    found, wanted = reading.read(spans, logs, config), set(traces.to_pylist())
    prompts = (p for s in (found.sessions if found else ()) for p in s.prompts if s.trace_of(p) in wanted)
    rows = {sent.number for prompt in prompts for sent in prompt.sent if sent.trace_id is None}
    return logs.take(pa.array(sorted(rows), pa.int64()))


def logs_as_spans(store: Store, traces: lookup.Keys, config: BuildConfig) -> pa.Table:
    """A run's log records as rows of `spans`, each under the id that its step cites, to be shown beside its spans."""
    if len(_of_traces(lookup.distinct(traces))) == 0:
        return SPANS.empty_table()
    logs = pa.concat_tables([logs_of(store, traces, config), store.lookup("logs", "trace_id").rows(traces)])
    found = keys.find_logs(logs)
    rows = logs.take(found["row"].to_numpy()).to_pylist()
    for row, (agent, name) in zip(rows, found.select("agent", "name").iter_rows(), strict=True):
        row |= {"span_id": reading.log_id(row), "parent_span_id": row["span_id"], "name": f"{agent}.{name}"}
        row |= {"kind": "log record", "start_time": row["time"], "start_unix_nano": row["time_unix_nano"]}
    return pa.Table.from_pylist(rows, SPANS)


def files_of(store: Store, traces: lookup.Keys, ids: Sequence[str]) -> set[str]:
    """The files that hold any of these log records, which are from the sessions of `traces`."""
    found = _by_file(store, "logs", _of_traces(lookup.distinct(traces)), _IDENTIFYING)
    return {file for file, logs in found.items() if not set(ids).isdisjoint(log_ids(logs))}


def log_ids(logs: pa.Table) -> list[str]:
    return list(map(reading.log_id, logs.select(_IDENTIFYING).to_pylist()))


def are_among(logs: pa.Table, traces: lookup.Keys, ids: Sequence[str]) -> np.ndarray:
    """For each log record, whether it has one of `ids`, which are from the sessions of `traces`."""
    found = _among(_sessions("logs", logs), _of_traces(lookup.distinct(traces)))
    found[found] = np.isin(log_ids(logs.filter(found)), ids)
    return found


def have_runs(store: Store, logs: pa.Table) -> np.ndarray:
    """For each log record, whether it is of a session that has a stored run."""
    sessions = _sessions("logs", logs)
    traces = (
        lookup.keys_of(runs["trace_ids"])[0] for runs in _by_file(store, "runs", sessions, ["trace_ids"]).values()
    )
    return _among(sessions, _of_traces(_union(*traces)))
