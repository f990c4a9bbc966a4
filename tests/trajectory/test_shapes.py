"""Each function adds spans of one shape to a trace, and returns how its run must read. One build reads them all."""

import copy
import json
import random

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spangate.core import clock
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, Signal
from spangate.trajectory import calls, tree
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import decode, trajectories
from tests.support.spans import SECOND, START, Trace, any_value, key_values, message

ANSWER, PARCEL = "It arrives on Friday.", {"parcel": "P-7"}
ASKED = json.dumps(PARCEL)
KIND, OPERATION, MODEL = "openinference.span.kind", "gen_ai.operation.name", "gen_ai.request.model"
MCP = {"mcp.method.name": "tools/call"}
SHAPES = {}


class Scoped(Trace):
    """A trace whose spans may come from several tracers."""

    def __init__(self, run_id):
        super().__init__(run_id)
        self.scopes = {}

    def by(self, scope, span):
        self.scopes[span.span_id] = scope
        return span

    def request(self, spans=None):
        request = super().request([])
        for span in self.spans:
            scope = {"name": self.scopes.get(span.span_id, "tests")}
            request.resource_spans[0].scope_spans.add(scope=scope, spans=[span])
        return request


def shape(make):
    SHAPES[make.__name__] = make
    return make


def usage(input_tokens, output_tokens):
    return {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}


def llm(trace, attributes, **options):
    return trace.span("llm", {KIND: "LLM", "llm.model_name": "small"} | attributes, **options)


def says(text):
    return {"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": text}


def agent(trace, name, more=None, **options):
    return trace.span("agent", {OPERATION: "invoke_agent", "gen_ai.agent.name": name} | (more or {}), **options)


def output(*parts):
    return {"gen_ai.output.messages": json.dumps([message("assistant", *parts)])}


@shape
def any_operation_with_a_model_and_usage_is_a_model_call(trace):
    trace.span("a", {OPERATION: "ask_oracle", MODEL: "small", "gen_ai.output": ANSWER} | usage(40, 9))
    trace.span("b", {OPERATION: "acompletion", MODEL: "small"}, error="Timeout")
    trace.span("c", {OPERATION: "load_prompt", MODEL: "small"})
    return {"model_calls": 2, "tokens": (40, 9), "final_answer": ANSWER}


@shape
def usage_around_an_agent_is_a_total(trace):
    crew = trace.span("crew", {OPERATION: "kickoff", MODEL: "small"} | usage(40, 9))
    trace.model(ANSWER, tokens=(40, 9), parent=agent(trace, "desk", parent=crew))
    return {"model_calls": 1, "tokens": (40, 9)}


@shape
def a_span_may_say_its_kind(trace):
    trace.span("run", {"gen_ai.span.kind": "TOOL", "tool.name": "track", "input.value": ASKED})
    return {"actions": [("tool", "track", "ok")], "arguments": [PARCEL]}


@shape
def adk_has_its_thinking_tokens_in_the_response(trace):
    response = json.dumps({"usage_metadata": {"thoughts_token_count": 5, "total_token_count": 54}})
    trace.model(tokens=(40, 9), more={"gcp.vertex.agent.event_id": "e", "gcp.vertex.agent.llm_response": response})
    return {"tokens": (40, 14)}


@shape
def a_copied_model_attribute_is_no_call(trace):
    trace.span("auth", {MODEL: "small"})
    trace.span("cache", {MODEL: "small", "gen_ai.system": "openai", "db.system": "redis"}, kind=Span.SPAN_KIND_CLIENT)
    call = trace.model(ANSWER, tokens=(40, 9))
    for _ in range(2):
        trace.span("POST", {MODEL: "small", "gen_ai.system": "openai"}, parent=call, kind=Span.SPAN_KIND_CLIENT)
    return {"model_calls": 1, "tokens": (40, 9)}


@shape
def a_request_to_a_provider_is_a_call_even_without_usage(trace):
    trace.model(ANSWER, tokens=(40, 9))
    trace.span("stream", {MODEL: "small", "gen_ai.system": "openai"}, kind=Span.SPAN_KIND_CLIENT)
    return {"model_calls": 2, "tokens": (None, None)}


@shape
def embeddings_are_no_model_calls(trace):
    trace.span("a", {MODEL: "titan-embed-text", "gen_ai.system": "aws.bedrock", "gen_ai.usage.input_tokens": 6})
    trace.span("b", {OPERATION: "aembedding", MODEL: "ada"} | usage(6, 0))
    llm(trace, {"llm.model_name": "cohere.embed-v4"})
    trace.model(ANSWER, tokens=(40, 9))
    return {"model_calls": 1, "tokens": (40, 9)}


@shape
def a_wrapper_of_merged_tools_is_no_call(trace):
    merged = trace.tool("(merged tools)", more={"gcp.vertex.agent.tool_call_args": "N/A", KIND: "TOOL"}, at=(0, 3))
    trace.tool("track", parent=merged, at=(1, 2))
    return {"actions": [("tool", "track", "ok")]}


