"""What a command works through: a store, or a running server. Both give the same results."""

import getpass
import os
from collections.abc import Iterable, Mapping
from typing import Protocol

import duckdb
import pyarrow as pa

from spangate.app import loading, operations
from spangate.app.canary_service import CanaryService
from spangate.app.endpoints import Call, Endpoint, Reply, Request
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.errors import MalformedError, SpangateError
from spangate.ingest.files import Record
from spangate.scoring import batch
from spangate.store.outcomes import Outcome
from spangate.store.store import Store


class Backend(Protocol):
    def sql(self, query: str) -> pa.RecordBatchReader:
        """Sees everything acknowledged before the call."""

    def ingest(self, records: Iterable[Record]) -> loading.Report: ...
    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> loading.Loaded: ...
    def call(self, endpoint: Endpoint[Request, Reply], request: Request, name: str = "") -> Reply:
        """`name` is the canary or the run that the endpoint is about."""


class Local:
    def __init__(
        self,
        store: Store,
        engine: batch.Engine = batch.on_this_machine,
        contracts: Mapping[str, Contract] | None = None,
    ) -> None:
        self.store, self._engine, self._contracts = store, engine, contracts or {}

    def sql(self, query: str) -> pa.RecordBatchReader:
        try:
            return duck.stream(operations.connect(self.store, query), query)
        except duckdb.Error as error:
            raise SpangateError(str(error)) from None

    def ingest(self, records: Iterable[Record]) -> loading.Report:
        report = loading.ingest(self.store, records)
        operations.refresh_or_warn(self.store)
        return report

    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> loading.Loaded:
        return loading.load_outcomes(self.store, read)

    def call(self, endpoint: Endpoint[Request, Reply], request: Request, name: str = "") -> Reply:
        call = Call(self.store, CanaryService(self.store), self._contracts, name, engine=self._engine, by=_user())
        return endpoint.run(call, request)


def _user() -> str:
    try:
        return f"{getpass.getuser()}, on the store"
    except (KeyError, OSError):
        # A container's user often has no name.
        return f"user {os.getuid()}, on the store"
