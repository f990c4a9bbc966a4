"""`sql`, `show` and `doctor`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated

import typer

from spangate import edition
from spangate.cli.options import (
    DEFAULT_STORE,
    Format,
    FormatOption,
    ServerOption,
    StoreOption,
    importing,
    open_backend,
    selection_of,
    server_client,
)
from spangate.cli.render import terminal
from spangate.errors import SpangateError


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL; - reads it from standard input.", show_default=False)],
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: Annotated[
        RowFormat | None,
        typer.Option("--format", case_sensitive=False, help="By default, as the output file ends, else a table."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Query spans, runs, steps, outcomes, findings and scores."""
    ending = output.suffix.lower().lstrip(".") if output else ""
    chosen = format_ or (RowFormat(ending) if ending in list(RowFormat) else RowFormat.TABLE)
    if chosen is RowFormat.PARQUET and output is None and sys.stdout.isatty():
        raise SpangateError("Parquet is not for a terminal; add --output FILE")
    if edition.WHOLE:
        _from_arrow(query, store, server, chosen, output)
    else:
        _from_json(query, server, chosen, output)


def _from_arrow(query: str, store: str, server: str | None, format_: RowFormat, output: Path | None) -> None:
    with importing():
        import duckdb

        from spangate.cli.render import rows
        from spangate.core import jsontext

    backend = open_backend(store, server)
    try:
        with terminal.working("Running the query"):
            found = backend.sql(_text_of(query))
        if format_ is RowFormat.PARQUET:
            from spangate.core import parquet_rows

            with _binary(output) as sink:
                parquet_rows.write(found, sink)
        else:
            rows.write(jsontext.streamed(found), format_, output)
    except duckdb.Error as error:
        raise SpangateError(str(error)) from None


def _from_json(query: str, server: str | None, format_: RowFormat, output: Path | None) -> None:
    """The light client has no Arrow, so its server converts the rows."""
    from spangate.cli.render import rows

    client = server_client(server)
    if format_ is RowFormat.PARQUET:
        content = client.parquet(_text_of(query))
        with _binary(output) as sink:
            sink.write(content)
    else:
        rows.write(client.rows(_text_of(query)), format_, output)


def _text_of(query: str) -> str:
    return sys.stdin.read() if query == "-" else query


def _binary(output: Path | None) -> AbstractContextManager[IO[bytes]]:
    return output.open("wb") if output else nullcontext(sys.stdout.buffer)


def show(
    run_id: Annotated[str, typer.Argument(help="A run id, or the id of one of its traces.", show_default=False)],
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten arguments and results.")] = False,
) -> None:
    """Print one run's trajectory, with its first divergence marked."""
    from spangate.app import endpoints
    from spangate.cli.render import run_view

    report = open_backend(store, server).call(endpoints.SHOW, None, run_id)
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        run_view.draw(terminal.console(), report, full)


def doctor(
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also check that this contract fits the latest releases.")
    ] = None,
    release: Annotated[list[str] | None, typer.Option(help="With --rules, check this release. Repeatable.")] = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Say what has arrived, what is missing for scoring, and how to fix it."""
    from spangate.app import endpoints
    from spangate.app.operations import ContractRequest
    from spangate.cli.render import doctor_view
    from spangate.contract.load import load

    if release and not rules:
        raise typer.BadParameter("it has no effect without --rules", param_hint="--release")
    request = (
        ContractRequest(contract=load(rules), selection=selection_of(release or [], None, None)) if rules else None
    )
    backend = open_backend(store, server)
    with terminal.working("Examining the store"):
        report = (
            backend.call(endpoints.DOCTOR_WITH_CONTRACT, request) if request else backend.call(endpoints.DOCTOR, None)
        )
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        doctor_view.draw(terminal.console(), report)
