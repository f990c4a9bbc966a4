"""Writing to a terminal. Text from traces is shown, never obeyed: no markup, no control codes."""

from __future__ import annotations

import json
import re
import shutil
import sys
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from spangate.contract.metrics import Unit
    from spangate.reports.common import Heading, RateFigure

# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PIPED_WIDTH = 120
STYLES = {
    **dict.fromkeys(("pass", "promote", "ok"), "green"),
    **dict.fromkeys(("fail", "abort", "error", "violated", "alert"), "red"),
    **dict.fromkeys(("inconclusive", "hold", "unknown", "blocked", "requested"), "yellow"),
}


def safe(value: object) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def text(value: object, style: str = "", longest: int | None = None) -> Text:
    from rich.text import Text

    return Text(safe(_shortened(str(value), longest)), style)


def lines(value: object, style: str = "", longest: int | None = None) -> Text:
    """`text` with its line breaks kept. Only for a table's cell, where a line cannot pass for one of ours."""
    from rich.text import Text

    whole = _shortened(str(value).replace("\r\n", "\n").strip("\n"), longest)
    return Text("\n".join(map(safe, whole.expandtabs(4).split("\n"))), style)


def _shortened(whole: str, longest: int | None) -> str:
    return whole if longest is None or len(whole) <= longest else whole[: longest - 1] + "…"


def word(verdict: str) -> Text:
    return text(verdict.upper(), f"bold {STYLES.get(verdict, '')}")


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


@contextmanager
def working(doing: str) -> Iterator[None]:
    """On a terminal, a spinner and the time so far, which vanish at the end. Print the result after the block."""
    if not (sys.stderr.isatty() and (errors := console(stderr=True)).is_interactive):
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, redirect_stdout=False, refresh_per_second=4) as progress:
        progress.add_task(safe(doing), total=None)
        yield


def table(*headings: str, right: tuple[int, ...] = ()) -> Table:
    from rich import box
    from rich.table import Table

    drawn = Table(box=box.SIMPLE_HEAD if any(headings) else None, show_header=any(headings), show_edge=False)
    for position, heading in enumerate(headings):
        drawn.add_column(lines(heading), justify="right" if position in right else "left", overflow="fold")
    return drawn


def figure(value: float | None, unit: Unit = "rate") -> str:
    from spangate.evidence.reason import shown

    return "-" if value is None else shown(value, unit)


def rate_cells(rate: RateFigure) -> list[str]:
    """A rate's count with its denominator, its share, and its unknown runs."""
    share = figure(rate["rate"]) if rate["of"] else ""
    return [f"{rate['count']:,} of {rate['of']:,}", share, f"{rate['unknown']:,}" if rate["unknown"] else ""]


def contract_line(report: Heading) -> str:
    version = f" version {report['contract_version']}" if report["contract_version"] else ""
    return f"contract {report['contract']}{version} ({report['contract_hash']})"


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def note(message: str) -> None:
    print("\n".join(map(safe, message.split("\n"))), file=sys.stderr)


def complain(message: str) -> None:
    note(f"error: {message}")
