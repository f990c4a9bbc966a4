"""Spans in, runs and steps out. Pure: the order of the spans, and repeats among them, change nothing."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.store.schemas import RUNS, STEPS
from spangate.trajectory import (
    calls,
    clocks,
    contradictions,
    duplicate_calls,
    evaluations,
    executions,
    frames,
    hearings,
    identity,
    mapped,
    prices,
    runs,
    steps,
    tree,
    unread,
)
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import rewriting


@dataclass(frozen=True)
class Trajectories:
    runs: pa.Table
    steps: pa.Table


NOTHING = Trajectories(RUNS.empty_table(), STEPS.empty_table())
_TIMES = {"start_time": "start", "end_time": "end", "restarted_at": "restart"}
_SMALL_CHUNK_BYTES, _MOST_COPIED_BYTES = 128 << 10, 128 << 20
_NO_TEXTS = pa.array([], pa.string())


def build(spans: pa.Table, logs: pa.Table, config: BuildConfig, sampled: pa.Table | None = None) -> Trajectories:
    """`spans` and `logs` must hold every known record of each of its run ids, and `sampled` their sampled runs."""
    rewritten = rewriting.rewrite(_compact(spans), _compact(logs), config)
    logs = rewritten.logs
    if (read := _read(rewritten.spans, logs, config, sampled)) is None:
        return NOTHING
    grown, found, links, logged = read
    found = prices.apply(found, config.prices)
    ordered = steps.order(contradictions.with_raw_requests(grown, found))
    summary = frames.attach(runs.summarize(grown, found, ordered, config, logged), links, "run")
    summary = evaluations.add_to(summary, grown, logs)
    step_rows = frames.attach(ordered.rows, summary[["run", "run_id"]], "run")
    return Trajectories(rewritten.annotate(_to_arrow(summary, RUNS)), _to_arrow(step_rows, STEPS))


def hearings_in(spans: pa.Table, logs: pa.Table, config: BuildConfig) -> list[hearings.Hearing]:
    """What the agent heard in the runs that `build` makes of these records."""
    rewritten = rewriting.rewrite(spans, logs, config)
    if (read := _read(rewritten.spans, rewritten.logs, config, None)) is None:
        return []
    grown, found, _, _ = read
    return hearings.of(grown, contradictions.with_raw_requests(grown, found))


def _read(
    spans: pa.Table, logs: pa.Table, config: BuildConfig, sampled: pa.Table | None
) -> tuple[tree.Tree, calls.Calls, pl.DataFrame, pl.DataFrame] | None:
    """The tree, its calls, the links between its runs, and the events that look like calls. None without a run."""
    spans, logged = unread.in_events(mapped.apply(spans, logs, config.spans), logs, config)
    if spans.num_rows == 0:
        return None
    grown = tree.build_span_tree(spans, logs, config, logged)
    if not frames.has_values(grown.nodes["run"]):
        return None
    grown = executions.split(grown, config, sampled)
    grown = clocks.check(identity.with_nearby(grown))
    grown, found, links = duplicate_calls.fold(grown, calls.find(grown))
    return grown, found, links, logged


def _compact(rows: pa.Table) -> pa.Table:
    """Each chunk adds to the cost of every step, so many small ones are worth copying into one."""
    chunks = rows["trace_id"].num_chunks
    is_scattered = chunks > 4 and rows.get_total_buffer_size() < min(chunks * _SMALL_CHUNK_BYTES, _MOST_COPIED_BYTES)
    return rows.combine_chunks() if is_scattered else rows


def _to_arrow(rows: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    columns = rows.to_dict()
    columns |= {name: _microseconds(columns[ns]) for name, ns in _TIMES.items() if ns in columns}
    columns |= {name: rows[name].cast(pl.Int64) for name in ("input_tokens", "output_tokens")}
    arrays = [
        _array(columns[field.name], field.type) if field.name in columns else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _microseconds(nanoseconds: pl.Series) -> pl.Series:
    if not frames.has_values(nanoseconds):
        return nanoseconds
    return frames.only(pl.Series(frames.numbers(nanoseconds) // 1000), frames.is_known(nanoseconds))


def _array(values: pl.Series, type_: pa.DataType) -> pa.Array:
    """A NULL map is written as an empty one."""
    if not pa.types.is_map(type_):
        return values.rechunk().to_arrow().cast(type_) if frames.has_values(values) else pa.nulls(len(values), type_)
    if not frames.has_values(values):
        return pa.MapArray.from_arrays(np.zeros(len(values) + 1, np.int32), _NO_TEXTS, _NO_TEXTS)
    lists = (values.fill_null([]) if values.has_nulls() else values).rechunk().to_arrow()
    keys, items = (part.cast(pa.string()) for part in lists.values.flatten())
    return pa.MapArray.from_arrays(lists.offsets.cast(pa.int32()), keys, items)
