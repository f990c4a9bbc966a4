"""A query's rows as a table, CSV, JSON or Parquet. All but the table stream."""

import io
import json
import sys
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.cli.render import terminal
from spangate.core import csvtext
from spangate.core.jsontext import rows_of, values_of
from spangate.core.messages import count

_MOST_ROWS = 1000
_LONGEST_CELL = 200
_NARROWEST_COLUMN = 14


def write(rows: pa.RecordBatchReader, format_: str, output: Path | None) -> None:
    if format_ == "parquet":
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as sink:
            _parquet(rows, sink)
        return
    with output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as out:
        {"table": _table, "csv": _csv, "json": _json}[format_](rows, out)


def _parquet(rows: pa.RecordBatchReader, sink: IO[bytes]) -> None:
    with pq.ParquetWriter(sink, rows.schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)


def _csv(rows: pa.RecordBatchReader, out: IO[str]) -> None:
    if not out.isatty():
        csvtext.write(rows, out)
        return
    csvtext.write(rows, text := io.StringIO())
    out.writelines(terminal.safe(line) + "\n" for line in text.getvalue().split("\r\n")[:-1])


def _json(rows: pa.RecordBatchReader, out: IO[str]) -> None:
    out.write("[")
    for position, row in enumerate(chain.from_iterable(map(rows_of, rows))):
        out.write((",\n " if position else "") + json.dumps(row))
    out.write("]\n")


def _table(rows: pa.RecordBatchReader, out: IO[str]) -> None:
    console, schema = terminal.console(), rows.schema
    console.file = out
    found = list(islice(chain.from_iterable(map(values_of, rows)), _MOST_ROWS + 1))
    cells = [list(map(_cell, row)) for row in found[:_MOST_ROWS]]
    if len(schema) * _NARROWEST_COLUMN > console.width and cells:
        # Too wide to read side by side, so each row is a block of its own.
        drawn = terminal.table("", "")
        for row in cells:
            for name, cell in zip(schema.names, row, strict=True):
                drawn.add_row(terminal.text(name, "bold"), cell)
            drawn.add_row()
    else:
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        drawn = terminal.table(
            *schema.names, right=tuple(i for i, f in enumerate(schema) if any(t(f.type) for t in numeric))
        )
        for row in cells:
            drawn.add_row(*row)
    console.print(drawn)
    cut = len(found) > _MOST_ROWS
    console.print(
        f"The first {_MOST_ROWS:,} rows; --format csv gives all" if cut else count(len(found), "row"),
        style="dim",
    )


def _cell(value: Any) -> Any:
    if value is None:
        return terminal.text("NULL", "dim")
    return terminal.text(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), longest=_LONGEST_CELL
    )
