"""Open the two ports, run until told to stop, then drain."""

import asyncio
import contextlib
import gc
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import grpc
import pyarrow as pa
import uvicorn
import uvloop

from spangate.app.server_settings import TlsSettings
from spangate.errors import SpangateError
from spangate.server import otlp_grpc
from spangate.server.header_limits import ImpatientHttp
from spangate.server.routes import api
from spangate.server.routes.otlp_http import OtlpRoutes
from spangate.server.service import Service

_DRAIN_S = 10
# Longer than the Collector's 90 seconds, so that the sender is the one to close an idle connection.
_KEEP_ALIVE_S = 120


@dataclass(frozen=True)
class Address:
    host: str
    grpc_port: int
    http_port: int
    tls: TlsSettings

    @property
    def grpc(self) -> str:
        return f"{self._authority}:{self.grpc_port}"

    @property
    def http(self) -> str:
        return f"{'https' if self.tls.cert else 'http'}://{self._authority}:{self.http_port}"

    @property
    def _authority(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


class _Http(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def serve(service: Service, address: Address, on_ready: Callable[[Address], None]) -> None:
    """A port of 0 means any free one; `on_ready` learns which."""
    # A thread that returns from Arrow or Polars waits this long for the interpreter, and does so thousands of times.
    sys.setswitchinterval(0.0005)
    # Arrow's default allocator keeps what each thread has freed, which comes to a fifth of a busy server's memory.
    if "jemalloc" in pa.supported_memory_backends():
        pa.set_memory_pool(pa.jemalloc_memory_pool())
    service.start()
    try:
        uvloop.run(_run(service, address, on_ready))
    finally:
        service.close()


async def _run(service: Service, address: Address, on_ready: Callable[[Address], None]) -> None:
    listener = _listen(address.host, address.http_port, "--http-port")
    # gRPC reports a taken port without the cause, so find out first.
    _listen(address.host, address.grpc_port, "--grpc-port").close()
    grpc_server = otlp_grpc.create(service)
    bound = replace(address, grpc_port=_bind(grpc_server, address), http_port=listener.getsockname()[1])
    config = uvicorn.Config(
        OtlpRoutes(api.create(service), service),
        ssl_certfile=address.tls.cert,
        ssl_keyfile=address.tls.key,
        http=ImpatientHttp,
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
    # Spares every later collection, and the exit, a walk over the imported libraries.
    gc.freeze()
    on_ready(bound)
    try:
        await http_server.serve([listener])
    finally:
        await grpc_server.stop(_DRAIN_S)


def _bind(server: grpc.aio.Server, address: Address) -> int:
    cert, key = address.tls.cert, address.tls.key
    if cert is None or key is None:
        return server.add_insecure_port(address.grpc)
    pair = (key.read_bytes(), cert.read_bytes())
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        raise SpangateError(f"{cert} and {key} are not a PEM certificate and its unencrypted key: {error}") from None
    return server.add_secure_port(address.grpc, grpc.ssl_server_credentials([pair]))


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise SpangateError(f"cannot listen on {host} port {port}: {error.strerror}; see --host and {option}") from None
