"""Keep a store's runs and steps up to date with its spans."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spangate.store import lookup, parts
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import duplicate_calls, sampled
from spangate.trajectory.build import NOTHING, Trajectories
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import stored as sessions
from spangate.trajectory.sessions.stored import Uncommitted

_CONFIG_FILE = "recipe.json"
# Each with its column of trace ids. Sampled runs go first, so that spans which came after them find them.
_SOURCES = {"sampled": "trace_ids", "spans": "trace_id", "logs": "trace_id"}
# How much new data one pass takes on, which bounds its memory.
_PASS_ROWS = 20_000
_PASS_BYTES = 8 << 20


def stored_config(store: Store) -> BuildConfig:
    return BuildConfig.model_validate_json(store.note(_CONFIG_FILE) or "{}")


def adopt(store: Store, config: BuildConfig) -> None:
    """From now on build the store's runs this way. The next `catch_up` rebuilds those that it has."""
    if config != stored_config(store):
        with store.lock("derive"):
            sampled.check_change(store, stored_config(store), config)
            store.write_note(_CONFIG_FILE, config.model_dump_json().encode())


def catch_up(store: Store) -> None:
    """Rebuild every run that has new spans. Any process may call this; they take turns."""
    if not _behind(store, stored_config(store)):
        return
    with store.lock("derive"):
        config = stored_config(store)
        if store["runs"].mark("recipe") != config.fingerprint:
            marks = {"recipe": config.fingerprint} | dict.fromkeys(_SOURCES, 0)
            parts.commit(store, [], store["runs"].snapshot().files, marks=marks)
        for source in _SOURCES:
            for version, files in _passes(store, source):
                new = [traces for file in files for traces in _traces_in(store, source, file.name)]
                traces = pa.chunked_array(new, pa.string())
                built, replaced = _rebuild(store, traces, config)
                _commit(store, built, replaced, {source: version})


def preview(store: Store, traces: lookup.Keys, uncommitted: Uncommitted) -> Trajectories:
    """The runs of `traces` as they are with the spans that are acknowledged but not yet in the tables."""
    return _rebuild(store, traces, stored_config(store), uncommitted)[0]


def _behind(store: Store, config: BuildConfig) -> bool:
    runs = store["runs"]
    stale = any(runs.mark(source) < store[source].snapshot().version for source in _SOURCES)
    return stale or (runs.snapshot().version > 0 and runs.mark("recipe") != config.fingerprint)


def _passes(store: Store, source: str) -> Iterator[tuple[int, list[File]]]:
    files: list[File] = []
    done = reached = store["runs"].mark(source)
    for reached, added in store[source].added_since(done):
        files += added
        if sum(f.rows for f in files) >= _PASS_ROWS or sum(f.size for f in files) >= _PASS_BYTES:
            yield reached, files
            files, done = [], reached
    if files or reached > done:
        yield reached, files


def _traces_in(store: Store, source: str, file: str) -> Iterator[pa.Array]:
    traces = lookup.keys_of(store[source].read(file, [_SOURCES[source]])[0])[0]
    yield traces
    if source == "logs" and traces.null_count:
        yield sessions.new_in(store[source], file)


def _rebuild(
    store: Store, traces: lookup.Keys, config: BuildConfig, uncommitted: Uncommitted = ()
) -> tuple[Trajectories, dict[str, pa.Table]]:
    """Build the runs of `traces`, and find the stored runs that they replace, by part.

    A trace can share its run id with stored runs, whose traces are then needed too, so this repeats until none does.
    """
    wanted = lookup.distinct(traces)
    built, built_from = NOTHING, 0
    replaced: dict[str, pa.Table] = {}
    while True:
        ids = [chunk for runs in (built.runs, *replaced.values()) for chunk in runs["given_run_id"].chunks]
        replaced = _stored_runs(store, wanted, pa.chunked_array(ids, pa.string()), built.runs)
        theirs = [lookup.keys_of(runs["trace_ids"])[0] for runs in replaced.values()]
        wanted = lookup.distinct(pa.chunked_array([wanted, *theirs]))
        if len(wanted) == built_from:
            return built, replaced
        wanted, spans, logs = sessions.gather(store, wanted, uncommitted)
        built, built_from = sampled.build_beside(store, wanted, spans, logs, config), len(wanted)


def _stored_runs(store: Store, traces: pa.Array, given_ids: lookup.Keys, built: pa.Table) -> dict[str, pa.Table]:
    linked = duplicate_calls.counterparts(lookup.keys_of(built["links"])[0].to_pylist())
    found: dict[str, pa.Table] = {}
    wanted = {"trace_ids": traces, "run_id": built["run_id"], "given_run_id": given_ids, "links": linked}
    for column, keys in wanted.items():
        for name, runs in store.lookup("runs", column).by_file(keys, list(wanted)).items():
            found[name] = pa.concat_tables([found[name], runs]) if name in found else runs
    return found


def _commit(store: Store, built: Trajectories, replaced: dict[str, pa.Table], marks: dict[str, int]) -> None:
    snapshot = store["runs"].snapshot()
    added = []
    for name, runs in replaced.items():
        run_ids = pc.unique(runs["run_id"])
        if len(run_ids) < snapshot.files[name].rows:
            added.append(parts.without(store, name, run_ids))
    at = built.runs.schema.get_field_index("revision")
    runs = built.runs.set_column(at, "revision", pa.repeat(snapshot.version + 1, built.runs.num_rows))
    # Runs that still lack their top span will change soon. Apart, they cause no rewriting of the others.
    for finished in (True, False):
        some = runs.filter(pc.equal(runs["has_top_span"], finished))
        if some.num_rows:
            added.append(parts.write(store, [some], [lookup.having(built.steps, "run_id", some["run_id"])]))
    parts.commit(store, added, replaced, marks=marks)
