"""The agent's side of a trial. pytest imports this in every project, so it loads nothing until it is used."""

import json
from collections.abc import Callable, Mapping
from typing import Any


class ToolError(Exception):
    """A sandbox tool failed. The class has the error's own name, so that a tracer records that."""

    retry_after: float | None = None


# An agent catches these by their usual classes.
_BUILT_IN = {
    kind.__name__: kind
    for kind in (TimeoutError, PermissionError, ConnectionError, LookupError, KeyError, ValueError, TypeError)
}


class Trial:
    """One turn of one run of a task, made from the JSON document that the runner sends."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.request: str = document["request"]
        # The earlier turns, each with a `role` and its `content`.
        self.history: list[dict[str, str]] = document.get("history", [])
        self.conversation_id: str = document.get("conversation_id", document["run_id"])
        # If this turn answers a request for approval: the `decision`, and whom it is `by`.
        self.approval: dict[str, str | None] | None = document.get("approval")
        self.user_id: str | None = document["user_id"]
        self.run_id: str = document["run_id"]
        self.seed: int = document["seed"]
        # What the user has said since the request. A tool call can add to it.
        self.messages: list[str] = []
        self.tools: dict[str, Callable[..., Any]] = {name: self._tool(name) for name in document["tools"]}
        # The same tools, over MCP.
        self.mcp_url: str = document.get("mcp_url", "")
        self._url: str = document["tools_url"]

    def _tool(self, name: str) -> Callable[..., Any]:
        def call(**arguments: Any) -> Any:
            return self._call(name, arguments)

        call.__name__ = call.__qualname__ = name
        return call

    def _call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        from contextlib import closing
        from http.client import HTTPConnection
        from urllib.parse import quote, urlsplit

        url = urlsplit(self._url)
        with closing(HTTPConnection(url.netloc)) as connection:
            connection.request(
                "POST",
                f"{url.path}/{quote(name)}",
                json.dumps(arguments).encode(),
                {"Content-Type": "application/json"},
            )
            reply = json.loads(connection.getresponse().read())
        self.messages += reply.get("messages", [])
        if "error" in reply:
            raise _raised(reply["error"])
        return reply["result"]


def _raised(error: Mapping[str, Any]) -> ToolError:
    name = error["type"]
    bases = (ToolError, _BUILT_IN[name]) if name in _BUILT_IN else (ToolError,)
    kind: type[ToolError] = type(name, bases, {"retry_after": error.get("retry_after"), "__module__": "builtins"})
    return kind(error["message"])
