"""Codex. It logs events, and puts copies without their content on whichever of its spans is current."""

from collections.abc import Iterator

from spangate.trajectory.dialects.dialect import Dialect
from spangate.trajectory.sessions.keys import CODEX_TURN
from spangate.trajectory.sessions.records import Reader, Record, Sent

_REFUSALS = ("denied", "abort", "timed")
_TOTALS = "codex.turn.token_usage."


def _read(sent: Sent) -> Iterator[Record]:
    if record := _from_span(sent) if sent.form == "span" else _from_event(sent):
        if sent.form == "event" and record.view == "report":
            record.view = "summary"
        yield record


def _from_span(span: Sent) -> Record | None:
    if span.name == CODEX_TURN:
        read, written = span.total(f"{_TOTALS}input_tokens"), span.total(f"{_TOTALS}output_tokens")
        return Record("turn", span, "span", input_tokens=read, output_tokens=written)
    # The span that handles the last event of a response has its usage.
    if span.name not in ("handle_responses", "completed") or not span.total("gen_ai.usage.output_tokens"):
        return None
    return Record(
        "model",
        span,
        "span",
        start=span.end,
        name=next(filter(None, (above.text("model") for above in span.ancestors())), None),
        input_tokens=span.total("gen_ai.usage.input_tokens"),
        cached_tokens=span.total("gen_ai.usage.cache_read.input_tokens"),
        output_tokens=span.total("gen_ai.usage.output_tokens"),
    )


def _from_event(event: Sent) -> Record | None:
    match event.name:
        case "user_prompt":
            return Record("prompt", event, text=event.text("prompt"))
        case "api_request" | "websocket_request":
            return _request(event)
        case "sse_event" if event.text("event.kind") == "response.completed":
            return _response(event)
        case "agent_response":
            return Record("model", event, "reply", text=event.text("response"), wants_tool=False)
        case "tool_decision":
            return _decision(event)
        case "tool_result":
            name = event.text("agent_name")
            return Record(
                "tool",
                event,
                name=_tool_name(event),
                id=event.text("call_id"),
                sub_agent=None if name in ("/root", "root") else name,
                arguments=event.text("arguments"),
                text=event.attributes.get("output"),
                failed=event.failed,
                error_message=event.text("error.message"),
            )
    return None


def _request(event: Sent) -> Record | None:
    if "responses" not in (event.text("endpoint") or "responses") and event.text("endpoint") != "unknown":
        return None
    status, message = event.total("http.response.status_code"), event.text("error.message")
    if not message and (status or 0) < 400:
        return Record("request", event)
    error_type = str(status) if status else None
    return Record("model", event, name=event.text("model"), failed=True, error_type=error_type, error_message=message)


def _response(event: Sent) -> Record | None:
    """Each event of a stream is logged as it passes, and the last once more with the usage."""
    message, output_tokens = event.text("error.message"), event.total("output_token_count")
    # In a warm-up of the connection, the model generates nothing.
    if not output_tokens and not message:
        return None
    return Record(
        "model",
        event,
        name=event.text("model"),
        failed=bool(message),
        error_message=message,
        input_tokens=event.total("input_token_count"),
        cached_tokens=event.total("cached_token_count"),
        cache_write_tokens=event.total("cache_write_token_count"),
        output_tokens=output_tokens,
    )


def _decision(event: Sent) -> Record:
    decision = (event.text("decision") or "").lower()
    refused = decision.startswith(_REFUSALS)
    record = Record(
        "tool", event, "decision", name=_tool_name(event), id=event.text("call_id"), blocked=refused or None
    )
    if (event.text("source") or "").lower() == "user" and (refused or decision.startswith("approved")):
        record.decision = "rejected" if refused else "approved"
    return record


def _tool_name(event: Sent) -> str | None:
    """An MCP tool as the model calls it: `mcp__SERVER__TOOL`."""
    name, namespace = event.text("tool_name"), event.text("tool_namespace") or ""
    if name and namespace.startswith("mcp__") and not name.startswith("mcp__"):
        return f"{namespace.removesuffix('__')}__{name}"
    return name


READER = Reader("codex", _read, user="user.account_id")
DIALECTS = (Dialect(READER.dialect, READER.marker, {}),)
