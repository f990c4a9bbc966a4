"""A trial's tools as an MCP server, over Streamable HTTP."""

import asyncio
from collections.abc import Callable
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from spangate.errors import SpangateError
from spangate.evals.runner.mcp import results
from spangate.evals.runner.mcp.fixture import McpFixture
from spangate.evals.runner.mcp.upstream import as_sent
from spangate.evals.runner.sandbox import Sandbox

Json = dict[str, Any]
Context = ServerRequestContext[Any, Any]
# Takes a request's traceparent, and raises if no trial is meant.
Finder = Callable[[str | None], Sandbox]

_MAX_REQUEST_BYTES = 8 << 20
# Refuses every Origin, since a web page can post to loopback.
_LOOPBACK = TransportSecuritySettings(allowed_hosts=["127.0.0.1:*", "localhost:*"])
# What the user's server answers with no fault in between, by the capability that it must have.
_PASSED_ON: dict[str, list[tuple[str, type[types.RequestParams], type[types.Result]]]] = {
    "resources": [
        ("resources/list", types.PaginatedRequestParams, types.ListResourcesResult),
        ("resources/templates/list", types.PaginatedRequestParams, types.ListResourceTemplatesResult),
        ("resources/read", types.ReadResourceRequestParams, types.ReadResourceResult),
    ],
    "prompts": [
        ("prompts/list", types.PaginatedRequestParams, types.ListPromptsResult),
        ("prompts/get", types.GetPromptRequestParams, types.GetPromptResult),
    ],
}


async def respond(find: Finder, latest: Sandbox | None, scope: Scope, receive: Receive, send: Send) -> None:
    """Keeps no session, so a client may stay connected from one trial to the next.

    Every sandbox of a set greets a client alike, so the `latest` one does that.
    """
    handlers = _Handlers(find, Request(scope).headers.get("traceparent"))
    fixture = latest.scene.fixture if latest else None
    server: Server[Any] = Server(
        "spangate-sandbox",
        instructions=fixture.instructions if isinstance(fixture, McpFixture) else None,
        get_tool_input_schema=lambda _: None,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )
    # By default it makes spans, and the runner's work is no step of the agent.
    server.middleware.clear()
    for capability in fixture.capabilities if isinstance(fixture, McpFixture) else ():
        for method, params_type, result_type in _PASSED_ON.get(capability, []):
            server.add_request_handler(method, params_type, handlers.passing_on(result_type))
    manager = StreamableHTTPSessionManager(
        server,
        json_response=True,
        stateless=True,
        security_settings=_LOOPBACK,
        max_request_body_size=_MAX_REQUEST_BYTES,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


class _Handlers:
    def __init__(self, find: Finder, traceparent: str | None) -> None:
        self._find, self._traceparent = find, traceparent

    async def list_tools(self, context: Context, _: Any) -> types.ListToolsResult:
        scene = self._sandbox(context).scene
        return types.ListToolsResult.model_validate({"tools": [scene.fixture.listing(tool) for tool in scene.tools]})

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        sandbox = self._sandbox(context)
        reply = await asyncio.wrap_future(sandbox.call(params.name, params.arguments or {}, over_mcp=True))
        sent = reply.get("mcp", {})
        if "error" in sent:
            raise MCPError(**sent["error"])
        if sent:
            result = sent["result"]
        elif "error" in reply:
            result = results.of_error("{type}: {message}".format_map(reply["error"]))
        else:
            result = results.of_value(reply["result"])
        for message in reply.get("messages", []):
            result = _with_message(result, message, sandbox.scene.fixture.listing(params.name).get("outputSchema"))
        return types.CallToolResult.model_validate(result)

    def passing_on(self, result_type: type[types.Result]) -> Callable[[Context, Any], Any]:
        async def handle(context: Context, params: types.RequestParams) -> types.Result:
            fixture = self._sandbox(context).scene.fixture
            assert isinstance(fixture, McpFixture)
            asked = {key: value for key, value in as_sent(params).items() if key != "_meta"}
            try:
                return result_type.model_validate(await asyncio.to_thread(fixture.request, context.method, asked))
            except SpangateError as error:
                raise MCPError(types.INTERNAL_ERROR, str(error)) from None

        return handle

    def _sandbox(self, context: Context) -> Sandbox:
        traceparent = dict(context.meta or {}).get("traceparent")
        try:
            return self._find(traceparent if isinstance(traceparent, str) else self._traceparent)
        except SpangateError as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None


def _with_message(result: Json, message: str, schema: Json | None) -> Json:
    """MCP has no way for a user to speak during a turn, so the words come with the result."""
    text = f"The user has just said: {message}"
    try:
        return results.planted(result, "user_message", text, schema)
    except ValueError:
        return result | {"content": [*result["content"], {"type": "text", "text": text}]}
