"""`serve` and `demo`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from spangate.cli import terminal
from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption, open_store


def serve(
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE_OR_DIR", help="Contracts to score runs by as they arrive.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/gRPC; 0 picks a free port.")] = 4317,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/HTTP and the API.")] = 4318,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Receive OTLP, score runs as they arrive, and decide canaries."""
    from spangate.contract.load import load_all
    from spangate.server import serve as server
    from spangate.server.service import Service

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("spangate").setLevel(logging.INFO)
    contracts = load_all(rules) if rules else {}
    opened = open_store(store)

    def announce(address: server.Address) -> None:
        if format_ is Format.JSON:
            print(
                json.dumps({"grpc": address.grpc, "http": address.http, "store": str(opened.path)}),
                flush=True,
            )
        terminal.note(
            f"OTLP/gRPC  {address.grpc}\nOTLP/HTTP  {address.http}\n"
            f"Store      {opened.path}\nContracts  {', '.join(contracts) or 'none; add --rules to score runs'}"
        )

    server.serve(Service(opened, contracts), server.Address(host, grpc_port, http_port), announce)


def demo(
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="A new folder for the demo's data. By default, ./spangate-demo, made afresh.",
        ),
    ] = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Run the whole pipeline on a built-in refund agent."""
    from spangate.cli import demo_view
    from spangate.demo import script

    quiet = format_ is Format.JSON
    report = script.run(store, demo_view.Narrator(terminal.console(stderr=quiet)))
    if quiet:
        terminal.print_json(report)
