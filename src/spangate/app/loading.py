"""Load files into a store, through the same decoders as the receiver and in bounded memory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from spangate.app.load_report import Loaded as Loaded
from spangate.app.load_report import Report as Report
from spangate.app.load_report import checked as checked
from spangate.core import clock
from spangate.errors import MalformedError, SpangateError, UnavailableError
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.store import lookup, outcomes
from spangate.store.outcomes import Outcome
from spangate.store.store import Store

# Parsed JSON takes about ten times its size, so it is decoded in smaller pieces than are committed.
_DECODE_BYTES = 4 << 20
_COMMIT_BYTES = 64 << 20
_OUTCOMES_AT_ONCE = 20_000


def ingest(store: Store, records: Iterable[Record]) -> Report:
    """Store every readable record, and report the others."""
    report = Report()
    held: dict[str, list[pa.Table]] = {}
    held_bytes = 0
    for decoded in _decoded(records, report):
        for name, rows in decoded.rows.items():
            held.setdefault(name, []).append(store.redactor.rows(name, rows))
            report.stored[name] += rows.num_rows
            held_bytes += rows.nbytes
        if held_bytes >= _COMMIT_BYTES:
            store.append(held)
            held, held_bytes = {}, 0
    store.append(held)
    return report


def _decoded(records: Iterable[Record], report: Report) -> Iterator[batch.Batch]:
    for group in _groups(records, report):
        requests = [record.content for record in group if isinstance(record.content, batch.Request)]
        for part in batch.decode_in_parts(requests, clock.now_us()):
            for position, result in zip(part.positions, part.results, strict=True):
                report.take(group[position].place, result)
            yield part


def _groups(records: Iterable[Record], report: Report) -> Iterator[list[Record]]:
    group: list[Record] = []
    size = 0
    for record in records:
        if isinstance(record.content, SpangateError):
            report.take(record.place, record.content)
            continue
        group.append(record)
        size += record.size
        if size >= _DECODE_BYTES:
            yield group
            group, size = [], 0
    yield group


def tally_outcomes(store: Store | None, rows: pa.Table, uncommitted: Iterable[tuple[str, pa.Table]] = ()) -> Loaded:
    """Call before `rows` are stored. `uncommitted` is what a server has acknowledged and not yet committed."""
    ids = lookup.distinct(rows["outcome_id"])
    known = [rows[:0], *(pending for name, pending in uncommitted if name == "outcomes")]
    known = [each.select(["outcome_id"]) for each in known]
    # The count is only a courtesy, so a table that cannot be read must not cost the outcomes.
    with suppress(UnavailableError, OSError):
        known += [store.lookup("outcomes", "outcome_id").rows(ids, ["outcome_id"])] if store else []
    stored = lookup.distinct(lookup.having(pa.concat_tables(known), "outcome_id", ids)["outcome_id"])
    return Loaded(rows.num_rows, rows.num_rows - len(ids) + len(stored))


def load_outcomes(store: Store, read: Iterable[Outcome | MalformedError]) -> Loaded:
    """All or none. They share one arrival time, so their order in the file decides nothing."""
    received_us, valid = clock.now_us(), checked(read)
    groups = iter(lambda: list(islice(valid, _OUTCOMES_AT_ONCE)), [])
    file = store["outcomes"].write(outcomes.to_rows(group, received_us, store.redactor) for group in groups)
    if not file.rows:
        return Loaded(0)
    loaded = tally_outcomes(store, store["outcomes"].read(file.name, ["outcome_id"]))
    store["outcomes"].commit([file])
    return loaded
