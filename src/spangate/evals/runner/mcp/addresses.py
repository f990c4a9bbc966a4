"""Which trial an MCP request is for. Its own address names it, but many agents read one address when they start."""

import asyncio
import importlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from starlette.types import Receive, Scope, Send

from spangate.errors import SpangateError
from spangate.evals.runner.sandbox import OVER, Sandbox

# Holds the address that an agent's process keeps for all of its trials.
VARIABLE = "SANDBOX_MCP_URL"
PLACEHOLDER = "{mcp_url}"


class Addresses:
    """The ASGI app behind /mcp/TRIAL, /mcp/AGENT and /mcp."""

    def __init__(self) -> None:
        self._by_token: dict[str, Sandbox] = {}
        self._by_trace: dict[str, Sandbox] = {}
        self._ended_traces: set[str] = set()
        self._agents: dict[object, str] = {}
        self._latest: Sandbox | None = None
        self._serving: Any = None

    def load(self) -> None:
        """Takes a second or more, which the first request otherwise waits for."""
        self._serving = importlib.import_module("spangate.evals.runner.mcp.serving")

    def assign(self, agent: object, token: str) -> None:
        """From now on /mcp/TOKEN leads to whichever trial this agent is running."""
        self._agents[agent] = token

    @contextmanager
    def exposing(self, sandbox: Sandbox, agent: object, trace_id: str) -> Iterator[str]:
        """Gives the trial's own token."""
        tokens = [secrets.token_hex(16), *filter(None, [self._agents.get(agent)])]
        self._latest = self._by_trace[trace_id] = sandbox
        self._by_token |= dict.fromkeys(tokens, sandbox)
        try:
            yield tokens[0]
        finally:
            self._ended_traces.add(trace_id)
            del self._by_trace[trace_id]
            for token in tokens:
                del self._by_token[token]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._serving is None:
            await asyncio.to_thread(self.load)
        find = partial(self.find, scope["path_params"].get("token"))
        await self._serving.respond(find, self._latest, scope, receive, send)

    def find(self, token: str | None, traceparent: str | None) -> Sandbox:
        trace_id = (traceparent or "")[3:35]
        if token is not None:
            if sandbox := self._by_token.get(token):
                return sandbox
        elif sandbox := self._by_trace.get(trace_id):
            return sandbox
        elif trace_id in self._ended_traces:
            raise SpangateError(OVER["error"]["message"])
        elif len(running := list(self._by_trace.values())) == 1:
            return running[0]
        elif running:
            raise SpangateError("several trials are running; use the document's mcp_url, or run with --jobs 1")
        raise SpangateError("no trial is running at this address; its tools exist only while the agent has a request")
