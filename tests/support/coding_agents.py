"""Sessions of the coding agents, written from Claude Code's monitoring page and the source of Codex and Gemini CLI.

Each takes the same script of prompts and calls, and gives its spans and its log records as OTLP requests.
"""

import json
from itertools import count

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spangate.core import clock
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, SPANS, Signal
from tests.support.spans import SECOND, START, Trace, any_value, key_values, present

_numbers = count(1)


class Session:
    """A call takes one second, and the next starts half a second later. `linked` puts span ids on log records."""

    span_scope = log_scope = service = ""

    def __init__(self, release="v1", start=START, linked=False, resource=None):
        self.id, self.start, self.linked = f"session-{next(_numbers)}", start, linked
        self.resource = {"service.name": self.service, "service.version": release} | (resource or {})
        self.spans, self.logs, self.now, self.prompts = [], [], 0, 0

    def prompt(self, text, trace=None):
        self.now, self.prompts = self.now + 10, self.prompts + 1
        self.trace, self.began, self.words = trace or Trace(start=self.start), self.now, text
        self.top_id = Trace().root_id
        self.on_prompt()
        return self

    def step(self):
        self.now += 1.5
        return self.now - 1, self.now

    def span(self, name, attributes, at, parent=None, **fields):
        parent = self.top_id if parent is None else parent
        self.spans.append(self.trace.span(name, attributes, at=at, parent=parent, **fields))
        return self.spans[-1]

    def record(self, at, attributes, body=None):
        ids = {"trace_id": self.trace.trace_id, "span_id": self.top_id} if self.linked else {}
        time = self.start + round(at * SECOND)
        given = key_values(present(attributes))
        self.logs.append({"time_unix_nano": time, "body": any_value(body), "attributes": given} | ids)

    def requests(self, spans=True, logs=True):
        """One request a span or log record, in the order in which they were written."""
        resource = {"attributes": key_values(self.resource)}
        traced = ({"scope": {"name": self.span_scope}, "spans": [span]} for span in self.spans if spans)
        logged = ({"scope": {"name": self.log_scope}, "log_records": [log]} for log in self.logs if logs)
        return [
            *(ExportTraceServiceRequest(resource_spans=[{"resource": resource, "scope_spans": [s]}]) for s in traced),
            *(ExportLogsServiceRequest(resource_logs=[{"resource": resource, "scope_logs": [s]}]) for s in logged),
        ]


class ClaudeCode(Session):
    span_scope, log_scope = "com.anthropic.claude_code.tracing", "com.anthropic.claude_code.events"
    service = "claude-code"
    # Early versions have no ids for prompts, requests or tool calls.
    with_ids = True

    def new_id(self):
        return f"id-{next(_numbers)}" if self.with_ids else None

    def log(self, name, at, **attributes):
        shared = {"session.id": self.id, "user.id": "ann", "event.name": name, "event.sequence": len(self.logs)}
        self.record(at, shared | {"prompt.id": self.prompt_id} | attributes, f"claude_code.{name}")

    def own_span(self, kind, attributes, at, parent=None, **fields):
        shared = {"span.type": kind, "session.id": self.id, "user.id": "ann"}
        return self.span(f"claude_code.{kind}", shared | attributes, at, parent, **fields)

    def on_prompt(self):
        self.prompt_id = self.new_id()
        self.log("user_prompt", self.now, prompt=self.words)

    def model(self, answer=None, source="repl_main_thread", parent=None):
        at = self.step()
        call = {"model": "claude-test", "request_id": self.new_id(), "query_source": source}
        usage = {"input_tokens": 10, "cache_read_tokens": 80, "cache_creation_tokens": 10, "output_tokens": 20}
        self.own_span("llm_request", call | usage | {"stop_reason": "end_turn" if answer else "tool_use"}, at, parent)
        self.log("api_request", at[1], **call, **usage, cost_usd=0.25, duration_ms=1000)
        if answer:
            self.log("assistant_response", at[1], **call, response=answer)
        return self

    def tool(self, name, command, error=None, person=None, parent=None):
        at, call = self.step(), {"tool_name": name, "tool_use_id": self.new_id()}
        source = {None: "config", "yes": "user_temporary", "no": "user_reject"}[person]
        decided = {"decision": "reject" if person == "no" else "accept", "source": source}
        span = self.own_span("tool", call | {"full_command": command}, at, parent)
        self.own_span("tool.blocked_on_user", decided, (at[0], at[0]), span)
        self.log("tool_decision", at[0], **call, **decided, tool_parameters=json.dumps({"full_command": command}))
        if person != "no":
            self.own_span("tool.execution", {"success": not error, "error": error}, at, span)
            given, success = json.dumps({"command": command}), "false" if error else "true"
            self.log("tool_result", at[1], **call, success=success, error=error, duration_ms=1000, tool_input=given)
        return self

    def done(self, parent=b""):
        self.own_span("interaction", {"user_prompt": self.words}, (self.began, self.now), parent, span_id=self.top_id)
        return self


class EarlyClaudeCode(ClaudeCode):
    with_ids = False