@shape
def the_events_of_a_call_are_one_step(trace):
    def event(name, kind, more=None):
        trace.by("openinference.instrumentation.beeai", trace.span(f"{name}-1", {KIND: kind, "target": name} | more))

    event("tool.search.track.start", "TOOL", {"tool.parameters": ASKED})
    event("tool.search.track.success", "TOOL", {"output.value": "Friday"})
    event("tool.search.track.finish", "TOOL", {})
    event("agent.react.update", "AGENT", {"tool.name": "Track", "output.value": "Friday"})
    event("agent.react.update", "AGENT", {"tool.name": "Quote", "tool.parameters": ASKED, "output.value": "3"})
    event("tool.pay.start", "TOOL", {"tool.parameters": ASKED})
    event("tool.pay.error", "TOOL", {})
    actions = [("tool", "Track", "ok"), ("tool", "Quote", "ok"), ("tool", "pay", "error")]
    return {"actions": actions, "arguments": [PARCEL] * 3, "results": ["Friday", "3", None]}


@shape
def two_tracers_side_by_side_record_one_model_call(trace):
    asks = [("c", "track", PARCEL)]
    trace.model(asks=asks, tokens=(40, 9), at=(0, 2))
    trace.by("client", trace.model(asks=asks, tokens=(40, 9), more={"gen_ai.response.id": "a"}, at=(0.1, 1.9)))
    trace.tool("track", PARCEL, call_id="c")
    trace.model(ANSWER, more={"gen_ai.response.id": "b"}, at=(4, 6))
    trace.by("client", trace.model(tokens=(50, 5), more={"gen_ai.response.id": "b"}, at=(4, 6.01)))
    return {"model_calls": 2, "tokens": (90, 14), "actions": [("tool", "track", "ok")], "final_answer": ANSWER}


@shape
def two_tracers_without_counts_are_told_by_the_reply(trace):
    trace.model(asks=[(None, "track", PARCEL)], tokens=(None, None), at=(0, 2))
    trace.by("client", trace.model(asks=[("c", "track", PARCEL)], tokens=(None, None), at=(0.1, 1.9)))
    trace.tool("track", PARCEL, call_id="c", at=(2, 3))
    llm(trace, says(ANSWER), at=(4, 6))
    trace.by("client", llm(trace, says("The text is safe."), at=(4.1, 5)))
    return {"model_calls": 3, "actions": [("tool", "track", "ok")], "final_answer": ANSWER}


@shape
def a_generation_around_an_agent_is_no_call(trace):
    generation = {"langfuse.observation.type": "generation"}
    request = trace.span("handle", generation, at=(0, 5))
    trace.model(ANSWER, tokens=(40, 9), parent=agent(trace, "desk", parent=request, at=(1, 4)), at=(2, 3))
    trace.span("by hand", generation | usage(5, 1), at=(0, 1))
    return {"model_calls": 2, "tokens": (45, 10)}


@shape
def a_list_of_tool_calls_is_no_answer(trace):
    llm(trace, says(json.dumps([{"toolCallId": "c", "toolName": "track", "input": ASKED}])))
    return {"actions": [("tool", "track", "requested")], "arguments": [PARCEL], "final_answer": None}


@shape
def dspys_headings_and_reasoning_are_not_in_the_answer(trace):
    llm(trace, says(f"[[ ## reasoning ## ]]\nIt left today.\n\n[[ ## answer ## ]]\n{ANSWER}\n\n[[ ## completed ## ]]"))
    return {"final_answer": ANSWER}


@shape
def what_an_agent_says_before_its_last_request_is_no_answer(trace):
    asks = {"type": "tool_call", "id": "c", "name": "track", "arguments": PARCEL}
    said = output({"type": "text", "content": "Let me look."}, asks, {"type": "text", "content": ANSWER})
    trace.attributes |= said
    trace.tool("track", PARCEL, call_id="c")
    return {"final_answer": ANSWER, "actions": [("tool", "track", "ok")]}


@shape
def a_closing_tool_named_for_answering_gives_the_answer(trace):
    trace.model(asks=[("c", "final_output", {"answer": ANSWER})])
    trace.tool("final_output", {"answer": ANSWER}, call_id="c")
    return {"final_answer": ANSWER, "actions": [("tool", "final_output", "ok")]}


@shape
def a_result_is_out_of_its_envelope_if_the_model_heard_it_so(trace):
    wrapped = json.dumps({"output": PARCEL})
    trace.model(asks=[("a", "track", PARCEL), ("b", "run", PARCEL)])
    trace.span("track", {"gen_ai.tool.name": "track", "gen_ai.tool.call.id": "a", "output.value": wrapped})
    trace.span("run", {"gen_ai.tool.name": "run", "gen_ai.tool.call.id": "b", "output.value": wrapped})
    heard = [{"type": "tool_call_response", "id": id_, "response": r} for id_, r in (("a", ASKED), ("b", wrapped))]
    trace.model(ANSWER, more={"gen_ai.input.messages": json.dumps([message("tool", *heard)])})
    return {"results": [ASKED, wrapped]}


