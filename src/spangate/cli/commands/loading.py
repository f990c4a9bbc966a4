"""`ingest` and `outcomes`."""

from __future__ import annotations

import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, TypeVar

import typer

from spangate.cli.options import (
    DEFAULT_STORE,
    ERROR_EXIT,
    Format,
    FormatOption,
    ServerOption,
    StoreOption,
    open_backend,
    open_client,
)
from spangate.cli.render import terminal
from spangate.errors import SpangateError

if TYPE_CHECKING:
    from spangate.ingest.files import Record
    from spangate.ingest.importers.rows import Seen

Item = TypeVar("Item")
Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", show_default=False, help="Files or folders; - is standard input."),
]


def ingest(
    files: Files, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """Load trace and log files, or exports of Langfuse, Phoenix or LangSmith.

    Readable records are kept even if others are not; the exit code is then 2.
    """
    from spangate.core.messages import count
    from spangate.ingest.importers.rows import Seen

    paths, seen = _existing(files), Seen()
    with _reading(paths, partial(_records, seen)) as records:
        report = open_backend(store, server, writes=True).ingest(records)
    for error in seen.problems():
        report.note(str(error))
    spans, logs = report.stored["spans"], report.stored["logs"]
    if format_ is Format.JSON:
        terminal.print_json({"spans": spans, "logs": logs, "rejected": report.rejected, "problems": report.listed()})
    else:
        print(f"Loaded {count(spans, 'span')}" + (f" and {count(logs, 'log record')}." if logs else "."))
    for problem in report.listed():
        terminal.complain(problem)
    if report.problem_count:
        raise typer.Exit(ERROR_EXIT)


def outcomes(
    files: Files, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """Load state checks. If any is invalid, none is loaded."""
    from spangate.core.messages import count
    from spangate.store import outcome_files

    paths = _existing(files)
    with _reading(paths, outcome_files.read) as read:
        loaded = open_client(store, server, writes=True).load_outcomes(read)
    if format_ is Format.JSON:
        terminal.print_json(loaded.to_json())
        return
    print(f"Loaded {count(loaded - loaded.repeats, 'outcome')}.")
    if loaded.repeats:
        print(
            f"Ignored {count(loaded.repeats, 'repeat')} of outcomes that were already given. "
            "A new result, such as a retry's, needs its own observed_at."
        )


def _records(seen: Seen, file: IO[bytes], name: str) -> Iterator[Record]:
    from spangate.ingest import files

    is_empty = True
    for record in files.records(file, seen):
        is_empty = False
        yield replace(record, place=f"{name}, {record.place}")
    if is_empty:
        terminal.note(f"{name} holds no spans or log records; check what wrote it")


def _existing(paths: list[Path]) -> list[Path]:
    """The files, and those in the folders less hidden ones. Fails on a missing one before anything is loaded."""
    files = []
    for path in paths:
        if str(path) == "-" or not stat.S_ISDIR(path.stat().st_mode):
            files.append(path)
            continue
        inside = [p for p in sorted(path.rglob("*")) if p.is_file() and "/." not in f"/{p.relative_to(path)}"]
        if not inside:
            raise SpangateError(f"{path} holds no files")
        files += inside
    return files


@contextmanager
def _reading(paths: list[Path], read: Callable[[IO[bytes], str], Iterable[Item]]) -> Iterator[Iterator[Item]]:
    """The items of all the files, with a progress bar on a terminal."""
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Loading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    progress = Progress(
        *columns, console=terminal.console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    sizes = [path.stat().st_size if path.is_file() else 0 for path in paths]
    task = progress.add_task("", total=sum(sizes) or None)

    def items() -> Iterator[Item]:
        for path in paths:
            if str(path) == "-":
                yield from read(sys.stdin.buffer, "standard input")
                continue
            with path.open("rb") as file:
                yield from read(progress.wrap_file(file, total=sum(sizes) or 1, task_id=task), str(path))

    with progress:
        yield items()
