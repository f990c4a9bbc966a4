"""Gemini CLI. Its spans hold its own objects in place of GenAI messages, and none lasts for a whole prompt."""

from collections.abc import Iterator
from typing import Any

from spangate.trajectory.dialects.dialect import Dialect
from spangate.trajectory.sessions.records import Json, Reader, Record, Sent, as_text, dig

_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
# `auto_accept` is left out: it is also what a call gets that nobody was asked about.
_DECISIONS = {
    **dict.fromkeys(("accept", "modify", "proceed_once", "modify_with_editor"), "approved"),
    **dict.fromkeys(("reject", "cancel"), "rejected"),
}
_NEVER_STARTED = "User cancelled operation"


def _read(sent: Sent) -> Iterator[Record]:
    match sent.form, sent.name:
        case "log", "user_prompt":
            yield Record("prompt", sent, prompt_id=sent.text("prompt_id"), text=sent.text("prompt"))
        case "log", "api_request" if not _is_utility(sent):
            yield Record("request", sent, responses=_responses(sent.json("request_text")))
        case "log", "api_response" | "api_error":
            yield _logged_model_call(sent)
        case "log", "tool_call":
            yield _logged_tool_call(sent)
        case "span", "user_prompt":
            yield Record("prompt", sent, "span", text=sent.text(_INPUT))
        # An embedding has the same span, without the prompt's name.
        case "span", "llm_call" if sent.text("gen_ai.prompt.name", "gen_ai.usage.input_tokens"):
            yield _traced_model_call(sent)
        case "span", "tool_call":
            yield _traced_tool_call(sent)
        case "span", "schedule_tool_calls" if isinstance(calls := sent.json(_OUTPUT), list):
            yield from (_with_outcome(Record("tool", sent, "summary"), call) for call in calls)


def _is_utility(event: Sent) -> bool:
    return (event.text("role") or "").startswith("utility")


def _logged_model_call(event: Sent) -> Record:
    response = event.json("response_text")
    # The agent's own calls are streamed, and so are logged as a list of chunks.
    aside = _is_utility(event) if event.text("role") else dig(response, "candidates") is not None
    record = Record(
        "model",
        event,
        name=event.text("model", "model_name"),
        sub_agent="subagent" if event.text("role") == "subagent" else None,
        aside=aside,
        failed=event.name == "api_error",
        error_type=event.text("error.type", "error_type", "status_code"),
        error_message=event.text("error.message", "error"),
        input_tokens=event.total("input_token_count", "tool_token_count"),
        cached_tokens=event.total("cached_content_token_count"),
        output_tokens=event.total("output_token_count", "thoughts_token_count"),
        provider="gcp.gemini",
    )
    # A sub-agent and the agent's own helpers number their prompts for themselves.
    record.prompt_id = None if aside or record.sub_agent else event.text("prompt_id")
    if isinstance(response, list):
        return _with_output(record, [dig(chunk, "candidates", 0, "content") for chunk in response])
    if not (text := event.text("response_text") or "").startswith(("[", "{")):
        record.text = text or None
    return record


def _traced_model_call(span: Sent) -> Record:
    output = span.json(_OUTPUT)
    record = Record(
        "model",
        span,
        "span",
        name=span.text("gen_ai.request.model"),
        sub_agent=_sub_agent(span),
        aside=isinstance(output, dict) or span.text("gen_ai.tool.definitions") == "[]",
        failed=span.failed,
        error_message=span.row["status_message"],
        input_tokens=span.total("gen_ai.usage.input_tokens"),
        output_tokens=span.total("gen_ai.usage.output_tokens"),
        provider="gcp.gemini",
        responses=_responses(span.json(_INPUT)),
    )
    return _with_output(record, output) if isinstance(output, list) else record


def _sub_agent(span: Sent) -> str | None:
    """The span of a sub-agent loses its name when it ends. The call that started it keeps it."""
    around = list(span.ancestors())
    for position, above in enumerate(around):
        if above.name == "agent_call":
            call = next((each for each in around[position:] if each.name == "tool_call"), above)
            named = as_text(dig(call.json(_INPUT), "args", "agent_name"))
            return named or call.text("gen_ai.tool.name") or "subagent"
    return None


def _parts(contents: list[Any]) -> list[Json]:
    lists = (parts for content in contents if isinstance(parts := dig(content, "parts"), list))
    return [part for parts in lists for part in parts if isinstance(part, dict)]


def _with_output(record: Record, contents: list[Any]) -> Record:
    parts = _parts(contents)
    record.text = "".join(as_text(part.get("text")) or "" for part in parts if not part.get("thought")) or None
    calls = filter(None, (part.get("functionCall") for part in parts))
    record.requests = [{"type": "tool_call", "name": dig(c, "name"), "arguments": dig(c, "args")} for c in calls]
    record.wants_tool = bool(record.requests)
    return record


def _responses(contents: Any) -> list[Json] | None:
    """The results that end a request. Gemini CLI makes up ids that the model's calls lack, so names must do."""
    if not isinstance(contents, list):
        return None
    found = (part.get("functionResponse") for part in _parts(contents[-1:]))
    return [
        {"type": "tool_call_response", "name": dig(each, "name"), "response": output}
        for each in found
        if (output := dig(each, "response", "output")) is not None
    ]


def _logged_tool_call(event: Sent) -> Record:
    record = Record(
        "tool",
        event,
        name=event.text("function_name"),
        arguments=as_text(event.json("function_args")) or event.text("function_args"),
        failed=event.failed,
        error_type=event.text("error_type", "error.type"),
        error_message=event.text("error", "error.message"),
    )
    return _decided(record, event.text("decision"))


def _traced_tool_call(span: Sent) -> Record:
    record = Record(
        "tool",
        span,
        "span",
        name=span.text("gen_ai.tool.name"),
        id=span.text("gen_ai.tool.call_id"),
        sub_agent=_sub_agent(span),
        arguments=as_text(dig(span.json(_INPUT), "args")),
        failed=span.failed,
        error_message=span.row["status_message"],
    )
    call = span.json(_OUTPUT)
    return _with_outcome(record, call) if isinstance(call, dict) else record


def _with_outcome(record: Record, call: Any) -> Record:
    """`call` is a completed call of the scheduler. One that was refused has no span of its own."""
    request, response = dig(call, "request"), dig(call, "response")
    reply = dig(response, "responseParts", 0, "functionResponse", "response")
    record.name, record.id = record.name or as_text(dig(request, "name")), record.id or as_text(dig(request, "callId"))
    record.arguments = record.arguments or as_text(dig(request, "args"))
    record.sub_agent = _sub_agent(record.sent)
    record.text = as_text(dig(reply, "output"))
    record.failed = record.failed or dig(call, "status") in ("error", "cancelled")
    record.error_type = as_text(dig(response, "errorType"))
    record.error_message = record.error_message or as_text(dig(reply, "error"))
    return _decided(record, as_text(dig(call, "outcome")))


def _decided(record: Record, decision: str | None) -> Record:
    record.decision = _DECISIONS.get(decision or "")
    refused = record.decision == "rejected" or record.error_type == "policy_violation"
    record.blocked = refused or _NEVER_STARTED in (record.error_message or "") or None
    return record


READER = Reader("gemini-cli", _read, user="installation.id")
DIALECTS = (Dialect(READER.dialect, READER.marker, {}),)