TRACKED = {"actions": [("tool", "track", "ok")], "arguments": [PARCEL], "results": ["Friday"], "evidence": "complete"}


@shape
def genkits_loop_repeats_its_last_reply(trace):
    def action(subtype, name, heard, said, **options):
        attributes = {"genkit:type": "action", "genkit:metadata:subtype": subtype, "genkit:name": name}
        content = {"genkit:input": json.dumps(heard), "genkit:output": json.dumps(said)}
        return trace.span(name, attributes | content, **options)

    def reply(*content):
        return {"message": {"role": "model", "content": content}, "usage": {"inputTokens": 20, "outputTokens": 4}}

    request = {"messages": [{"role": "user", "content": [{"text": "Where is it?"}]}]}
    last = reply({"reasoning": "Hm."}, {"text": ANSWER})
    loop = action(None, "generate", request, last, at=(0, 4))
    asks = reply({"toolRequest": {"name": "track", "input": PARCEL}})
    action("model", "acme/small", request, asks, parent=loop, at=(0, 1))
    action("tool", "track", PARCEL, "Friday", parent=loop, at=(1, 2))
    action("model", "acme/small", request, last, parent=loop, at=(2, 3))
    return TRACKED | {"model_calls": 2, "tokens": (40, 8), "final_answer": ANSWER}


@shape
def livekit_quotes_each_tool_call(trace):
    model = {OPERATION: "chat", MODEL: "small", "lk.llm_metrics": "{}"}
    asks = {"tool_calls": [json.dumps({"id": "c", "function": {"name": "track", "arguments": ASKED}})]}
    trace.span("llm_request", model, events=[("gen_ai.choice", asks)])
    tool = {"lk.function_tool.name": "track", "lk.function_tool.id": "c", "lk.pii.function_tool.output": "Friday"}
    trace.span("function_tool", tool | {"lk.function_tool.is_error": False})
    trace.span("function_tool", {"lk.function_tool.name": "refund", "lk.function_tool.is_error": True})
    events = [("gen_ai.assistant.message", asks), ("gen_ai.choice", {"content": ANSWER})]
    trace.span("llm_request", model, events=events)
    actions = [("tool", "track", "ok"), ("tool", "refund", "error")]
    return {"actions": actions, "arguments": [PARCEL, None], "final_answer": ANSWER, "evidence": "complete"}


@shape
def agentops_records_the_python_call(trace):
    content = {"agentops.tool.input": json.dumps({"args": [], "kwargs": PARCEL}), "agentops.tool.output": "Friday"}
    trace.span("track.tool", {"agentops.span.kind": "tool", "operation.name": "track"} | content)
    return TRACKED


@shape
def haystack_has_messages_of_its_own(trace):
    def replies(span, part):
        meta = {"model": "small", "usage": {"prompt_tokens": 20, "completion_tokens": 4}}
        said = {"replies": [{"role": "assistant", "meta": meta, "content": [part]}]}
        trace.span(f"haystack.{span}", {f"haystack.{span}.output": json.dumps(said)})

    replies("agent.step.llm", {"tool_call": {"tool_name": "track", "arguments": PARCEL, "id": "c"}})
    trace.span("haystack.agent.step.tool", {"haystack.tool.name": "track", "haystack.agent.step.tool.output": "Friday"})
    replies("component", {"text": ANSWER})
    return TRACKED | {"call_ids": ["c"], "tokens": (40, 8), "final_answer": ANSWER}


@shape
def openllmetry_prints_the_outcome_of_agnos_tools(trace):
    for name, outcome in (
        ("track", "status='success' result='Friday' error=None"),
        ("refund", "status='failure' result=None error='locked'"),
    ):
        attributes = {"traceloop.span.kind": "tool", "traceloop.entity.name": name, "gen_ai.system": "agno"}
        trace.span(name, attributes | {"traceloop.entity.output": f"{outcome} updated_session_state=None images=None"})
    return {"actions": [("tool", "track", "ok"), ("tool", "refund", "error")], "results": ["Friday", None]}


@shape
def openlit_leaves_out_the_cache_only_for_anthropic(trace):
    counts = {"gen_ai.client.token.usage": 70, "gen_ai.usage.cache_read.input_tokens": 40}
    for client in ("anthropic", "openai"):
        trace.by(f"openlit.instrumentation.{client}", trace.model(tokens=(60, 10), more=counts))
    return {"tokens": (160, 20)}


def _heard_without_ids(trace, *results):
    asks = [("a", "track", PARCEL), ("b", "refund", PARCEL)]
    trace.model(asks=asks)
    calls = [{"type": "tool_call", "id": id_, "name": name} for id_, name, _ in asks]
    heard = [message("tool", {"type": "tool_call_response", "response": result}) for result in results]
    trace.model(ANSWER, more={"gen_ai.input.messages": json.dumps([message("assistant", *calls), *heard])})


