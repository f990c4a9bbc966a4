"""A query's rows as a table, CSV or JSON. All but the table stream."""

import io
import json
import sys
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import IO, Any

from spangate.cli.render import terminal
from spangate.core import csvtext
from spangate.core.messages import count
from spangate.core.rows import Rows, by_name

_MOST_ROWS = 1000
_LONGEST_CELL = 200
_NARROWEST_COLUMN = 14


def write(rows: Rows, format_: str, output: Path | None) -> None:
    with output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as out:
        {"table": _table, "csv": _csv, "json": _json}[format_](rows, out)


def _csv(rows: Rows, out: IO[str]) -> None:
    if not out.isatty():
        csvtext.write(rows, out)
        return
    csvtext.write(rows, text := io.StringIO())
    out.writelines(terminal.safe(line) + "\n" for line in text.getvalue().split("\r\n")[:-1])


def _json(rows: Rows, out: IO[str]) -> None:
    out.write("[")
    for position, row in enumerate(by_name(rows.names, rows.values)):
        out.write((",\n " if position else "") + json.dumps(row))
    out.write("]\n")


def _table(rows: Rows, out: IO[str]) -> None:
    console = terminal.console()
    console.file = out
    found = list(islice(rows.values, _MOST_ROWS + 1))
    cells = [list(map(_cell, row)) for row in found[:_MOST_ROWS]]
    if len(rows.names) * _NARROWEST_COLUMN > console.width and cells:
        # Too wide to read side by side, so each row is a block of its own.
        drawn = terminal.table("", "")
        for row in cells:
            for name, cell in zip(rows.names, row, strict=True):
                drawn.add_row(terminal.text(name, "bold"), cell)
            drawn.add_row()
    else:
        drawn = terminal.table(*rows.names, right=tuple(rows.numeric))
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
    return terminal.lines(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), longest=_LONGEST_CELL
    )
