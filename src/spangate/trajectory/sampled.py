"""Runs whose spans were sampled away. Their record in the `sampled` table takes the spans' place.

Spans of such a run can still arrive. Repeats change nothing, until all are back and the run is whole again.
A new one makes the run partial, with only the steps that its stored spans show.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import duck
from spangate.errors import ConflictError
from spangate.store import lookup
from spangate.store.schemas import RUNS, STEPS
from spangate.store.store import Store
from spangate.trajectory.build import Trajectories, build
from spangate.trajectory.build_config import BuildConfig

# What makes a span or a log record the same as another, as in the views.
IDENTIFYING = {
    "spans": ["trace_id", "span_id"],
    "logs": ["trace_id", "span_id", "time_unix_nano", "event_name", "body", "attributes", "resource"],
}
_LATE = "spans arrived after the rest were sampled away"
_SPLIT = "some of its spans were sampled away as another run"


def fingerprints(source: str, rows: pa.Table) -> pa.Table:
    """`trace_id` and a `fingerprint` for each span or log record."""
    db = duck.scratch()
    db.register("given", rows.select(IDENTIFYING[source]))
    digest = f"md5(concat_ws(' ', {', '.join(IDENTIFYING[source])}))"
    return duck.fetch(db, f"SELECT trace_id, ('0x' || left({digest}, 15))::BIGINT AS fingerprint FROM given")


def check_change(store: Store, old: BuildConfig, new: BuildConfig) -> None:
    """Other attributes could join a sampled trace to a run, which would then look whole without it."""
    columns = ["run_id", *(["conversation_id"] if new.group_by == "conversation" else [])]
    changed = [column for column in columns if old.names_of(column) != new.names_of(column)]
    if changed and store["sampled"].snapshot().files:
        raise ConflictError(
            f"runs.attributes.{changed[0]} cannot change while the store has sampled runs, whose spans are gone; "
            "undo the change, or under the old settings run: spangate store erase --where 'sampled_at IS NOT NULL'"
        )


def build_beside(store: Store, traces: pa.Array, spans: pa.Table, logs: pa.Table, config: BuildConfig) -> Trajectories:
    """As `build`, with the sampled runs of `traces`. Read the spans first: a record is there before they go."""
    records = store.lookup("sampled", "trace_ids").rows(traces)
    if records.num_rows:
        records = _compared(records, spans, logs)
        records = records.filter(pc.invert(records["whole"]))
    built = _with_records(records, spans, logs, config) if records.num_rows else build(spans, logs, config)
    if config.group_by != "conversation":
        return built
    # Before traces were grouped by conversation, each could be sampled by itself.
    columns = ["run_id", "conversation_id", "trace_ids"]
    mates = store.lookup("sampled", "conversation_id").rows(built.runs["run_id"], columns).to_pylist()
    split = [mate["conversation_id"] for mate in mates if mate["run_id"] in mate["trace_ids"]]
    return Trajectories(_partial(built.runs, lookup.among(built.runs, "run_id", split), _SPLIT), built.steps)


def _compared(records: pa.Table, spans: pa.Table, logs: pa.Table) -> pa.Table:
    """Each record, with whether all that it stands for is stored (`whole`), and whether more is (`late`)."""
    traces = lookup.keys_of(records["trace_ids"])[0]
    found = (
        fingerprints(name, lookup.having(rows, "trace_id", traces)) for name, rows in (("spans", spans), ("logs", logs))
    )
    db = duck.scratch()
    db.register("present", pa.concat_tables(found))
    db.register("records", records.select(["run_id", "trace_ids", "fingerprints"]))
    query = """
        WITH seen AS (
            SELECT run_id, list(fingerprint) AS seen
            FROM (SELECT run_id, unnest(trace_ids) AS trace_id FROM records) JOIN present USING (trace_id)
            GROUP BY run_id
        )
        SELECT
            coalesce(list_has_all(seen, fingerprints), false) AS whole,
            coalesce(NOT list_has_all(fingerprints, seen), false) AS late
        FROM (SELECT *, row_number() OVER () AS position FROM records) LEFT JOIN seen USING (run_id)
        ORDER BY position
    """
    compared = duck.fetch(db, query)
    return records.append_column("whole", compared["whole"]).append_column("late", compared["late"])


def _with_records(records: pa.Table, spans: pa.Table, logs: pa.Table, config: BuildConfig) -> Trajectories:
    traces, owners = lookup.keys_of(records["trace_ids"])
    given = pc.coalesce(records["given_run_id"], records["run_id"])
    records = records.set_column(records.schema.get_field_index("given_run_id"), "given_run_id", given)
    built = build(_named(spans, traces, given.take(owners), config), logs, config, records)
    rebuilt = lookup.among(built.runs, "run_id", records["run_id"])
    now = {row["run_id"]: row for row in built.runs.filter(rebuilt).to_pylist()}
    late = records["late"].to_numpy(zero_copy_only=False)
    for position in lookup.among(records, "run_id", list(now)).nonzero()[0]:
        grown = set(now[records["run_id"][position].as_py()]["trace_ids"]) - set(records["trace_ids"][position].as_py())
        late[position] |= bool(grown)
    reopened = [_reopened(row, now.get(row["run_id"])) for row in records.filter(late).select(RUNS.names).to_pylist()]
    quiet, others = records.filter(~late), built.runs.filter(~rebuilt)
    runs = [
        _partial(others, lookup.among(others, "trace_ids", traces), _SPLIT),
        quiet.select(RUNS.names),
        pa.Table.from_pylist(reopened, RUNS),
    ]
    steps = [
        built.steps.filter(~lookup.among(built.steps, "run_id", quiet["run_id"])),
        pa.Table.from_struct_array(quiet["outline"].combine_chunks().flatten()).cast(STEPS),
    ]
    return Trajectories(pa.concat_tables(runs), pa.concat_tables(steps))


def _named(spans: pa.Table, traces: pa.Array, run_ids: pa.ChunkedArray, config: BuildConfig) -> pa.Table:
    """The span that named the run is gone, so the resource of its other spans names it."""
    theirs = lookup.among(spans, "trace_id", traces)
    if not theirs.any():
        return spans
    some, name = spans.filter(theirs), config.names_of("run_id")[0]
    owners = run_ids.take(pc.index_in(some["trace_id"], value_set=traces)).to_pylist()
    resources = [
        dict(given or ()) | {name: owner} for given, owner in zip(some["resource"].to_pylist(), owners, strict=True)
    ]
    at = spans.schema.get_field_index("resource")
    some = some.set_column(at, "resource", pa.array(resources, spans["resource"].type))
    return pa.concat_tables([spans.filter(~theirs), some])


def _reopened(record: dict[str, Any], built: dict[str, Any] | None) -> dict[str, Any]:
    """The record says who the run is, as the new spans may be too few to."""
    built = built or record
    return record | {
        "trace_ids": sorted({*record["trace_ids"], *built["trace_ids"]}),
        "last_received_at": built["last_received_at"],
        "evidence": "partial",
        "evidence_gap": _LATE,
        "remembered": None,
    }


def _partial(runs: pa.Table, chosen: np.ndarray, gap: str) -> pa.Table:
    for name, value in (("evidence", "partial"), ("evidence_gap", gap)):
        runs = runs.set_column(runs.schema.get_field_index(name), name, pc.if_else(chosen, value, runs[name]))
    return runs