@shape
def results_without_ids_answer_the_calls_in_order(trace):
    _heard_without_ids(trace, "Friday", "Paid")
    return {"actions": [("tool", "track", "ok"), ("tool", "refund", "ok")], "results": ["Friday", "Paid"]}


@shape
def one_result_without_an_id_may_be_of_either_call(trace):
    _heard_without_ids(trace, "Paid")
    return {"results": [None, None], "evidence": "partial"}


@shape
def only_the_raw_request_says_that_a_tool_failed(trace):
    call = {"id": "c", "function.name": "track", "function.arguments": ASKED}
    lists = ("tool_calls", "contents")
    asks = {f"llm.output_messages.0.message.{at}.0.tool_call.{key}": call[key] for at in lists for key in call}
    block = {"llm.output_messages.0.message.contents.0.message_content.type": "tool_use"}
    llm(trace, asks | block | says("Let me see."))
    result = {"type": "tool_result", "tool_use_id": "c", "content": "locked", "is_error": True}
    heard = {f"llm.input_messages.0.message.{k}": v for k, v in (("tool_call_id", "c"), ("content", "locked"))}
    raw = {
        "llm.provider": "anthropic",
        "input.value": json.dumps({"messages": [{"role": "user", "content": [result]}]}),
    }
    llm(trace, heard | raw | says(ANSWER))
    return {"actions": [("tool", "track", "error")], "final_answer": ANSWER}


@shape
def mlflow_may_have_only_the_events_of_an_autogen_agent(trace):
    events = [
        {"type": "TextMessage", "source": "user", "content": "Where is it?"},
        {"type": "ToolCallRequestEvent", "content": [{"id": "c", "name": "track", "arguments": ASKED}]},
        {"type": "ToolCallExecutionEvent", "content": [{"call_id": "c", "content": "Friday", "is_error": False}]},
        {"type": "TextMessage", "source": "desk", "content": ANSWER},
    ]
    attributes = {"mlflow.spanType": '"AGENT"', "mlflow.chat.tools": "[]"}
    trace.attributes |= attributes | {"mlflow.spanOutputs": json.dumps({"messages": events})}
    return TRACKED | {"final_answer": ANSWER}


@shape
def mlflow_keeps_autogens_messages_as_they_are(trace):
    def call(heard, content):
        content = {"mlflow.spanInputs": {"messages": heard}, "mlflow.spanOutputs": {"content": content}}
        attributes = {"mlflow.spanType": "LLM", "mlflow.message.format": "autogen"} | content
        trace.span("create", {key: json.dumps(value) for key, value in attributes.items()})

    call([], [{"id": "c", "name": "track", "arguments": ASKED}])
    call([{"type": "FunctionExecutionResultMessage", "content": [{"call_id": "c", "content": "Friday"}]}], ANSWER)
    return TRACKED | {"final_answer": ANSWER}


@shape
def a_finish_reason_in_a_reply_that_was_not_read_makes_the_run_partial(trace):
    llm(trace, {"output.value": json.dumps({"finish_reason": "function_calls", "todo": ["track"]})})
    llm(trace, says(ANSWER))
    return {"evidence": "partial"}


def monocle(trace, kind, attributes, heard=None, said=None, counts=None, **options):
    events = [("data.input", {"input": heard}), ("data.output", {"response": said})] if heard else []
    attributes = {"monocle_apptrace.version": "0.6.0", "span.type": kind} | attributes
    return trace.span("call", attributes, events=[*events, ("metadata", counts or {})], **options)


@shape
def monocle_keeps_content_and_tokens_in_events(trace):
    model, heard = {"entity.2.name": "small"}, [json.dumps({"user": "Where is it?"})]
    counts = {"prompt_tokens": 20, "completion_tokens": 4}
    asks = json.dumps({"tools": [{"tool_id": "c", "tool_name": "track", "tool_arguments": ASKED}]})
    call = monocle(trace, "inference.framework", model, heard, asks, counts, at=(0, 1))
    monocle(trace, "inference.modelapi", {}, parent=call, at=(0, 1))
    named = {"entity.1.name": "track"}
    tool = monocle(trace, "agentic.tool.invocation", named, str(PARCEL), "Friday", at=(1, 2))
    monocle(trace, "agentic.mcp.invocation", named, str([ASKED]), "Friday", parent=tool, at=(1, 2))
    monocle(trace, "agentic.delegation", {"entity.1.to_agent": "depot"})
    monocle(trace, "inference", model, heard, json.dumps({"ai": ANSWER}), counts)
    return {
        "actions": [("tool", "track", "ok"), ("handoff", "depot", "ok")],
        "arguments": [PARCEL, None],
        "call_ids": ["c", None],
        "tokens": (40, 8),
        "final_answer": ANSWER,
        "evidence": "complete",
    }


def logfire(trace, template, attributes, **options):
    marks = {"logfire.msg_template": template, "logfire.json_schema": "{}", "gen_ai.system": "openai"}
    return trace.span(template, marks | attributes, **options)


