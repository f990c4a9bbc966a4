"""Which traces a new file has rows of, from its narrow columns."""

import polars as pl

from spangate.core import clock
from spangate.store import lookup
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory.backlog import Arrival
from spangate.trajectory.sessions import stored as sessions
from spangate.trajectory.tree import HAS_REMOTE_PARENT

# The tables that runs are built from. Sampled runs go first, so that spans which came after them find them.
TRACE_COLUMNS = {"sampled": "trace_ids", "spans": "trace_id", "logs": "trace_id"}
SOURCES = tuple(TRACE_COLUMNS)
_START = pl.col("start_unix_nano")
_OF_SPANS = (
    pl.col("parent_span_id").is_null().any(),
    _START.min().alias("first_start"),
    pl.when(HAS_REMOTE_PARENT).then(_START).min().alias("entry_start"),
)


def in_file(store: Store, source: str, file: str) -> list[Arrival]:
    table, now = store[source], clock.now_us()
    if source == "sampled":
        return [Arrival(id_, now, True) for id_ in lookup.keys_of(table.read(file, ["trace_ids"])[0])[0].to_pylist()]
    more = ["parent_span_id", "kind", "flags", "start_unix_nano"] if source == "spans" else []
    rows = table.read(file, ["trace_id", "received_at", *more])
    # Another receiver's clock may be ahead.
    received = pl.col("received_at").min().dt.epoch("us").fill_null(now).clip(upper_bound=now)
    facts = _OF_SPANS if source == "spans" else [pl.lit(False)]
    traces = pl.DataFrame(rows).lazy().drop_nulls("trace_id").group_by("trace_id", maintain_order=True)
    found = [Arrival(*row) for row in traces.agg(received, *facts).collect().iter_rows()]
    if source == "logs" and rows["trace_id"].null_count:
        # A session has no last record to wait for.
        found += (Arrival(id_, now, False, seems_finished=True) for id_ in sessions.new_in(table, file).to_pylist())
    return found


def weight(store: Store, source: str, file: File) -> int:
    """About how many bytes of memory it takes to build from all of a file."""
    return store[source].decoded_bytes(file.name) + file.rows * lookup.ROW_BYTES
