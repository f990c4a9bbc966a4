"""`serve` and `demo`."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption, open_store
from spangate.cli.render import terminal
from spangate.errors import SpangateError
from spangate.server.roles import ServerRole


def serve(
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE_OR_DIR", help="Contracts to score runs by as they arrive.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/gRPC; 0 picks a free port.")] = 4317,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/HTTP and the API.")] = 4318,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="A PEM certificate, for both ports.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback although no token is set.")
    ] = False,
    role: Annotated[
        ServerRole, typer.Option(case_sensitive=False, help="On a shared store: only receive, or only decide.")
    ] = ServerRole.ALL,
    log_dir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For the write-ahead log, if not inside the store.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Receive OTLP, score runs as they arrive, and decide canaries."""
    from spangate.app import settings
    from spangate.app.server_settings import TlsSettings
    from spangate.core.messages import validated
    from spangate.maintenance.pruning import Pruner
    from spangate.server import serve as server
    from spangate.server.access import Access, is_loopback
    from spangate.server.contracts import Contracts
    from spangate.server.service import Service

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("spangate").setLevel(logging.INFO)
    role.check(store, log_dir, rules)
    chosen = settings.load()
    tls = validated(TlsSettings, {"cert": tls_cert or chosen.tls.cert, "key": tls_key or chosen.tls.key}, "TLS")
    access = Access(chosen.access, host)
    if access.is_open and not (is_loopback(host) or allow_unauthenticated):
        raise SpangateError(
            f"anyone who can reach {host} could report outcomes and read traces; "
            "set tokens (SPANGATE_ACCESS_ADMIN_TOKEN and the others), or pass --allow-unauthenticated"
        )
    contracts = Contracts(rules)
    opened = open_store(store, log_dir, serves=True)
    no_contracts = "none; add --rules to score runs" if role.decides else "none; the gate scores runs"
    pruner = Pruner.if_wanted(opened, chosen.retention, chosen.sampling, list(contracts.current.values()))

    def announce(address: server.Address) -> None:
        if format_ is Format.JSON:
            print(
                json.dumps({"grpc": address.grpc, "http": address.http, "store": opened.location}),
                flush=True,
            )
        pages = f"Pages      {address.http}/\n" if role.decides else ""
        terminal.note(
            f"OTLP/gRPC  {address.grpc}\nOTLP/HTTP  {address.http}\n{pages}"
            f"Store      {opened.location}\nContracts  {', '.join(contracts.current) or no_contracts}"
        )

    server.serve(
        Service(
            opened, contracts, access, chosen.webhooks, role, pruner, chosen.public_url, chosen.retry_wait, chosen.sinks
        ),
        server.Address(host, grpc_port, http_port, tls),
        announce,
    )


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
    from spangate.cli.render import demo_view
    from spangate.demo import script

    quiet = format_ is Format.JSON
    report = script.run(store, demo_view.Narrator(terminal.console(stderr=quiet)))
    if quiet:
        terminal.print_json(report)
    elif demo_view.wants_pages():
        _serve_demo(Path(report["store"]))


def _serve_demo(folder: Path) -> None:
    from spangate.server import child

    with (
        (folder / "server.log").open("ab") as log,
        child.running(folder, "--rules", folder / "refund.yaml", log=log, own_settings=True) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(f"Open {server.http} in a browser. Ctrl-C stops the server.", flush=True)
        server.process.wait()
