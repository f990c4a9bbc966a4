"""Options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from collections.abc import Mapping

    from spangate.app.backend import Backend
    from spangate.contract.model import Contract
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
    from spangate.scoring.selection import Selection, moment

    given = {"releases": releases, "environment": environment, "since": moment(since), "until": moment(until)}
    return validated(Selection, given | {"where": where, "agent": agent}, "the filters")


def open_backend(
    store: str, server: str | None, contracts: Mapping[str, Contract] | None = None, *, writes: bool = False
) -> Backend:
    from spangate.app.backend import Local
    from spangate.app.remote_backend import RemoteBackend

    return RemoteBackend(server) if server else Local(open_store(store, writes=writes), contracts=contracts)


def open_store(location: str, log_dir: Path | None = None, *, writes: bool = False, serves: bool = False) -> Store:
    from spangate.app import operations

    return operations.open_store(location, log_dir, writes=writes, serves=serves)
