"""Decode many requests at once, so that a bad one costs only itself. Sockets and files both end here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spangate.errors import SpangateError
from spangate.ingest.otlp import from_json, from_protobuf
from spangate.ingest.otlp.schema import OWN_VERDICT, Rejection, Signal

_PART_BYTES = 32 << 20


@dataclass(frozen=True)
class Request:
    signal: Signal
    body: bytes | from_json.Json


@dataclass(frozen=True)
class Batch:
    """The rows for each table, and for each request what was rejected or why all of it was."""

    rows: dict[str, pa.Table]
    results: list[Rejection | SpangateError]
    # Which of the given requests the results belong to.
    positions: list[int]


def decode(requests: Sequence[Request], received_us: int) -> Batch:
    (whole,) = decode_in_parts(requests, received_us, math.inf)
    return whole


def decode_in_parts(requests: Sequence[Request], received_us: int, part_bytes: float = _PART_BYTES) -> Iterator[Batch]:
    """Nearly always one part. Each record gets a copy of its resource, so small requests can decode to gigabytes."""
    alike: defaultdict[tuple[Signal, bool], list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        alike[request.signal, isinstance(request.body, bytes)].append(position)
    tables: defaultdict[str, list[pa.Table]] = defaultdict(list)
    results: dict[int, Rejection | SpangateError] = {}
    pending, size = list(alike.items()), 0
    while pending:
        if size >= part_bytes:
            yield _batch(tables, results)
            tables, results, size = defaultdict(list), {}, 0
        (signal, binary), positions = pending.pop()
        bodies: list[Any] = [requests[position].body for position in positions]
        try:
            decoded = (from_protobuf if binary else from_json).decode(signal, bodies, received_us)
        except SpangateError as error:
            if len(positions) == 1:
                results[positions[0]] = error
            else:
                half = len(positions) // 2
                pending += [((signal, binary), part) for part in (positions[half:], positions[:half])]
            continue
        results.update(zip(positions, decoded.rejections, strict=True))
        rows = _without_own_verdicts(decoded.rows) if signal is Signal.LOGS else decoded.rows
        if rows.num_rows:
            tables[signal.value].append(rows)
            size += rows.get_total_buffer_size() if pending else 0
    yield _batch(tables, results)


def _without_own_verdicts(logs: pa.Table) -> pa.Table:
    """A Collector may route them back. Stored, each would change its run, which would be scored and sent again."""
    marks = pc.map_lookup(logs["attributes"], OWN_VERDICT, "first")
    return logs if marks.null_count == len(marks) else logs.filter(marks.is_null())


def _batch(tables: dict[str, list[pa.Table]], results: dict[int, Rejection | SpangateError]) -> Batch:
    rows, positions = {name: pa.concat_tables(parts) for name, parts in tables.items()}, sorted(results)
    return Batch(rows, [results[position] for position in positions], positions)
