"""What people do with canaries, through a running server."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from spangate.app.canary_service import BacktestRequest
from spangate.canary.canary import Declaration
from spangate.client.remote import Remote
from spangate.contract.model import Contract
from spangate.errors import ConflictError

Json = dict[str, Any]


class CanaryClient:
    def __init__(self, url: str) -> None:
        self._remote = Remote(url)

    def start(self, name: str, declaration: Declaration, contracts: Mapping[str, Contract]) -> Json:
        """The server freezes its own copy of the contract, so a local one that differs is an error."""
        local = contracts.get(declaration.contract)
        served = self._remote.call("GET", "/api/contracts").get(declaration.contract) if local else None
        if local and served and served["hash"] != local.hash:
            raise ConflictError(
                f"the server's contract {local.name!r} differs from this file; update it, or use --contract"
            )
        return self._call("PUT", name, body=declaration.model_dump(mode="json", exclude_unset=True, exclude_none=True))

    def status(self, name: str) -> Json:
        return self._call("GET", name)

    recorded = status

    def listing(self) -> list[Json]:
        return list(self._remote.call("GET", "/api/canaries"))

    def set_weight(self, name: str, weight: float) -> Json:
        return self._call("PUT", name, "/weight", {"weight": weight})

    def abort(self, name: str, why: str) -> Json:
        return self._call("POST", name, "/abort", {"reason": why})

    def close(self, name: str) -> Json:
        return self._call("POST", name, "/close")

    def backtest(self, request: BacktestRequest) -> Json:
        return dict(self._remote.call("POST", "/api/backtest", request.to_json()))

    def _call(self, method: str, name: str, action: str = "", body: Json | None = None) -> Json:
        return dict(self._remote.call(method, f"/api/canaries/{quote(name, safe='')}{action}", body))
