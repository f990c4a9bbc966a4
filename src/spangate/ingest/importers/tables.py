"""The rows of an export in CSV or Parquet."""

import csv
import io
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.ingest.importers import rows
from spangate.ingest.otlp.from_json import Json
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES

PARQUET = b"PAR1"
_ROWS_AT_ONCE = 128
_HEADER_WITHIN_LINES = 5

# A place, the fields, and what is wrong with the row, if anything.
TableRow = tuple[str, Json, str | None]


def csv_delimiter(head: bytes) -> str | None:
    """The delimiter with which one of the first lines is the header of a known export. A title may come before it."""
    for line in head.decode("utf-8-sig", "replace").lstrip().splitlines()[:_HEADER_WITHIN_LINES]:
        if line.startswith(("{", "[")):
            break
        for delimiter in ",;\t":
            if rows.product_of(dict.fromkeys(next(csv.reader([line], delimiter=delimiter)))):
                return delimiter
    return None


def csv_rows(stream: IO[bytes], delimiter: str) -> Iterator[TableRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_REQUEST_BYTES))
    reader = csv.reader(io.TextIOWrapper(stream, "utf-8-sig", "replace", newline=""), delimiter=delimiter)
    header: list[str] = []
    while True:
        place = f"line {reader.line_num + 1}"
        try:
            values = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield place, {}, f"invalid CSV: {error}"
            continue
        if not any(value.strip() for value in values) or values == header:
            continue
        if not header:
            header = values if rows.product_of(dict.fromkeys(values)) else []
            continue
        is_whole = len(values) >= len(header) and not any(values[len(header) :])
        problem = None if is_whole else f"the row has {len(values)} fields, and the header has {len(header)}"
        yield place, dict.fromkeys(header) | dict(zip(header, values, strict=False)), problem


def parquet_rows(stream: IO[bytes]) -> Iterator[TableRow]:
    # Parquet is read from its end, which a pipe or a compressed stream does not allow.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        number = 0
        try:
            file = pq.ParquetFile(copy, buffer_size=1 << 20, pre_buffer=False)
            names = file.schema_arrow.names
            if not rows.product_of(dict.fromkeys(names)):
                problem = f"not a Langfuse, Phoenix or LangSmith export: its columns are {names[:8]!r:.200}"
                yield "row 1", {}, problem
                return
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield f"row {number}", dict(zip(batch.schema.names, values, strict=True)), None
        except (pa.ArrowException, OSError, ValueError) as error:
            yield f"row {number + 1}", {}, f"the Parquet file is cut off or damaged: {error!s:.200}"


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        # Python's datetime has no nanoseconds.
        column = column.cast(pa.int64())
    values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    return values if pa.types.is_string(column.type) else list(map(_plain, values))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, uuid.UUID | Decimal) else value
