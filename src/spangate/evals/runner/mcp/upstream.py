"""The user's MCP server: its process, and a client's session with it."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import ClientSession, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from pydantic import BaseModel, TypeAdapter, ValidationError

from spangate.evals.runner.fixtures import SandboxLostError

Json = dict[str, Any]
_MAX_MESSAGE_BYTES = 64 << 20
_QUOTED_BYTES = 1000
_Request = types.Request[Json, str]
_AS_SENT: TypeAdapter[Any] = TypeAdapter(Json)
# Leads the server's process group, and kills it when its input closes, which also happens if the runner is killed.
_GUARD = ("/bin/sh", "-c", "read _; kill -s KILL 0")


class Upstream:
    """Safe to share between threads. The session runs on a thread of its own, until `close`."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: Path, url: str | None, log: Path
    ) -> None:
        self._url, self._log = url, log
        self.instructions: str | None = None
        self.capabilities: Json = {}
        # Gives the server's tools, as it lists them.
        self.ready: Future[list[Json]] = Future()
        self._ended: Future[Json] = Future()
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(command, environment, cwd), daemon=True)
        self._thread.start()

    def request(self, method: str, params: Json, timeout: float) -> Json:
        """The result as the server sent it. Raises its MCPError, TimeoutError or SandboxLostError."""
        if self._ended.done():
            raise self._ended.exception() or SandboxLostError("the MCP server was stopped")
        # Fails this request if it cannot be written, where the writer would end the whole session.
        _AS_SENT.dump_json(params)
        asking = asyncio.wait_for(self._request(method, params), timeout)
        answer = asyncio.run_coroutine_threadsafe(asking, self._loop)
        wait([answer, self._ended], return_when=FIRST_COMPLETED)
        try:
            if answer.done() and not answer.cancelled():
                return answer.result()
        except ConnectionClosedError:
            # Its exit status and last words follow shortly.
            wait([self._ended], 2)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise SandboxLostError(
                f"the MCP server's answer to {method} is no MCP: {place}: {problem['msg']}"
            ) from None
        raise (self._ended.done() and self._ended.exception()) or self.lost("closed its connection")

    def lost(self, what: str) -> SandboxLostError:
        """Quotes whole lines only: redaction would not recognise half a secret."""
        with self._log.open("rb") as log:
            start = log.seek(max(0, self._log.stat().st_size - _QUOTED_BYTES))
            lines = log.read(_QUOTED_BYTES).decode(errors="replace").splitlines()[1 if start else 0 :]
        said = " | ".join([line.strip() for line in lines if line.strip()][-3:])
        return SandboxLostError(f"the MCP server {what}" + (f"; it last wrote: {said}" if said else ""))

    def close(self) -> None:
        """Kills the server and all that it started. May be called more than once."""
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
            self._guard.communicate()

    def _run(self, command: Sequence[str], environment: Mapping[str, str], cwd: Path) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            error = runner.run(self._supervise(command, environment, cwd))
            if not self.ready.done():
                self.ready.set_exception(error)
            self._ended.set_exception(error)

    async def _supervise(self, command: Sequence[str], environment: Mapping[str, str], cwd: Path) -> SandboxLostError:
        """Returns why the session ended."""
        try:
            with self._log.open("ab") as log:
                process = await asyncio.create_subprocess_exec(
                    *command,
                    env=environment,
                    cwd=cwd,
                    stdin=subprocess.PIPE,
                    stdout=log if self._url else subprocess.PIPE,
                    stderr=log,
                    limit=_MAX_MESSAGE_BYTES,
                    process_group=self._guard.pid,
                )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            return SandboxLostError(f"the MCP server's program {command[0]!r} cannot be started: {cause}")
        talking, closing = asyncio.create_task(self._talk(process)), asyncio.create_task(self._closing.wait())
        exited = asyncio.create_task(_exit_of(process))
        await asyncio.wait([talking, closing, exited], return_when=asyncio.FIRST_COMPLETED)
        # A session that broke is most often the first sign of an exit.
        await asyncio.wait([exited], timeout=1)
        status, failure = process.returncode, talking.exception() if talking.done() else None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        talking.cancel()
        with suppress(ProcessLookupError):
            process.kill()
        await asyncio.wait([talking, exited, asyncio.create_task(process.wait())], timeout=1)
        if status is not None:
            return self.lost(f"exited with {status}" if status >= 0 else f"was killed by signal {-status}")
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
        return self.lost(f"broke off with {type(failure).__name__}: {failure}" if failure else "was stopped")

    async def _talk(self, process: asyncio.subprocess.Process) -> None:
        async with AsyncExitStack() as stack:
            transport = _over_http(self._url) if self._url else _over_pipes(process, self._log)
            self._session = await stack.enter_async_context(ClientSession(*await stack.enter_async_context(transport)))
            greeting: types.InitializeResult | types.DiscoverResult
            try:
                # Every server before protocol 2026-07-28 needs this, and some do not survive being asked otherwise.
                greeting = await self._session.initialize()
            except MCPError as error:
                if error.code not in (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND):
                    raise
                greeting = await self._session.discover()
            self.instructions, self.capabilities = greeting.instructions, as_sent(greeting.capabilities)
            page = await self._request("tools/list", {})
            tools = page["tools"]
            while page.get("nextCursor"):
                page = await self._request("tools/list", {"cursor": page["nextCursor"]})
                tools += page["tools"]
            self.ready.set_result(tools)
            await self._closing.wait()

    async def _request(self, method: str, params: Json) -> Json:
        result: Json = await self._session.send_request(_Request(method=method, params=params), _AS_SENT)
        return result


def as_sent(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def _exit_of(process: asyncio.subprocess.Process) -> None:
    """`process.wait()` would also wait for a child that holds the server's pipes."""
    while process.returncode is None:
        await asyncio.sleep(0.02)


@asynccontextmanager
async def _over_http(url: str) -> AsyncIterator[Any]:
    address = urlsplit(url)
    while True:
        with suppress(OSError):
            await (await anyio.connect_tcp(address.hostname or "", address.port or 0)).aclose()
            break
        await asyncio.sleep(0.05)
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=None) as client,
        streamable_http_client(url, http_client=client, terminate_on_close=False) as streams,
    ):
        yield streams


@asynccontextmanager
async def _over_pipes(process: asyncio.subprocess.Process, log: Path) -> AsyncIterator[Any]:
    """The package's own `stdio_client` hides the process, so it could not be guarded or killed at a deadline."""
    arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()

    async def read(output: asyncio.StreamReader) -> None:
        async with arriving:
            async for line in output:
                try:
                    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValidationError:
                    # A stray print is common, and other hosts put up with it.
                    with log.open("ab") as file:
                        file.write(line)
                else:
                    await arriving.send(SessionMessage(message))

    async def write(to_server: asyncio.StreamWriter) -> None:
        async with leaving:
            async for each in leaving:
                to_server.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await to_server.drain()

    assert process.stdin and process.stdout
    async with incoming, outgoing, anyio.create_task_group() as tasks:
        tasks.start_soon(read, process.stdout)
        tasks.start_soon(write, process.stdin)
        yield incoming, outgoing
        tasks.cancel_scope.cancel()