class Codex(Session):
    span_scope = service = "codex_exec"
    log_scope = "codex_otel.log_only"

    def log(self, name, at, content=None, on=None, **attributes):
        """`on` names the span that gets a copy of the event, without its `content`."""
        shared = {"event.name": f"codex.{name}", "conversation.id": self.id, "model": "gpt-test"} | attributes
        self.record(at, shared | {"user.account_id": "ann"} | (content or {}))
        if on:
            span = self.span(on, {}, (at - 0.1, at))
            span.events.add(name="event", time_unix_nano=span.end_time_unix_nano, attributes=key_values(shared))

    def on_prompt(self):
        self.log("user_prompt", self.now, {"prompt": self.words}, on="op.dispatch.turn_input")
        self.spans[-1].parent_span_id = b""
        self.dispatch = self.spans[-1]

    def model(self, answer=None):
        start, end = self.step()
        self.log("api_request", start + 0.1, on="stream_request", duration_ms="100", endpoint="/responses")
        self.log("sse_event", start + 0.5, **{"event.kind": "response.output_text.delta"})
        if answer:
            self.log("agent_response", end - 0.1, response=answer)
        completed = {"event.kind": "response.completed"}
        self.log("sse_event", end, **completed, duration_ms="3")
        self.log("sse_event", end, **completed, input_token_count="100", cached_token_count=80, output_token_count="20")
        usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
        self.span("handle_responses", usage, (end - 0.1, end))
        return self

    def tool(self, name, command, error=None, person=None):
        (start, end), call = self.step(), {"tool_name": name, "call_id": f"call-{next(_numbers)}"}
        decision = "denied" if person == "no" else "approved"
        self.log("tool_decision", start, **call, decision=decision, source="User" if person else "Config")
        error = "rejected by user" if person == "no" else error
        content = {"arguments": json.dumps({"command": command}), "output": error or "fine"}
        success = "false" if error else "true"
        self.log("tool_result", end, content, on="dispatch_tool_call", **call, duration_ms="1000", success=success)
        return self

    def done(self):
        turn = {"thread.id": self.id, "model": "gpt-test"}
        self.span("session_task.turn", turn, (self.began + 0.1, self.now), self.dispatch, span_id=self.top_id)
        return self


class GeminiCli(Session):
    """Each call is a trace of its own, as when no terminal is attached."""

    span_scope = log_scope = service = "gemini-cli"

    def log(self, name, at, **attributes):
        shared = {"session.id": self.id, "installation.id": "ann", "prompt_id": f"{self.id}########{self.prompts}"}
        self.record(at, shared | {"event.name": name} | attributes, "Some words.")

    def own_span(self, operation, at, given, output, attributes=None, parent=None):
        self.trace = self.trace if parent else Trace(start=self.start)
        shared = {"gen_ai.operation.name": operation, "gen_ai.agent.name": "gemini-cli"}
        shared |= {"gen_ai.input.messages": given, "gen_ai.output.messages": json.dumps(output)}
        return self.span(
            operation, shared | {"gen_ai.conversation.id": self.id} | (attributes or {}), at, parent or b""
        )

    def on_prompt(self):
        self.own_span("user_prompt", (self.now, self.now + 1), self.words, None)
        self.log("gemini_cli.user_prompt", self.now, prompt=self.words)
        self.history = [{"role": "user", "parts": [{"text": self.words}]}]

    def model(self, answer=None, role="main"):
        """Without an answer, the call is written once the tool that it asks for is known."""
        self.asking = self.step(), role
        if answer:
            self._respond([{"text": "Let me see.", "thought": True}, {"text": answer[:2]}, {"text": answer[2:]}])
        return self

    def _respond(self, parts):
        (at, role), contents = self.asking, [{"role": "model", "parts": [part]} for part in parts]
        call = {"model": "gemini-test", "role": role} | ({} if role == "main" else {"prompt_id": "helper#0"})
        self.log("gemini_cli.api_request", at[0], **call, request_text=json.dumps(self.history))
        usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
        named = {"gen_ai.request.model": "gemini-test", "gen_ai.prompt.name": "prompt"}
        self.own_span("llm_call", at, json.dumps(self.history), contents, usage | named)
        chunks = json.dumps([{"candidates": [{"content": content}]} for content in contents])
        counts = {"input_token_count": 100, "output_token_count": 15, "thoughts_token_count": 5}
        self.log("gemini_cli.api_response", at[1], **call, **counts, duration_ms=1000, response_text=chunks)
        self.log("gen_ai.client.inference.operation.details", at[1], **usage, **named)

    def tool(self, name, command, error=None, person=None):
        arguments = {"command": command}
        self._respond([{"functionCall": {"name": name, "args": arguments}}])
        at, request = self.step(), {"callId": f"call-{next(_numbers)}", "name": name, "args": arguments}
        error = "User denied execution." if person == "no" else error
        parts = [{"functionResponse": {"name": name, "response": {"error": error} if error else {"output": "fine"}}}]
        self.history = [{"role": "user", "parts": parts}]
        outcome, decision = {None: (None, None), "yes": ("proceed_once", "accept"), "no": ("cancel", "reject")}[person]
        status = "cancelled" if person == "no" else "error" if error else "success"
        call = {"status": status, "request": request, "response": {"responseParts": parts}, "outcome": outcome}
        scheduler = self.own_span("schedule_tool_calls", at, json.dumps([request]), [call])
        if person != "no":
            named = {"gen_ai.tool.name": name, "gen_ai.tool.call_id": request["callId"]}
            self.own_span("tool_call", at, json.dumps(request), call, named, scheduler)
        told = {"function_name": name, "function_args": json.dumps(arguments, indent=2), "decision": decision}
        self.log("gemini_cli.tool_call", at[1], **told, success=not error, error=error, duration_ms=1000)
        return self

    def done(self):
        return self


def wrapped(request):
    signal = Signal.LOGS if isinstance(request, ExportLogsServiceRequest) else Signal.SPANS
    return batch.Request(signal, request.SerializeToString())


def tables(requests):
    rows = batch.decode(list(map(wrapped, requests)), clock.now_us()).rows
    return rows.get("spans", SPANS.empty_table()), rows.get("logs", LOGS.empty_table())