@shape
def logfire_traces_openai_agents(trace):
    def responds(items, events):
        attributes = {OPERATION: "chat", MODEL: "small", "raw_input": json.dumps(items), "events": json.dumps(events)}
        logfire(trace, "Responses API with {gen_ai.request.model!r}", attributes)

    question, call = {"role": "user", "content": "Where is it?"}, {"name": "track", "arguments": ASKED}
    asks = {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]}
    responds([question], [question, asks])
    logfire(trace, "Function: {name}", {"name": "track", "input": ASKED, "output": "Friday"})
    logfire(trace, "Handoff: {from_agent} → {to_agent}", {"from_agent": "desk", "to_agent": "depot"})
    search = {"role": "assistant", "data": {"type": "file_search_call", "id": "f"}}
    heard = {"role": "tool", "id": "c", "content": "Friday"}
    responds([question], [question, asks, heard, search, {"role": "assistant", "content": ANSWER}])
    actions = [("tool", "track", "ok"), ("handoff", "depot", "ok"), ("tool", "file_search", "ok")]
    return {"actions": actions, "call_ids": ["c", None, "f"], "final_answer": ANSWER, "evidence": "complete"}


@shape
def logfire_records_a_stream_as_a_span_and_a_log(trace):
    request = {OPERATION: "chat", MODEL: "small", "request_data": json.dumps({"stream": True})}
    reply = usage(40, 9) | output({"type": "text", "content": ANSWER})
    logfire(trace, "Chat Completion with {request_data[model]!r}", request)
    logfire(trace, "streaming response from {request_data[model]!r} took {duration:.2f}s", request | reply)
    return {"model_calls": 1, "tokens": (40, 9), "final_answer": ANSWER}


@shape
def a_reply_may_be_a_list_of_texts(trace):
    events = [{"index": 0, "message": {"role": "assistant", "content": [ANSWER[:5], ANSWER[5:]]}}]
    logfire(trace, "generate_content", {OPERATION: "chat", MODEL: "small", "events": json.dumps(events)})
    return {"final_answer": ANSWER}


@shape
def an_applications_logfire_span_may_be_an_unread_tool(trace):
    trace.model(ANSWER)
    logfire(trace, "tool call", {"input": ASKED})
    return {"evidence": "partial", "unread_spans": 1}


@shape
def a_request_in_an_input_that_was_not_read_makes_the_run_partial(trace):
    for history in ([], [{"type": "function_call", "name": "track"}]):
        trace.span("chat", {OPERATION: "chat", MODEL: "small", "acme.input": json.dumps(history)})
    return {"evidence": "partial"}


@shape
def parallel_calls_that_look_alike_all_count(trace):
    for at in ((0, 2), (0.1, 1.9)):
        trace.model(ANSWER, tokens=(40, 9), more={"gen_ai.response.id": "mock"}, at=at)
    for at in ((3, 5), (3.1, 4.9)):
        trace.tool("pay", PARCEL, at=at)
        trace.by("mcp", trace.tool("pay", PARCEL, more=MCP, at=(at[0] + 0.2, at[1] - 0.2)))
    trace.tool("quote", PARCEL, at=(6, 8))
    trace.by("mcp", trace.tool("quote", {"parcel": "P-8"}, more=MCP, at=(6.5, 7)))
    return {"model_calls": 2, "tool_calls": 4}


@shape
def a_framework_a_client_and_a_server_record_one_mcp_call(trace):
    outer = trace.tool("mcp__depot__track_it", PARCEL, call_id="c", at=(0, 5))
    client = trace.span("tools/call track-it", MCP | {"gen_ai.tool.call.id": "1"}, parent=outer, at=(1, 4))
    trace.span("tools/call track-it", MCP, parent=client, kind=Span.SPAN_KIND_SERVER, at=(2, 3))
    return {"actions": [("tool", "mcp__depot__track_it", "ok")], "arguments": [PARCEL]}


@shape
def an_mcp_call_beside_the_frameworks_span_is_the_same_call(trace):
    trace.tool("depot_track", PARCEL, at=(0, 5))
    client = trace.by("mcp", trace.span("tools/call track", MCP, at=(1, 4)))
    trace.by("mcp", trace.span("tools/call track", MCP, parent=client, kind=Span.SPAN_KIND_SERVER, at=(2, 3)))
    return {"actions": [("tool", "depot_track", "ok")], "arguments": [PARCEL]}


@shape
def a_prefixed_request_is_the_servers_call(trace):
    trace.model(asks=[("c", "depot_track", PARCEL)])
    trace.span("tools/call track", MCP)
    trace.model(ANSWER, reads=[("c", "Friday")])
    return {"actions": [("tool", "track", "ok")], "arguments": [PARCEL], "results": ["Friday"]}


@shape
def a_tool_that_calls_one_of_a_like_name_is_two_calls(trace):
    trace.tool("delete", PARCEL, parent=trace.tool("safe_delete", PARCEL, at=(0, 3)), at=(1, 2))
    return {"tool_calls": 2}


