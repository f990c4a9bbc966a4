"""What a command works through: a store, or a running server. Both give the same results."""

from collections.abc import Iterable
from typing import Any, Protocol

import duckdb
import pyarrow as pa

from spangate.app import loading, operations
from spangate.app.operations import ContractRequest, GateRequest, ScoreRequest
from spangate.core import duck
from spangate.errors import MalformedError, SpangateError
from spangate.ingest.files import Record
from spangate.scoring import batch
from spangate.store.outcomes import Outcome
from spangate.store.store import Store

Json = dict[str, Any]


class Backend(Protocol):
    def sql(self, query: str) -> pa.RecordBatchReader:
        """Sees everything acknowledged before the call."""

    def ingest(self, records: Iterable[Record]) -> loading.Report: ...
    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> loading.Loaded: ...
    def score(self, request: ScoreRequest) -> Json: ...
    def gate(self, request: GateRequest) -> Json: ...
    def show(self, run_id: str) -> Json: ...
    def examine(self, request: ContractRequest | None = None) -> Json: ...


class Local:
    def __init__(self, store: Store, engine: batch.Engine = batch.on_this_machine) -> None:
        self.store, self._engine = store, engine

    def sql(self, query: str) -> pa.RecordBatchReader:
        try:
            return duck.stream(operations.connect(self.store), query)
        except duckdb.Error as error:
            raise SpangateError(str(error)) from None

    def ingest(self, records: Iterable[Record]) -> loading.Report:
        report = loading.ingest(self.store, records)
        operations.refresh(self.store)
        return report

    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> loading.Loaded:
        return loading.load_outcomes(self.store, read)

    def score(self, request: ScoreRequest) -> Json:
        return operations.score(self.store, request, engine=self._engine)

    def gate(self, request: GateRequest) -> Json:
        return operations.gate(self.store, request, engine=self._engine)

    def show(self, run_id: str) -> Json:
        return operations.show(self.store, run_id)

    def examine(self, request: ContractRequest | None = None) -> Json:
        return operations.examine(self.store, request)
