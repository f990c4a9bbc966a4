"""Options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from spangate.backend import Backend
    from spangate.store.store import Store

ERROR_EXIT = 2
DEFAULT_STORE = "spangate-data"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


StoreOption = Annotated[str, typer.Option("--store", envvar="SPANGATE_STORE", metavar="FOLDER", help="The store.")]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="For people, or for programs.")]
RulesOption = Annotated[Path, typer.Option("--rules", metavar="FILE", help="The contract.", show_default=False)]


ServerOption = Annotated[
    str | None,
    typer.Option("--server", envvar="SPANGATE_SERVER", metavar="URL", help="Work through this server, not a store."),
]


def open_backend(store: str, server: str | None) -> Backend:
    from spangate.backend import Local
    from spangate.remote_backend import Served

    return Served(server) if server else Local(open_store(store))


def open_store(location: str) -> Store:
    from spangate import operations

    return operations.open_store(location)
