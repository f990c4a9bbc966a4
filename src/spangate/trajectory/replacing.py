"""Build the runs of some traces from a store, and put them in the place of the stored ones."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.store import lookup, parts
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import duplicate_calls, sampled
from spangate.trajectory.backlog import LongRun
from spangate.trajectory.build import NOTHING, Trajectories
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import stored as sessions
from spangate.trajectory.sessions.stored import Uncommitted

# The columns by which two runs can turn out to be one.
KEYS = ["trace_ids", "run_id", "given_run_id", "links"]
# A run is long beside its new traces if its other traces take this many bytes, and this many times theirs.
_LONG_BYTES, _LONG_RATIO = 4 << 20, 4


@dataclass(frozen=True)
class Replacement:
    built: Trajectories
    # The `KEYS` of the stored runs that they replace, by part.
    replaced: dict[str, pa.Table]
    # Every trace whose stored spans they reflect.
    traces: pa.Array
    # The traces that were left for later, each with the run that it would have had rewritten.
    put_off: dict[str, LongRun] = field(default_factory=dict)


@dataclass(frozen=True)
class Built(Trajectories):
    """What one commit to `runs` did. `parts` hold exactly these runs, and `replaced` has the ids that it took out."""

    version: int
    parts: list[File]
    replaced: pa.Array


def sizes(store: Store, traces: lookup.Keys) -> np.ndarray:
    """For each trace, about how many bytes its stored spans and log records take in memory."""
    if len(traces) == 0:
        return np.zeros(0, np.int64)
    keys = traces if isinstance(traces, pa.Array) else pa.array(traces, pa.string())
    spans, logs = (store.lookup(source, "trace_id").sizes(keys) for source in ("spans", "logs"))
    found: np.ndarray = np.maximum(spans + logs + sessions.sizes(store, keys), lookup.ROW_BYTES)
    return found


def fitting(sizes_in_order: np.ndarray, most_bytes: int) -> int:
    """How many of the first items fit together. The first always does."""
    return max(1, int(np.searchsorted(np.cumsum(sizes_in_order), most_bytes, "right")))


def prepare(
    store: Store,
    traces: lookup.Keys,
    config: BuildConfig,
    uncommitted: Uncommitted = (),
    most_bytes: int | None = None,
    may_wait: Set[str] = frozenset(),
) -> Replacement:
    """Build the runs of `traces`, and find the stored runs that they replace. It writes nothing.

    A trace can share its run id with stored runs, whose traces are then needed too, so this repeats until none does.
    If that takes it far past `most_bytes`, it builds the runs of only some of `traces`. It also leaves out those of
    `may_wait` that are a small part of a long run.
    """
    wanted = asked = lookup.distinct(traces)
    built, built_from = NOTHING, 0
    replaced: dict[str, pa.Table] = {}
    while True:
        replaced = related(store, wanted, _keys([built.runs, *replaced.values()])["given_run_id"], built.runs)
        stored = _keys(replaced.values())
        known, wanted = len(wanted), lookup.distinct(pa.chunked_array([wanted, traces_of(stored)]))
        if len(wanted) == built_from:
            return Replacement(built, replaced, wanted)
        if (
            may_wait
            and len(wanted) > known
            and (put_off := _joining_long_runs(store, asked, stored, built.runs, may_wait))
        ):
            rest = [trace for trace in asked.to_pylist() if trace not in put_off]
            return replace(prepare(store, rest, config, uncommitted, most_bytes), put_off=put_off)
        if most_bytes and len(wanted) > known and sizes(store, wanted).sum() > 2 * most_bytes:
            fewer = _of_first_run_ids(store, asked, stored, built.runs, most_bytes)
            if 0 < len(fewer) < len(asked):
                return prepare(store, fewer, config, uncommitted, most_bytes)
        wanted, spans, logs = sessions.gather(store, wanted, uncommitted)
        built, built_from = sampled.build_beside(store, wanted, spans, logs, config), len(wanted)


def related(
    store: Store, traces: lookup.Keys, given_ids: lookup.Keys, runs: pa.Table, files: Collection[str] | None = None
) -> dict[str, pa.Table]:
    """By part, the runs that have one of `traces` or `given_ids`, or share an id or a model call with `runs`."""
    linked = duplicate_calls.counterparts(lookup.keys_of(runs["links"])[0].to_pylist())
    wanted = [*zip(KEYS, (traces, runs["run_id"], given_ids, linked), strict=True)]
    groups = {
        group
        for column, keys in wanted
        if len(keys)
        for group in store.lookup("runs", column).groups_with(lookup.distinct(keys), files)
    }
    found: dict[str, pa.Table] = {}
    for name, group in sorted(groups):
        rows = store["runs"].read(name, KEYS, [group])
        rows = rows.filter(np.any([lookup.among(rows, column, keys) for column, keys in wanted], axis=0))
        if rows.num_rows:
            found[name] = pa.concat_tables([found[name], rows]) if name in found else rows
    return found


def traces_of(runs: pa.Table) -> pa.Array:
    return lookup.keys_of(runs["trace_ids"])[0]


def commit(store: Store, replacement: Replacement, marks: Mapping[str, int]) -> Built:
    """Call with the `derive` lock held since `prepare`."""
    snapshot, replaced = store["runs"].snapshot(), replacement.replaced
    copies = [
        parts.without(store, name, pc.unique(runs["run_id"]))
        for name, runs in replaced.items()
        if pc.count_distinct(runs["run_id"]).as_py() < snapshot.files[name].rows
    ]
    built = revised(replacement.built, snapshot.version + 1)
    added = [parts.write(store, [some.runs], [some.steps]) for some in as_parts(built)]
    parts.commit(store, [*copies, *added], replaced, marks=marks)
    gone = lookup.distinct(_keys(replaced.values())["run_id"])
    return Built(built.runs, built.steps, snapshot.version + 1, added, gone)


def revised(built: Trajectories, revision: int) -> Trajectories:
    at = built.runs.schema.get_field_index("revision")
    return Trajectories(built.runs.set_column(at, "revision", pa.repeat(revision, built.runs.num_rows)), built.steps)


def as_parts(built: Trajectories) -> list[Trajectories]:
    """Runs that still lack their top span will change soon. Apart, they cause no rewriting of the others."""
    finished = built.runs["has_top_span"]
    if pc.count_distinct(finished).as_py() < 2:
        return [built] if built.runs.num_rows else []
    halves = (built.runs.filter(finished), built.runs.filter(pc.invert(finished)))
    return [Trajectories(runs, lookup.having(built.steps, "run_id", runs["run_id"])) for runs in halves]


def _keys(runs: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(some.select(KEYS) for some in (NOTHING.runs, *runs))


def _joining_long_runs(
    store: Store, asked: pa.Array, stored: pa.Table, built: pa.Table, may_wait: Set[str]
) -> dict[str, LongRun]:
    traces, owners = lookup.keys_of(stored["trace_ids"])
    is_other = ~pc.is_in(traces, value_set=asked).to_numpy(zero_copy_only=False)
    others, found = np.bincount(owners, sizes(store, traces) * is_other, stored.num_rows), dict[str, LongRun]()
    for row in np.flatnonzero(others >= _LONG_BYTES).tolist():
        run = stored.slice(row, 1)
        new = _belonging_with(asked, run, built).to_pylist()
        if may_wait >= set(new) and others[row] >= _LONG_RATIO * sizes(store, new).sum():
            found |= dict.fromkeys(new, LongRun(run["run_id"][0].as_py(), int(others[row])))
    return found


def _belonging_with(asked: pa.Array, stored: pa.Table, built: pa.Table) -> pa.Array:
    """Those of the `asked` traces that are in a `stored` run, or in a `built` one that was given the same id."""
    runs = _keys([stored, lookup.having(built, "given_run_id", stored["given_run_id"])])
    return asked.filter(pc.is_in(asked, value_set=traces_of(runs)))


def _of_first_run_ids(store: Store, asked: pa.Array, stored: pa.Table, built: pa.Table, most_bytes: int) -> pa.Array:
    """Those of the `asked` traces that belong with as many of the stored runs as fit."""
    traces, owners = lookup.keys_of(stored["trace_ids"])
    first = stored.slice(0, fitting(np.bincount(owners, sizes(store, traces), stored.num_rows), most_bytes))
    return _belonging_with(asked, first, built)