@shape
def tools_that_the_provider_ran_need_no_ids(trace):
    search = {"type": "server_tool_call", "name": "web_search", "server_tool_call": PARCEL}
    found = {"type": "server_tool_call_response", "server_tool_call_response": {"hits": 1}}
    trace.model(more=output(search, found, search | {"name": "run_code"}, {"type": "text", "content": ANSWER}))
    actions = [("tool", "web_search", "ok"), ("tool", "run_code", "ok")]
    return {"actions": actions, "results": ['{"hits":1}', None], "final_answer": ANSWER, "call_ids": [None, None]}


@shape
def hosted_calls_are_read_from_a_raw_response(trace):
    call = {"type": "mcp_call", "id": "1", "name": "reroute", "arguments": ASKED, "output": "done", "error": None}
    items = [call, call | {"id": "2", "error": "no such parcel"}, {"type": "web_search_call", "id": "3"}]
    llm(trace, says(ANSWER) | {"output.value": json.dumps({"output": items})})
    blocks = [{"type": "server_tool_use", "id": "4", "name": "web_fetch", "input": {}}]
    llm(trace, says(ANSWER) | {"output.value": json.dumps({"role": "assistant", "content": blocks})})
    ran = [("reroute", "ok"), ("reroute", "error"), ("web_search", "ok"), ("web_fetch", "ok")]
    return {"actions": [("tool", *each) for each in ran], "final_answer": ANSWER}


@shape
def a_hand_off_without_a_span_shows_in_who_speaks_next(trace):
    trace.model(asks=[("a", "transfer_to_claims_desk", {}), ("b", "transfer_to_sales", {})], at=(0, 1))
    claims = agent(trace, "Claims Desk", at=(2, 5))
    trace.model(ANSWER, reads=[("b", "Multiple handoffs detected, ignoring this one.")], parent=claims, at=(3, 4))
    return {"actions": [("handoff", "transfer_to_claims_desk", "ok"), ("handoff", "transfer_to_sales", "requested")]}


@shape
def a_tool_may_be_named_like_a_hand_off(trace):
    trace.model(asks=[("a", "transfer_to_savings", {})])
    trace.model(ANSWER, reads=[("a", "Transfer successful")])
    return {"actions": [("tool", "transfer_to_savings", "ok")]}


@shape
def retrieval_memory_and_guardrails_are_steps_when_they_fail(trace):
    trace.span("fine", {KIND: "RETRIEVER"})
    trace.span(
        "index", {OPERATION: "retrieval"}, error="Timeout", parent=trace.span("x", {KIND: "RETRIEVER"}, error="E")
    )
    trace.span("recall", {OPERATION: "search_memory"}, error="Timeout")
    trace.span("tone", {KIND: "GUARDRAIL"}, error="Timeout")
    trace.span("told twice", {KIND: "RETRIEVER"}, error="Timeout", parent=trace.tool("search", error="Timeout"))
    failed = [("retrieval", "index"), ("memory", "recall"), ("guardrail", "tone"), ("tool", "search")]
    return {"actions": [(*each, "error") for each in failed], "tool_calls": 1, "tool_errors": 3}


@shape
def a_placeholder_yields_to_content(trace):
    outer = trace.model(ANSWER, hears="Where?", at=(0, 3))
    trace.model("<elided>", hears="<elided>", parent=outer, at=(1, 2))
    trace.tool("track", "[REDACTED]", "__REDACTED__", call_id="<not specified>")
    return {"final_answer": ANSWER, "arguments": [None], "results": [None], "call_ids": [None]}


@shape
def a_placeholder_is_no_answer(trace):
    trace.model("redacted-by-litellm")
    trace.tool("track", PARCEL, "[redacted:0123456789abcdef]")
    return {"final_answer": None, "results": ["[redacted:0123456789abcdef]"]}


@shape
def reasoning_is_no_answer(trace):
    content = "llm.output_messages.0.message.contents.0.message_content."
    thought = {content + "type": "reasoning", content + "text": "A refund?"}
    llm(trace, thought | {"llm.output_messages.1.message.content.0": f"<think>Or not.</think>\n{ANSWER}"})
    return {"final_answer": ANSWER}


@shape
def scaffolding_is_no_answer(trace):
    trace.model(f"Thought: I must look.\nAction: track\nAction Input: {ASKED}", hears="Where is it?")
    trace.tool("track", PARCEL, "Friday")
    trace.model(f"```\nThought: I may owe a refund.\nFinal Answer: {ANSWER}\n```", hears="Observation: Friday")
    return {"final_answer": ANSWER, "earlier_answers": None}


@shape
def an_answer_may_end_in_the_words_final_answer(trace):
    trace.model("Two and two.\nFinal Answer: 4")
    return {"final_answer": "Two and two.\nFinal Answer: 4"}


@shape
def a_guardrails_verdict_is_no_answer(trace):
    trace.model(ANSWER)
    trace.model('{"polite": true}', parent=trace.span("tone", {KIND: "GUARDRAIL"}))
    return {"final_answer": ANSWER, "model_calls": 2}


