"""What a command works through: a store, or a running server. Both give the same results."""

from __future__ import annotations

import getpass
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import duckdb
import pyarrow as pa

from spangate.app import opening
from spangate.core import duck
from spangate.core.messages import validated
from spangate.errors import MalformedError, SpangateError

# The endpoints import most of the product, so they wait until one is called. `sql` calls none.
if TYPE_CHECKING:
    from spangate.app.endpoints import Endpoint, Reply, Request
    from spangate.app.load_report import Loaded, Report
    from spangate.app.routes import Route
    from spangate.contract.model import Contract
    from spangate.ingest.files import Record
    from spangate.reports.canary import CanaryReport
    from spangate.scoring.batch import Engine
    from spangate.store.outcomes import Outcome
    from spangate.store.store import Store


class Backend(Protocol):
    def sql(self, query: str) -> pa.RecordBatchReader:
        """Sees everything acknowledged before the call."""

    def ingest(self, records: Iterable[Record]) -> Report: ...
    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> Loaded: ...
    def call(self, endpoint: Endpoint[Request, Reply], request: Request, name: str = "") -> Reply:
        """`name` is the canary or the run that the endpoint is about."""


class Local:
    def __init__(
        self,
        store: Store,
        engine: Engine | None = None,
        contracts: Mapping[str, Contract] | None = None,
    ) -> None:
        self.store, self._engine, self._contracts = store, engine, contracts or {}

    def sql(self, query: str) -> pa.RecordBatchReader:
        try:
            return duck.stream(opening.connect(self.store, query), query)
        except duckdb.Error as error:
            raise SpangateError(str(error)) from None

    def ingest(self, records: Iterable[Record]) -> Report:
        from spangate.app import loading

        report = loading.ingest(self.store, records)
        opening.refresh_or_warn(self.store)
        return report

    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> Loaded:
        from spangate.app import loading

        return loading.load_outcomes(self.store, read)

    def call(self, endpoint: Endpoint[Request, Reply], request: Request, name: str = "") -> Reply:
        from spangate.app.canary_service import CanaryService
        from spangate.app.endpoints import Call
        from spangate.scoring import batch

        engine = self._engine or batch.on_this_machine
        call = Call(self.store, CanaryService(self.store), self._contracts, name, engine=engine, by=_user())
        return endpoint.run(call, request)

    def ask(self, route: Route[Reply], body: Mapping[str, Any] | None = None, name: str = "") -> Reply:
        """`call` with the request in plain values, as `ServerClient` takes it."""
        from spangate.app.endpoints import ROUTED

        endpoint: Endpoint[Any, Reply] = next(each for each in ROUTED if each.route == route)
        return self.call(endpoint, None if body is None else validated(endpoint.request, body, "the options"), name)

    def recorded_decision(self, name: str) -> CanaryReport:
        """For polling. A server has the status ready, while on a store the evidence would be weighed each time."""
        from spangate.app.canary_service import CanaryService

        return CanaryService(self.store).recorded(name)


def _user() -> str:
    try:
        return f"{getpass.getuser()}, on the store"
    except (KeyError, OSError):
        # A container's user often has no name.
        return f"user {os.getuid()}, on the store"
