"""Build a store's new spans in partitions that other processes write, and commit their parts together.

A trace belongs to the partition of the first new file that has it. Runs that turn out to be related to a run in
another part are taken out again, and built by the process that commits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from spangate.store import lookup, parts
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import arrivals, builder, replacing
from spangate.trajectory.arrivals import SOURCES
from spangate.trajectory.build import Trajectories
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.replacing import Replacement

_PASSES_A_PARTITION = 4


@dataclass(frozen=True)
class Partition:
    # The table and name of every new file, of which this partition's are those from `start` to before `end`.
    files: tuple[tuple[str, str], ...]
    start: int
    end: int
    config: BuildConfig
    revision: int


def run(store: Store, spread: Callable[[list[Partition]], Iterable[File]]) -> None:
    """As `builder.catch_up`. `spread` has `write_partition` called for each partition, and returns their parts."""
    with store.lock("derive"):
        config = builder.stored_config(store)
        marks = builder.current_marks(store, config)
        new, reached = _new_files(store, marks)
        if reached.items() <= marks.items():
            return
        partitions = _partitions(store, new, config)
        written = list(spread(partitions)) if partitions else []
        kept, again = _without_related(store, written)
        if store["runs"].snapshot().files:
            again += (trace for source, file in new for trace in _with_stored_runs(store, source, file.name))
        reached |= {builder.ROOTS: reached["spans"], "recipe": config.fingerprint}
        # The marks move last, so that whoever comes after a failure builds these spans again.
        parts.commit(store, kept, [], marks={"recipe": config.fingerprint} if again else reached)
        if again:
            for replacement in _in_passes(store, lookup.distinct(again), config):
                replacing.commit(store, replacement, {})
            parts.commit(store, [], [], marks=reached)


def write_partition(store: Store, partition: Partition) -> Iterator[tuple[File, Trajectories]]:
    """Each part as it is written, with its runs and steps. It takes no lock, and commits nothing."""
    own = partition.files[partition.start : partition.end]
    traces = lookup.distinct([each.trace for source, name in own for each in arrivals.in_file(store, source, name)])
    for source, column in arrivals.TRACE_COLUMNS.items():
        earlier = [name for table, name in partition.files[: partition.start] if table == source]
        theirs = lookup.keys_of(store.lookup(source, column).rows(traces, [column], earlier)[column])[0]
        traces = _except(traces, theirs)
    for replacement in _in_passes(store, traces, partition.config):
        for some in replacing.as_parts(replacing.revised(replacement.built, partition.revision)):
            yield parts.write(store, [some.runs], [some.steps]), some


def _new_files(store: Store, marks: dict[str, int]) -> tuple[list[tuple[str, File]], dict[str, int]]:
    """The files after the marks, each with its table, and the versions that they reach."""
    new: dict[str, tuple[str, File]] = {}
    reached = {source: marks[source] for source in SOURCES}
    for source in SOURCES:
        for version, files in store[source].added_since(marks[source]):
            new |= {file.name: (source, file) for file in files}
            reached[source] = max(version, reached[source])
    return list(new.values()), reached


def _partitions(store: Store, new: Sequence[tuple[str, File]], config: BuildConfig) -> list[Partition]:
    names, revision = tuple((source, file.name) for source, file in new), store["runs"].snapshot().version + 1
    found, start, size = [], 0, 0
    for end, (source, file) in enumerate(new, 1):
        size += arrivals.weight(store, source, file)
        if size >= _PASSES_A_PARTITION * builder.PASS_BYTES or end == len(new):
            found.append(Partition(names, start, end, config, revision))
            start, size = end, 0
    return found


def _in_passes(store: Store, traces: pa.Array, config: BuildConfig) -> Iterator[Replacement]:
    while len(traces):
        some = traces[: replacing.fitting(replacing.sizes(store, traces), builder.PASS_BYTES)]
        replacement = replacing.prepare(store, some, config, most_bytes=builder.PASS_BYTES)
        yield replacement
        traces = _except(traces, replacement.traces)


def _without_related(store: Store, written: Sequence[File]) -> tuple[list[File], list[str]]:
    """The new parts, less the runs that are related to one in any other part. Also the traces of those runs."""
    everywhere = {*store["runs"].snapshot().files, *(part.name for part in written)}

    def related(runs: pa.Table, files: set[str]) -> dict[str, pa.Table]:
        return replacing.related(store, replacing.traces_of(runs), runs["given_run_id"], runs, files)

    kept, again = [], []
    for part in written:
        others = related(store["runs"].read(part.name, replacing.KEYS), everywhere)
        others.pop(part.name, None)
        own = related(pa.concat_tables(others.values()), everywhere).get(part.name) if others else None
        if own is None:
            kept.append(part)
            continue
        again += replacing.traces_of(own).to_pylist()
        if own.num_rows < part.rows:
            kept.append(parts.without(store, part.name, pc.unique(own["run_id"])))
    return kept, again


def _with_stored_runs(store: Store, source: str, file: str) -> list[str]:
    """A stored run is built again even if its trace now makes no run at all."""
    traces = [each.trace for each in arrivals.in_file(store, source, file)]
    found: list[str] = replacing.traces_of(store.lookup("runs", "trace_ids").rows(traces, ["trace_ids"])).to_pylist()
    return found


def _except(traces: pa.Array, others: pa.Array) -> pa.Array:
    return traces.filter(pc.invert(pc.is_in(traces, value_set=others)))