@shape
def a_completion_may_be_plain_text(trace):
    llm(trace, {"output.value": ANSWER})
    llm(trace, {"output.value": "ChatResponse(message=None)"})
    return {"final_answer": ANSWER}


@shape
def messages_and_usage_are_read_from_raw_requests_and_responses(trace):
    asking = {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "track", "args": PARCEL}}]}
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    llm(trace, {"output.value": json.dumps({"candidates": [{"content": asking}], "usageMetadata": counts})})
    request = {"messages": [{"role": "tool", "tool_call_id": "c", "content": "Friday"}]}
    counts = {"input_tokens": 50, "cache_read_input_tokens": 20, "output_tokens": 5}
    reply = {"role": "assistant", "content": [{"type": "text", "text": ANSWER}], "usage": counts}
    llm(trace, {"input.value": json.dumps(request), "output.value": json.dumps(reply)})
    return {"tokens": (80, 37), "results": ["Friday"], "final_answer": ANSWER}


@shape
def calls_may_be_written_as_a_messages_text(trace):
    call = {"function": {"name": "track", "arguments": ASKED}, "id": "c", "type": "function"}
    trace.model(json.dumps([call]))
    return {"actions": [("tool", "track", "requested")], "final_answer": None}


@shape
def one_call_shows_that_its_tracer_leaves_out_the_cache(trace):
    trace.model(tokens=(4, 1), more={"gen_ai.usage.cache_creation.input_tokens": 1000})
    trace.model(tokens=(2000, 1), more={"gen_ai.usage.cache_read.input_tokens": 1000})
    return {"tokens": (4004, 2)}


@shape
def counts_that_include_cache_and_thinking_stay(trace):
    details = {"cache_read.input_tokens": 80, "reasoning.output_tokens": 40, "total_tokens": 150}
    trace.model(tokens=(100, 50), more={f"gen_ai.usage.{name}": count for name, count in details.items()})
    return {"tokens": (100, 50)}


@shape
def what_only_the_total_shows_is_thinking_or_claudes_cache(trace):
    trace.model(tokens=(20, 180), more={"gen_ai.usage.total_tokens": 1500})
    trace.model(tokens=(1, 1), more={"gen_ai.usage.total_tokens": 102, MODEL: "claude-sonnet"})
    return {"tokens": (121, 1481)}


@shape
def wrapped_arguments_are_what_the_model_asked_for(trace):
    other, own = {"parcel": "P-8"}, {"input": {"a": 1}}
    trace.model(asks=[("a", "track", PARCEL)])
    trace.model(asks=[("b", "track", other), ("c", "run", own)])
    trace.tool("track", {"input": PARCEL})
    trace.tool("track", {"kwargs": other})
    trace.tool("run", own)
    trace.tool("quote", {"tool_name": "quote", "arguments": PARCEL})
    return {"arguments": [PARCEL, other, own, PARCEL], "call_ids": ["a", "b", "c", None]}


@shape
def wrapped_results_are_what_the_tool_returned(trace):
    text = [{"type": "text", "text": "Friday"}]
    page = {"content": text, "title": "A page"}
    trace.tool("a", {}, {"id": "c", "name": "a", "response": {"eta": 5}})
    trace.tool("b", {}, {"content": text, "isError": False, "structuredContent": {"result": "Friday"}})
    trace.tool("c", {}, {"content": text, "structuredContent": {"eta": 5}})
    trace.tool("d", {}, {"content": text, "isError": True})
    trace.tool("e", {}, page)
    return {"results": ['{"eta":5}', "Friday", '{"eta":5}', None, json.dumps(page)], "tool_errors": 1}


@shape
def tool_content_may_have_common_names(trace):
    trace.span("tool.track", {"gen_ai.tool.name": "track", "input.value": ASKED, "output.value": "Friday"})
    raised = {
        "gcp.vertex.agent.tool_call_args": ASKED,
        "gcp.vertex.agent.tool_response": '{"result": "<not specified>"}',
    }
    trace.tool("reroute", more=raised, error="KeyError")
    return {"arguments": [PARCEL, PARCEL], "results": ["Friday", None]}


@shape
def ids_made_from_positions_are_not_trusted(trace):
    trace.model(asks=[("track_1", "track", PARCEL), ("track_2", "track", {})])
    trace.model(ANSWER, reads=[("track_0", "first"), ("track_1", "second")])
    return {"results": ["first", "second"]}


@shape
def a_sub_agent_does_not_name_the_run(trace):
    version = {"gen_ai.agent.version": "7"}
    trace.model()
    trace.tool("track", more=version, parent=agent(trace, "finder", version))
    return {"agent": "support-agent", "release": "v1"}


@shape
def the_first_agent_in_a_nameless_wrapper_names_the_run(trace):
    for name in ("triage", "claims"):
        trace.model(parent=agent(trace, name, {"gen_ai.agent.version": "7"}))
    return {"agent": "triage", "release": "v1"}


