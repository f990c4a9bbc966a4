"""What an agent can reach, on loopback: its trial's tools, and an OTLP receiver."""

import asyncio
import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from spangate.errors import MalformedError, SpangateError
from spangate.evals.runner.mcp.addresses import Addresses
from spangate.evals.runner.recorder import Recorder
from spangate.evals.runner.sandbox import OVER, Sandbox
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch, compression, from_json
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES, Signal
from spangate.server import bodies

_HOST = "127.0.0.1"
_JSON = "application/json"
_MAX_ARGUMENT_BYTES = 8 << 20
_SIGNALS = {"traces": Signal.SPANS, "logs": Signal.LOGS, "metrics": None}
_STATUSES = {"TimeoutError": 504, "RateLimitError": 429, "PermissionError": 403, "TrialOver": 410, "BadRequest": 400}


class Gateway:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sandboxes: dict[str, Sandbox] = {}
        self.mcp = Addresses()
        # `otlp` is what the agent's exporter is told, and is `http` unless that speaks gRPC.
        self.http = self.otlp = ""

    @contextmanager
    def serving(self, grpc: bool = False, otlp_port: int = 0) -> Iterator[None]:
        routes = [
            Route("/v1/{signal}", self._export, methods=["POST"]),
            Route("/tools/{token}/{tool}", self._call, methods=["POST"]),
            Route("/mcp", self.mcp),
            Route("/mcp/{token}", self.mcp),
        ]
        config = uvicorn.Config(
            Starlette(routes=routes),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        with ExitStack() as stack:
            listener = stack.enter_context(_listen(0 if grpc else otlp_port))
            self.http = self.otlp = f"http://{_HOST}:{listener.getsockname()[1]}"
            if grpc:
                self.otlp = f"http://{_HOST}:{stack.enter_context(self._serving_grpc(otlp_port))}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield
            finally:
                server.should_exit = True
                thread.join()

    @contextmanager
    def exposing(self, sandbox: Sandbox, agent: object, trace_id: str) -> Iterator[dict[str, str]]:
        """The addresses of its tools, which no other trial can guess."""
        token = secrets.token_hex(16)
        self._sandboxes[token] = sandbox
        try:
            with self.mcp.exposing(sandbox, agent, trace_id) as own:
                yield {"tools_url": f"{self.http}/tools/{token}", "mcp_url": f"{self.http}/mcp/{own}"}
        finally:
            del self._sandboxes[token]

    async def _call(self, request: Request) -> Response:
        sandbox = self._sandboxes.get(request.path_params["token"])
        reply: dict[str, Any] = OVER
        try:
            arguments = json.loads(await bodies.read(request, _MAX_ARGUMENT_BYTES, lambda _: None) or "{}")
            if not isinstance(arguments, dict):
                raise MalformedError("they are not an object")
        except (ValueError, RecursionError, SpangateError) as error:
            reply = {"error": {"type": "BadRequest", "message": f"send the arguments as one JSON object: {error}"}}
        else:
            if sandbox:
                reply = await asyncio.wrap_future(sandbox.call(request.path_params["tool"], arguments))
        status = _STATUSES.get(reply["error"]["type"], 422) if "error" in reply else 200
        plain = {key: value for key, value in reply.items() if key != "mcp"}
        return Response(json.dumps(plain), status, media_type=_JSON)

    async def _export(self, request: Request) -> Response:
        name, media_type = request.path_params["signal"], bodies.media_type(request)
        if name not in _SIGNALS:
            return Response(status_code=404)
        # A web page can post to loopback, but with neither of these types unless it is let.
        if "origin" in request.headers or media_type not in (_JSON, "application/x-protobuf"):
            return Response(status_code=415)
        try:
            body = await bodies.read(request, MAX_REQUEST_BYTES, lambda _: None)
            body = compression.decompress(body, request.headers.get("content-encoding", ""))
            await asyncio.to_thread(self._take, _SIGNALS[name], body, media_type == _JSON)
        except SpangateError as error:
            return Response(str(error), 400)
        return Response(b"{}" if media_type == _JSON else b"", media_type=media_type)

    def _take(self, signal: Signal | None, body: bytes, is_json: bool = False) -> bytes:
        if signal and body:
            content = batch.Request(signal, from_json.parse(body) if is_json else body)
            self._recorder.hold([Record("an export from the agent", len(body), content)])
        return b""

    @contextmanager
    def _serving_grpc(self, port: int) -> Iterator[int]:
        import grpc

        from spangate.server.otlp_grpc import OPTIONS, SERVICES

        def export(signal: Signal | None) -> Callable[[bytes, Any], bytes]:
            return lambda body, _: self._take(signal, body)

        handlers = [
            grpc.method_handlers_generic_handler(name, {"Export": grpc.unary_unary_rpc_method_handler(export(signal))})
            for name, signal in SERVICES.items()
        ]
        # gRPC reports a taken port without the cause, so find out first.
        _listen(port).close()
        server = grpc.server(ThreadPoolExecutor(4), handlers, options=OPTIONS)
        bound = server.add_insecure_port(f"{_HOST}:{port}")
        server.start()
        try:
            yield bound
        finally:
            server.stop(1).wait()


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise SpangateError(f"cannot listen on port {port}: {error.strerror}; see --otlp-port") from None
    # Connections inherit this. Without it, each reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
