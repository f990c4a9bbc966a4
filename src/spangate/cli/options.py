"""Options that several commands share."""

from __future__ import annotations

import gc
import signal
import sys
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spangate import edition

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from spangate.app.backend import Backend, Local
    from spangate.app.server_client import ServerClient
    from spangate.contract.files import ReadContract
    from spangate.scoring.selection import Selection
    from spangate.store.store import Store

ERROR_EXIT = 2
DEFAULT_STORE = "spangate-data"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


StoreOption = Annotated[
    str, typer.Option("--store", envvar="SPANGATE_STORE", metavar="FOLDER", help="The store, or its s3:// URL.")
]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="For people, or for programs.")]
RulesOption = Annotated[Path, typer.Option("--rules", metavar="FILE", help="The contract.", show_default=False)]


ServerOption = Annotated[
    str | None,
    typer.Option("--server", envvar="SPANGATE_SERVER", metavar="URL", help="Work through this server, not a store."),
]


EnvironmentOption = Annotated[str | None, typer.Option(help="Only runs in this environment.")]
AgentOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")]
StrictOption = Annotated[bool, typer.Option("--strict", help="Do not pass while there is a warning.")]
SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help="Only runs from then: ISO 8601, or ago as 2h.")]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Only runs that started before then.")]
WhereOption = Annotated[str | None, typer.Option(metavar="SQL", help="Only runs that meet this condition.")]


def selection_of(
    releases: list[str],
    environment: str | None,
    since: str | None,
    until: str | None = None,
    where: str | None = None,
    agent: str | None = None,
) -> Selection:
    from spangate.core.messages import validated
    from spangate.scoring.selection import Selection

    return validated(
        Selection, {"releases": releases, **filters(environment, since, until, where, agent)}, "the filters"
    )


def filters(
    environment: str | None,
    since: str | None,
    until: str | None = None,
    where: str | None = None,
    agent: str | None = None,
) -> dict[str, Any]:
    """A request's `selection`, not yet checked."""
    from spangate.contract.values import moment

    return stated(environment=environment, since=moment(since), until=moment(until), where=where, agent=agent)


def stated(**options: Any) -> dict[str, Any]:
    """Less the options that were not given, which an older server may not know."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


def contract_reader(server: str | None) -> Callable[[Path], ReadContract]:
    """Checking a contract takes DuckDB, so the light client has its server do that."""
    if not edition.WHOLE:
        return server_client(server).read_contract
    with importing():
        from spangate.contract.load import load
    return load


def server_client(server: str | None) -> ServerClient:
    from spangate.app.server_client import ServerClient

    if not server:
        raise edition.NeedsWholeProduct("working on a store", "Give --server URL, or set SPANGATE_SERVER. ")
    return ServerClient(server)


def open_client(
    store: str, server: str | None, contracts: Mapping[str, Any] | None = None, *, writes: bool = False
) -> ServerClient | Local:
    """For the commands that the light client has too. With a server, it imports nothing that a store needs."""
    if server or not edition.WHOLE:
        return server_client(server)
    with importing():
        from spangate.app.backend import Local
    return Local(open_store(store, writes=writes), contracts=contracts)


def open_backend(store: str, server: str | None, *, writes: bool = False) -> Backend:
    if server:
        from spangate.app.remote_backend import RemoteBackend

        return RemoteBackend(server)
    with importing():
        from spangate.app.backend import Local
    return Local(open_store(store, writes=writes))


def open_store(location: str, log_dir: Path | None = None, *, writes: bool = False, serves: bool = False) -> Store:
    with importing():
        from spangate.app import opening
    let_ctrl_c_end_waits()
    return opening.open_store(location, log_dir, writes=writes, serves=serves)


def let_ctrl_c_end_waits() -> None:
    """Importing Polars makes the system resume a wait for a lock, a pipe or a child after SIGINT."""
    with importing():
        import polars  # noqa: F401
    signal.siginterrupt(signal.SIGINT, True)


@contextmanager
def importing() -> Iterator[None]:
    """Keeps the garbage collector off what is imported inside. Walking it takes a tenth of a short command's time."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()
