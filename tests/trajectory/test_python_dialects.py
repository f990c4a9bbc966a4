"""Shapes of Langfuse, Semantic Kernel, LiteLLM and CrewAI that their recordings do not hold."""

import json
import random
from functools import cache

import polars as pl
import pytest

from spangate.trajectory import statements
from tests.support.pipeline import trajectories
from tests.support.spans import Trace, as_text

REQUEST = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"parcel": "P-7"}'}}
REACT = 'Thought: look.\nAction: track\nAction Input: {"parcel": "P-7"}'
USAGES = {
    "details apart": ({"input": 60, "input_cache_read": 40, "output": 15, "output_reasoning": 5}, (100, 20)),
    "details within": ({"input": 100, "input_cache_read": 40, "output": 20, "total": 120}, (100, 20)),
    "priority tier": ({"input": 100, "input_priority": 100, "output": 20, "output_priority": 20}, (100, 20)),
    "anthropic": (
        {"input": 4, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 6, "output": 20},
        (100, 20),
    ),
    "javascript": ({"promptTokens": 100, "completionTokens": 20, "totalTokens": 120}, (100, 20)),
    "unit": ({"input": 100, "output": 20, "unit": "TOKENS"}, (100, 20)),
    "cut short": ('{"input": 1', (None, None)),
}
REPLIES = {
    "text": ("Friday.", "Friday."),
    "number": ("42", "42"),
    "structured": ({"day": "Friday"}, '{"day": "Friday"}'),
    "blocks": ([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Friday."}], "Friday."),
    "choices": ({"id": "r", "choices": [{"message": {"role": "assistant", "content": "Friday."}}]}, "Friday."),
    "gemini": ({"candidates": [{"content": {"role": "model", "parts": [{"text": "Friday."}]}}]}, "Friday."),
    "items": ([{"type": "reasoning"}, {"type": "message", "role": "assistant", "content": [{"text": "Yes."}]}], "Yes."),
    "object": ("<Stream>", None),
}
SCENES = {}


def scene(function):
    SCENES[function.__name__] = function
    return function


def observe(trace, kind, name="step", more=None, **fields):
    given = {f"langfuse.observation.{key}": as_text(value) for key, value in (fields | {"type": kind}).items()}
    return trace.span(name, given | (more or {}))


@cache
def built():
    traces = {name: Trace(name) for name in (*SCENES, *USAGES, *REPLIES)}
    for name, play in SCENES.items():
        play(traces[name])
    for name, (usage, _) in USAGES.items():
        observe(traces[name], "generation", usage_details=usage)
    for name, (reply, _) in REPLIES.items():
        observe(traces[name], "generation", output=reply)
    return trajectories(*(trace.finished() for trace in traces.values()))


def run_of(name):
    return next(run for run in built().runs.to_pylist() if run["run_id"] == name)


def actions_of(name, *columns):
    steps = (step for step in built().steps.to_pylist() if step["run_id"] == name and step["kind"] != "model")
    return [tuple(step[column] for column in columns or ("name", "status", "result")) for step in steps]


@pytest.mark.parametrize("name", USAGES)
def test_langfuse_usage(name):
    assert (run_of(name)["input_tokens"], run_of(name)["output_tokens"]) == USAGES[name][1]


@pytest.mark.parametrize("name", REPLIES)
def test_langfuse_replies(name):
    assert run_of(name)["final_answer"] == REPLIES[name][1]


@scene
def reply_by_role(trace):
    asking = {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [REQUEST]}}
    observe(trace, "generation", input=[{"role": "user", "content": "When?"}], output=asking)
    observe(trace, "generation", input=[asking, {"role": "track", "content": "Friday"}], output="Friday.")


@scene
def untyped_tool(trace):
    observe(trace, "span", "track", output={"type": "tool", "name": "track", "tool_call_id": "c1", "content": "Friday"})
    observe(trace, "embedding", usage_details={"input": 9}, more={"langfuse.observation.model.name": "embedder"})


@pytest.mark.parametrize("name", ["reply_by_role", "untyped_tool"])
def test_early_langchain_handlers(name):
    assert actions_of(name) == [("track", "ok", "Friday")]


def test_an_embedding_is_no_model_call():
    assert run_of("untyped_tool")["model_calls"] == 0


@scene
def interrupted(trace):
    observe(trace, "tool", "refund", level="DEFAULT", status_message="(Interrupt(value='May I?', id='1'),)")


def test_a_tool_that_pauses_for_a_person_has_not_run():
    assert actions_of("interrupted", "kind", "status") == [("approval", "requested")]


@scene
def beside_another_tracer(trace):
    trace.attributes["langfuse.trace.metadata.eval.task.id"] = '"refund"'
    trace.tool("track", result="Friday", more={"langfuse.observation.type": "span"})


def test_langfuse_attributes_on_another_tracers_spans():
    assert run_of("beside_another_tracer")["task_id"] == "refund"
    assert actions_of("beside_another_tracer") == [("track", "ok", "Friday")]


@scene
def trace_output(trace):
    trace.attributes["langfuse.trace.output"] = "Friday."
    observe(trace, "generation", output="A draft.")


def test_the_output_that_an_application_gives_its_trace_is_the_answer():
    assert run_of("trace_output")["final_answer"] == "Friday."


@scene
def early_semantic_kernel(trace):
    attributes = {
        "gen_ai.operation.name": "chat.completions",
        "gen_ai.response.finish_reason": "FinishReason.TOOL_CALLS",
        "gen_ai.response.prompt_tokens": 16,
        "gen_ai.response.completion_tokens": 28,
    }
    trace.span("chat.completions small", attributes)
    said = [("gen_ai.content.completion", {"gen_ai.completion": '[{"role": "assistant", "content": "Friday."}]'})]
    trace.span("chat.completions small", attributes | {"gen_ai.response.finish_reason": "Stop"}, events=said)


def test_early_semantic_kernel_hides_its_tools_but_not_that_it_called_them():
    run = run_of("early_semantic_kernel")
    assert (run["input_tokens"], run["final_answer"], run["evidence"]) == (32, "Friday.", "partial")


@scene
def litellm_proxy(trace):
    call = {"name": "track", "arguments": {"parcel": "P-7"}, "result": {"late": False}}
    base = {"hidden_params": "{}", "gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 9}
    trace.span("router", {"call_type": "async_get_available_deployment", "service": "router"})
    trace.span("litellm_request", base | {"llm.request.type": "aembedding", "gen_ai.operation.name": "aembedding"})
    trace.span("litellm_request", base | {"llm.request.type": "anthropic_messages"})
    mcp = {"llm.request.type": "call_mcp_tool", "metadata.mcp_tool_call_metadata": repr(call)}
    trace.span("litellm_request", base | mcp)


def test_the_litellm_proxy_serves_more_than_model_calls():
    assert run_of("litellm_proxy")["model_calls"] == 1
    assert actions_of("litellm_proxy", "name", "arguments") == [("track", '{"parcel":"P-7"}')]


@scene
def overwritten(trace):
    history = [{"role": "tool", "tool_call_id": "c1", "parts": [{"type": "text", "content": "Friday"}]}]
    more = {"hidden_params": "{}", "llm.request.type": "completion", "gen_ai.input.messages": json.dumps(history)}
    trace.model("Friday.", more=more)


def test_a_span_that_litellm_overwrote_is_partial_evidence():
    assert run_of("overwritten")["evidence"] == "partial"


def react(trace, prompt):
    trace.model(REACT, hears=prompt)
    history = [{"role": "assistant", "content": f"{REACT}\nObservation: {{'day': 'Friday'}}"}]
    trace.model("Friday.", more={"gen_ai.input.messages": json.dumps(history)})


@scene
def asked_in_text(trace):
    react(trace, "Reply with Action: and Action Input: lines.")


@scene
def quoted_in_text(trace):
    react(trace, "Show me what ReAct looks like.")


@scene
def asked_in_text_and_traced(trace):
    react(trace, "Reply with Action: and Action Input: lines.")
    trace.tool("Track", result="{'day': datetime.date(2026, 1, 2)}")


def test_react_text_is_a_call_only_where_the_prompt_asks_for_it_and_no_tool_has_a_span():
    assert actions_of("asked_in_text") == [("track", "ok", '{"day":"Friday"}')]
    assert actions_of("quoted_in_text") == []
    assert actions_of("asked_in_text_and_traced") == [("Track", "ok", "{'day': datetime.date(2026, 1, 2)}")]


def test_any_python_literal_becomes_the_same_json():
    chance = random.Random(12)

    def text():
        return "".join(
            chance.choices(["'", '"', "\\", "\n", "\x01", "é", "x", "True", " ", "}"], k=chance.randrange(6))
        )

    def value(depth):
        if depth == 0:
            return chance.choice([text(), None, True, False, -3, 1.5e-7])
        return chance.choice([{text(): value(depth - 1) for _ in range(2)}, [value(depth - 1), value(0)]])

    values = [value(chance.randrange(1, 4)) for _ in range(300)]
    literals = pl.DataFrame({"literal": [*map(repr, values), "{'open: 1}", "{'a': Thing(1)}"]})
    found = statements.query("SELECT from_python(literal) FROM input", literals).to_series()
    assert [each and json.loads(each) for each in found] == [*values, None, None]
