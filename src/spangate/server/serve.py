"""Open the two ports, run until told to stop, then drain."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import uvicorn
import uvloop

from spangate.errors import SpangateError
from spangate.server import otlp_grpc, routes
from spangate.server.otlp_http import OtlpRoutes
from spangate.server.service import Service

_DRAIN_S = 10
# Longer than the Collector's 90 seconds, so that the sender is the one to close an idle connection.
_KEEP_ALIVE_S = 120


@dataclass(frozen=True)
class Address:
    host: str
    grpc_port: int
    http_port: int

    @property
    def grpc(self) -> str:
        return f"{self._authority}:{self.grpc_port}"

    @property
    def http(self) -> str:
        return f"http://{self._authority}:{self.http_port}"

    @property
    def _authority(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


class _Http(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def serve(service: Service, address: Address, on_ready: Callable[[Address], None]) -> None:
    """A port of 0 means any free one; `on_ready` learns which."""
    try:
        uvloop.run(_run(service, address, on_ready))
    finally:
        service.close()


async def _run(service: Service, address: Address, on_ready: Callable[[Address], None]) -> None:
    listener = _listen(address.host, address.http_port, "--http-port")
    # gRPC reports a taken port without the cause, so find out first.
    _listen(address.host, address.grpc_port, "--grpc-port").close()
    grpc_server = otlp_grpc.create(service)
    bound = Address(address.host, grpc_server.add_insecure_port(address.grpc), listener.getsockname()[1])
    config = uvicorn.Config(
        OtlpRoutes(routes.create(service), service),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_DRAIN_S,
    )
    http_server = _Http(config)
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, setattr, http_server, "should_exit", True)
    await grpc_server.start()
    on_ready(bound)
    try:
        await http_server.serve([listener])
    finally:
        await grpc_server.stop(_DRAIN_S)


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise SpangateError(f"cannot listen on {host} port {port}: {error.strerror}; see --host and {option}") from None
