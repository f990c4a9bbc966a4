"""The commands' work, done by a running server."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spangate.app import sql_parameters
from spangate.app.load_report import Report
from spangate.app.routes import Route
from spangate.app.server_client import ServerClient
from spangate.errors import SpangateError

# A query needs none of these, and they import most of the product.
if TYPE_CHECKING:
    from spangate.app.endpoints import Endpoint, Reply, Request
    from spangate.contract.values import Section
    from spangate.ingest.files import Record
    from spangate.ingest.otlp import batch

ARROW = "application/vnd.apache.arrow.stream"


class RemoteBackend(ServerClient):
    """Adds what takes the whole product: Arrow, the decoders, and requests that are checked before they are sent."""

    def sql(self, query: str, parameters: object = None) -> pa.RecordBatchReader:
        headers = {"Content-Type": "application/json", "Accept": ARROW}
        body = {"query": query} | ({"parameters": sql_parameters.to_json(parameters)} if parameters else {})
        with self.remote.send("POST", "/api/sql", json.dumps(body).encode(), headers) as response:
            if response.headers.get("content-type") != ARROW:
                raise SpangateError(f"{response.url.host} did not answer with rows; is it a spangate server?")
            return pa.ipc.open_stream(response.read())

    def ingest(self, records: Iterable[Record]) -> Report:
        report = Report()
        for record in records:
            if isinstance(record.content, SpangateError):
                report.take(record.place, record.content)
            else:
                self._export(record.content, record.place, report)
        return report

    def call(self, endpoint: Endpoint[Request, Reply], request: Request, name: str = "") -> Reply:
        return self.ask(Route["Reply"](endpoint.route), None if request is None else _body(request), name)

    def _export(self, request: batch.Request, place: str, report: Report) -> None:
        from spangate.ingest.otlp import batch
        from spangate.ingest.otlp.schema import Signal

        path = "/v1/traces" if request.signal is Signal.SPANS else "/v1/logs"
        body, media_type = (
            (request.body, "application/x-protobuf")
            if isinstance(request.body, bytes)
            else (json.dumps(request.body).encode(), "application/json")
        )
        # The reply does not count what was stored, so decode here too; it is the same decoder.
        decoded = batch.decode([request], 0)
        if report.take(place, decoded.results[0]):
            with self.remote.send("POST", path, body, {"Content-Type": media_type}):
                report.stored.update({name: rows.num_rows for name, rows in decoded.rows.items()})


def _body(request: Section) -> dict[str, Any]:
    """A contract leaves out its defaults, as its hash does. A canary's weight counts as stated even at the default."""
    from spangate.app.operations import ContractRequest

    if isinstance(request, ContractRequest):
        return request.to_json()
    return request.model_dump(mode="json", exclude_unset=True)
