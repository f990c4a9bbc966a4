"""A running server, asked in plain JSON. It checks each request itself, so this needs no DuckDB or Arrow."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from spangate.app import routes
from spangate.app.load_report import Loaded, checked
from spangate.app.routes import Reply, Route
from spangate.client.remote import Remote
from spangate.contract import files
from spangate.core.rows import Rows
from spangate.errors import MalformedError, SpangateError
from spangate.reports.canary import CanaryReport
from spangate.reports.gate import GateReport
from spangate.store.outcomes import Outcome

PARQUET = "application/vnd.apache.parquet"
_OUTCOME_BYTES = 4 << 20


@dataclass(frozen=True)
class CheckedContract:
    """A contract's file, as a server read it."""

    name: str
    hash: str
    document: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return self.document


class ServerClient:
    def __init__(self, url: str) -> None:
        self.remote = Remote(url)

    def ask(self, route: Route[Reply], body: Mapping[str, Any] | None = None, name: str = "") -> Reply:
        """`name` is the canary that the route is about. A contract in the body goes as its JSON."""
        method, address = route.split()
        if body and hasattr(body.get("contract"), "to_json"):
            body = {**body, "contract": body["contract"].to_json()}
        reply: Reply = self.remote.call(method, address.format(name=quote(name, safe="")), body)
        return reply

    def recorded_decision(self, name: str) -> CanaryReport:
        return self.ask(routes.CANARY_STATUS, name=name)

    def load_outcomes(self, read: Iterable[Outcome | MalformedError]) -> Loaded:
        """All are checked first. A run's outcomes travel together, so that they share one arrival time."""
        by_run: defaultdict[str, list[str]] = defaultdict(list)
        for outcome in checked(read):
            by_run[outcome.run_id or str(sorted((outcome.key or {}).items()))].append(outcome.model_dump_json())
        held: list[str] = []
        size = repeats = 0
        for number, outcomes in enumerate(by_run.values(), 1):
            held += outcomes
            size += sum(map(len, outcomes))
            if size >= _OUTCOME_BYTES or number == len(by_run):
                repeats += self.remote.call("POST", "/api/outcomes", list(map(json.loads, held))).get("repeats", 0)
                held, size = [], 0
        return Loaded(sum(map(len, by_run.values())), repeats)

    # The whole product does the rest itself, and so also works with a server that is too old to have these routes.

    def read_contract(self, path: Path) -> CheckedContract:
        content = base64.b64encode(files.content(path)).decode()
        read = self.remote.call("POST", "/api/client/contract", {"path": str(path), "content": content})
        return CheckedContract(read["contract"]["contract"], read["hash"], read["contract"])

    def gate_with_page(self, body: Mapping[str, Any]) -> tuple[GateReport, str]:
        reply = self.ask(Route[dict[str, Any]]("POST /api/client/gate"), body)
        return reply["report"], reply["page"]

    def rows(self, query: str) -> Rows:
        return Rows(**self.remote.call("POST", "/api/client/rows", {"query": query}))

    def parquet(self, query: str) -> bytes:
        body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        with self.remote.send("POST", "/api/client/parquet", body, headers) as response:
            if response.headers.get("content-type") != PARQUET:
                raise SpangateError(f"{response.url.host} did not answer with rows; is it a spangate server?")
            return response.read()
