"""Decode many requests at once, so that a bad one costs only itself. Sockets and files both end here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spangate.errors import SpangateError
from spangate.ingest.otlp import from_json, from_protobuf
from spangate.ingest.otlp.schema import Rejection, Signal


@dataclass(frozen=True)
class Request:
    signal: Signal
    body: bytes | from_json.Json


@dataclass(frozen=True)
class Batch:
    """The rows for each table, and for each request what was rejected or why all of it was."""

    rows: dict[str, pa.Table]
    results: list[Rejection | SpangateError]


def decode(requests: Sequence[Request], received_us: int) -> Batch:
    alike: defaultdict[tuple[Signal, bool], list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        alike[request.signal, isinstance(request.body, bytes)].append(position)
    tables: defaultdict[str, list[pa.Table]] = defaultdict(list)
    results: dict[int, Rejection | SpangateError] = {}
    pending = list(alike.items())
    while pending:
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
        if decoded.rows.num_rows:
            tables[signal.value].append(decoded.rows)
    rows = {name: pa.concat_tables(parts) for name, parts in tables.items()}
    return Batch(rows, [results[position] for position in range(len(requests))])
