"""Claude Code, and the Claude Agent SDK, which starts it and so sends the same spans and log events."""

from collections.abc import Iterator

from spangate.trajectory.dialects.dialect import Dialect
from spangate.trajectory.sessions.records import Reader, Record, Sent, as_text, dig

_MAIN_SOURCES = ("repl_main_thread", "sdk", "main")
_STARTS_SUB_AGENT = ("Agent", "Task")
# Without the whole input, Claude Code records some arguments under names of its own.
_ARGUMENTS = {
    "bash_command": "command",
    "full_command": "command",
    "file_path": "file_path",
    "skill_name": "skill",
    "subagent_type": "subagent_type",
}
_LOST_PARENT = "a parent span has not arrived"


def _read(sent: Sent) -> Iterator[Record]:
    record = _from_span(sent) if sent.form == "span" else _from_event(sent)
    record.prompt_id = sent.text("prompt.id")
    yield record


def _from_event(event: Sent) -> Record:
    match event.name:
        case "user_prompt":
            return Record("prompt", event, text=event.text("prompt"), aside=bool(event.text("command_name")))
        case "api_request" | "api_error":
            return _model_call(event)
        case "assistant_response":
            return Record(
                "model", event, "reply", name=event.text("model"), id=_request_id(event), text=event.text("response")
            )
        case "tool_result" | "tool_decision":
            return _logged_tool_call(event)
    return Record("note", event)


def _from_span(span: Sent) -> Record:
    match span.name.removeprefix("claude_code."):
        case "interaction":
            return Record("turn", span, "span", text=span.text("user_prompt"))
        case "llm_request":
            record = _model_call(span)
        case "tool":
            record = _traced_tool_call(span)
        case _:
            record = Record("note", span)
    if span.parent is None and span.row["parent_span_id"] and not record.aside:
        record.gap = _LOST_PARENT
    return record


def _model_call(sent: Sent) -> Record:
    source, stop_reason = sent.text("query_source", "query_source_safe"), sent.text("stop_reason")
    sub_agent = _sub_agent(sent)
    is_main = (source or "main").startswith(_MAIN_SOURCES) and sent.text("llm_request.context") != "standalone"
    return Record(
        "model",
        sent,
        "span" if sent.form == "span" else "report",
        name=sent.text("model", "gen_ai.request.model"),
        id=_request_id(sent),
        sub_agent=sub_agent,
        aside=not (is_main or sub_agent),
        text=sent.text("response.model_output"),
        failed=sent.failed or sent.name == "api_error",
        error_type=sent.text("status_code"),
        error_message=sent.text("error"),
        provider="anthropic",
        input_tokens=sent.total("input_tokens", "cache_read_tokens", "cache_creation_tokens"),
        cached_tokens=sent.total("cache_read_tokens"),
        cache_write_tokens=sent.total("cache_creation_tokens"),
        output_tokens=sent.total("output_tokens"),
        cost_usd=sent.amount("cost_usd"),
        wants_tool=stop_reason == "tool_use" if stop_reason else None,
    )


def _request_id(sent: Sent) -> str | None:
    return sent.text("request_id", "client_request_id")


def _sub_agent(sent: Sent) -> str | None:
    source = sent.text("query_source", "query_source_safe") or ""
    named = source.rpartition(":")[2] if source.startswith("agent:") else None
    around = sent.ancestors() if sent.form == "span" else ()
    starter = next((span for span in around if span.text("tool_name") in _STARTS_SUB_AGENT), None)
    if starter:
        return starter.text("subagent_type") or named or "subagent"
    if source.startswith(_MAIN_SOURCES):
        return None
    return sent.text("agent.name") or named or ("subagent" if sent.text("agent_id") else None)


def _logged_tool_call(event: Sent) -> Record:
    parameters, name = event.json("tool_parameters"), event.text("tool_name")
    # An MCP tool is named only among its parameters, which are off by default.
    if name == "mcp_tool":
        server, tool = dig(parameters, "mcp_server_name"), dig(parameters, "mcp_tool_name")
        name = f"mcp__{server}__{tool}" if server and tool else None
    is_result = event.name == "tool_result"
    record = Record(
        "tool",
        event,
        "report" if is_result else "decision",
        name=name,
        id=event.text("tool_use_id"),
        arguments=event.text("tool_input") or _known_arguments(parameters),
        failed=event.failed if is_result else None,
        error_type=event.text("error_type"),
        error_message=event.text("error"),
    )
    return _decided(record, event)


def _traced_tool_call(span: Sent) -> Record:
    children = {child.name.rpartition(".")[2]: child for child in span.children}
    wait, execution = children.get("blocked_on_user"), children.get("execution")
    outputs = (dict(e["attributes"] or ()) for e in span.row["events"] or () if e["name"] == "tool.output")
    output = next(outputs, {})
    record = Record(
        "tool",
        span,
        "span",
        name=span.text("tool_name"),
        id=span.text("tool_use_id", "gen_ai.tool.call.id"),
        sub_agent=_sub_agent(span),
        arguments=span.text("tool_input") or _known_arguments(output | span.attributes),
        text=output.get("output", output.get("content") if span.text("tool_name") == "Read" else None),
        # Only the execution says whether the call ran, and how it went.
        failed=execution.failed if execution else None if wait else span.failed,
        error_message=execution.text("error") if execution else None,
    )
    return _decided(record, wait) if wait else record


def _decided(record: Record, sent: Sent) -> Record:
    """A rule in the settings or a hook also allows and refuses calls, and that is no person's decision."""
    decision = sent.text("decision", "decision_type")
    record.blocked = decision == "reject" or None
    if (sent.text("source", "decision_source") or "").startswith("user"):
        record.decision = {"accept": "approved", "reject": "rejected"}.get(decision or "")
    return record


def _known_arguments(given: object) -> str | None:
    found = {name: value for key, name in _ARGUMENTS.items() if (value := dig(given, key)) is not None}
    return as_text(found or None)


READER = Reader("claude-code", _read, nests_calls=True)
DIALECTS = (Dialect(READER.dialect, READER.marker, {}),)
