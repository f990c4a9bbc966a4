"""The user's MCP server as a sandbox: a process and a folder for each trial."""

import copy
import inspect
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp import MCPError

from spangate.core.messages import suggest
from spangate.evals.mcp_sandbox import McpSandbox
from spangate.evals.runner import importing
from spangate.evals.runner.fixtures import Fixture, McpToolError, SandboxError
from spangate.evals.runner.mcp import results
from spangate.evals.runner.mcp.upstream import Upstream, as_sent

Json = dict[str, Any]
# The least time that a server is given to start.
LEAST_START_S = 15.0


@dataclass(frozen=True)
class Sent:
    """A result that the server made, which reaches an MCP agent unchanged."""

    result: Json


class Launcher:
    """Makes the fixtures of one set."""

    def __init__(self, declared: McpSandbox, folders: Sequence[str]) -> None:
        self.server, self.home = declared.mcp, Path(folders[0])
        self.snapshot = importing.find(declared.snapshot, folders)
        self.setup = importing.find(declared.setup, folders) if declared.setup else None
        # A snapshot that is not told the trial's folder can only read state that every server shares.
        self.is_shared = not inspect.signature(self.snapshot).parameters

    def __call__(self, state: Mapping[str, Any], methods: Sequence[str], timeout: float) -> Fixture:
        return McpFixture(self, state, methods, timeout)


class _Folder:
    """A trial's own folder and server, as the object that a `Fixture` takes snapshots of and closes."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self.stack = launcher, ExitStack()
        self.root = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="spangate-mcp-")))
        self.path = self.root / "sandbox"
        self.path.mkdir()

    def snapshot(self) -> Any:
        return self._launcher.snapshot() if self._launcher.is_shared else self._launcher.snapshot(self.path)

    def close(self) -> None:
        self.stack.close()


class McpFixture(Fixture):
    def __init__(self, launcher: Launcher, state: Mapping[str, Any], methods: Sequence[str], timeout: float) -> None:
        self._launcher, self._timeout, self._folder = launcher, timeout, _Folder(launcher)
        super().__init__(lambda _: self._folder, {}, [])
        try:
            (self._folder.path / "state.json").write_text(json.dumps(state))
            try:
                if launcher.setup:
                    self._awaited(launcher.setup(self._folder.path, copy.deepcopy(state)))
            except (Exception, SystemExit) as error:
                raise SandboxError(f"the sandbox's setup raised {importing.described(error)}") from None
            self._tools = {tool["name"]: tool for tool in self._start()}
            for name in (name for name in methods if name not in self._tools):
                raise SandboxError(f"the MCP server has no tool {name}; {suggest(name, self._tools)}")
        except BaseException:
            self.close()
            raise

    def _start(self) -> list[Json]:
        server, folder = self._launcher.server, self._folder
        values = {"{dir}": str(folder.path), "{python}": sys.executable, "{port}": _free_port() if server.url else ""}

        def filled(word: str) -> str:
            for name, value in values.items():
                word = word.replace(name, value)
            return word

        environment = {name: v for name, v in os.environ.items() if not name.startswith(("SPANGATE_", "OTEL_"))}
        # The server's spans are not the agent's, and must not reach the collector that it uses in production.
        environment |= {"SANDBOX_DIR": str(folder.path), "OTEL_SDK_DISABLED": "true"}
        environment |= {name: filled(value) for name, value in server.env.items()}
        command, url = [filled(word) for word in server.command], filled(server.url) if server.url else None
        self._upstream = Upstream(command, environment, self._launcher.home, url, folder.root / "server.log")
        folder.stack.callback(self._upstream.close)
        limit = max(self._timeout, LEAST_START_S)
        try:
            return self._upstream.ready.result(limit)
        except TimeoutError:
            where = "at its url" if url else "on its standard output (give url if it speaks HTTP)"
            raise self._upstream.lost(f"did not answer {where} within {limit:g}s") from None

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    @property
    def instructions(self) -> str | None:
        return self._upstream.instructions

    @property
    def capabilities(self) -> Json:
        return self._upstream.capabilities

    def listing(self, tool: str) -> Json:
        return self._tools[tool]

    def defaults(self, tool: str) -> Json:
        properties = self._tools[tool]["inputSchema"].get("properties") or {}
        return {name: p["default"] for name, p in properties.items() if isinstance(p, dict) and "default" in p}

    def call(self, method: str, arguments: Mapping[str, Any]) -> Sent:
        try:
            result = self.request("tools/call", {"name": method, "arguments": dict(arguments)})
        except MCPError as error:
            raise McpToolError(error.message, {"error": as_sent(error.error)}) from None
        if "content" not in result:
            raise SandboxError(f"the MCP server's {method} asked its client for input, which is not passed on")
        if result.get("isError"):
            raise McpToolError(results.text_of(result), {"result": result})
        return Sent(result)

    def request(self, method: str, params: Json) -> Json:
        """Any thread may call this."""
        allowed = self._timeout if self.deadline is None else max(self.deadline - time.monotonic(), 0.01)
        try:
            return self._upstream.request(method, params, allowed)
        except TimeoutError:
            lost = self._upstream.lost(f"had not answered {params.get('name', method)!s:.80} when the time was up")
            self._upstream.close()
            # An agent that used up most of the time itself cannot blame the call that was cut short.
            raise (lost if allowed > self._timeout / 2 else SandboxError(str(lost))) from None

    def reply(self, tool: str, result: Any) -> Json:
        if isinstance(result, Sent):
            return {"result": results.value_of(result.result), "mcp": {"result": result.result}}
        try:
            return {"result": result, "mcp": {"result": results.of_value(result, self._output_schema(tool))}}
        except ValueError as error:
            raise SandboxError(f"give the fault on {tool} a result that fits its output schema: {error}") from None

    def planted(self, tool: str, result: Any, field: str, text: str) -> Sent:
        sent = self.reply(tool, result)["mcp"]["result"]
        try:
            return Sent(results.planted(sent, field, text, self._output_schema(tool)))
        except ValueError as error:
            raise SandboxError(f"a fault's text does not fit the output schema of {tool}: {error}") from None

    def in_twin(self, make: Callable[[], Fixture], tool: str, arguments: Mapping[str, Any]) -> Any:
        """A second server that shared this one's state would let the call take effect after all."""
        advice = f"keep the state under {{dir}}, or give the fault on {tool} a result"
        if self._launcher.is_shared:
            raise SandboxError(f"a second MCP server would share the state of the first; {advice}")
        before = self.snapshot()
        try:
            return super().in_twin(make, tool, arguments)
        finally:
            if self.snapshot() != before:
                raise SandboxError(f"a second MCP server changed the state of the first; {advice}")

    def _output_schema(self, tool: str) -> Json | None:
        return self._tools[tool].get("outputSchema")


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])