@shape
def a_second_span_of_the_same_agent_may_give_its_version(trace):
    trace.attributes = {"gen_ai.agent.name": "desk"}
    agent(trace, "desk", {"gen_ai.agent.version": "7"})
    return {"agent": "desk", "release": "7"}


@pytest.fixture(scope="module")
def made():
    traces = {name: Scoped(name) for name in SHAPES}
    expected = {name: SHAPES[name](trace) for name, trace in traces.items()}
    requests = [trace.finished() for trace in traces.values()]
    return expected, requests, trajectories(*requests)


@pytest.mark.parametrize("name", SHAPES)
def test_shape(name, made):
    expected, _, built = made
    (run,) = (run for run in built.runs.to_pylist() if run["run_id"] == name)
    actions = [step for step in built.steps.to_pylist() if step["run_id"] == name and step["kind"] != "model"]
    run |= {
        "tokens": (run["input_tokens"], run["output_tokens"]),
        "actions": [(step["kind"], step["name"], step["status"]) for step in actions],
        "arguments": [json.loads(step["arguments"] or "null") for step in actions],
        "results": [step["result"] for step in actions],
        "call_ids": [step["call_id"] for step in actions],
    }
    assert {key: run[key] for key in expected[name]} == expected[name]


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_order_of_spans_nor_other_runs_change_a_reading(seed, made):
    _, requests, built = made
    rng = random.Random(seed)
    spans = decode(*rng.sample(requests, 8))
    shuffled = spans.take(rng.sample(range(spans.num_rows), spans.num_rows))
    some = build(shuffled, LOGS.empty_table(), BuildConfig())
    chosen = set(some.runs["run_id"].to_pylist())
    assert some.steps.to_pylist() == [step for step in built.steps.to_pylist() if step["run_id"] in chosen]


def test_log_records_find_their_model_call():
    details, only, timed = Trace("details"), Trace("only"), Trace("timed")
    named = {"otel.event.name": "gen_ai.client.inference.operation.details"} | output({"type": "text", "content": "A"})
    only.model()
    timed.model(at=(0, 1))
    timed.model(at=(2, 3))

    def choice(trace, text, second):
        body = any_value({"message": {"role": "assistant", "content": text}})
        at = START + round(second * SECOND)
        return {"trace_id": trace.trace_id, "event_name": "gen_ai.choice", "body": body, "time_unix_nano": at}

    records = [
        {"trace_id": details.trace_id, "span_id": details.model().span_id, "attributes": key_values(named)},
        choice(only, "B", 9),
        choice(timed, "C", 2.5),
        choice(timed, "of either call", 9),
    ]
    request = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])
    logs = batch.decode([batch.Request(Signal.LOGS, request.SerializeToString())], clock.now_us()).rows["logs"]
    built = build(decode(*(trace.finished() for trace in (details, only, timed))), logs, BuildConfig())
    assert built.steps["result"].to_pylist() == ["A", "B", None, "C"]


def test_langsmiths_cache_counts_are_read():
    details = str({"cache_read": 70, "ephemeral_5m_input_tokens": 15, "ephemeral_1hr_input_tokens": 5})
    trace = Trace()
    trace.model(tokens=(100, 1), more={"langsmith.span.kind": "llm", "gen_ai.usage.input_token_details": details})
    models = calls.find(tree.build_span_tree(decode(trace.finished()), LOGS.empty_table(), BuildConfig())).models
    assert models.select("input_tokens", "cached_tokens", "cache_write_tokens").rows() == [(100, 70, 20)]


def test_a_guard_around_the_only_model_call_keeps_its_answer():
    trace = Trace()
    trace.model(ANSWER, parent=trace.span("guard", {KIND: "GUARDRAIL"}, parent=b"", at=(0, 3)), at=(1, 2))
    assert trajectories(trace.request()).runs["final_answer"].to_pylist() == [ANSWER]


@pytest.mark.parametrize("seed", range(3))
def test_no_value_in_any_attribute_stops_the_build(seed, made):
    _, requests, _ = made
    rng = random.Random(seed)
    requests = copy.deepcopy(requests)
    spans = [span for r in requests for scoped in r.resource_spans[0].scope_spans for span in scoped.spans]
    attributes = [each for span in spans for each in span.attributes if each.key not in ("eval.run.id", OPERATION)]
    values = [each.value.string_value for each in attributes]
    for attribute in rng.sample(attributes, len(attributes) // 2):
        text = rng.choice([attribute.value.string_value, rng.choice(values), "null", "[]", "{}", "[1]", "nan", "-1"])
        attribute.value.string_value = text[: rng.choice([None, None, len(text) - 1])]
    assert trajectories(*requests).runs.num_rows == len(requests)


def test_a_model_event_needs_no_reply():
    trace = Scoped("alone")
    trace.by("beeai", llm(trace, {"target": "backend.chat.start"})).name = "backend.chat.start-1"
    assert trajectories(trace.finished()).runs["model_calls"].to_pylist() == [1]
