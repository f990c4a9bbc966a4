"""Shapes of Spring AI, Mastra and the Vercel AI SDK that their recordings do not have."""

import json
import random
from itertools import accumulate

import pytest

from tests.support.pipeline import one_run, trajectories
from tests.support.spans import Trace


def advisor(trace):
    attributes = {"spring.ai.kind": "advisor", "spring.ai.advisor.name": "call"}
    return trace.span("call", attributes, at=(trace.clock, trace.clock))


def spring_tool(trace, result, **options):
    attributes = {
        "gen_ai.operation.name": "framework",
        "spring.ai.kind": "tool_call",
        "spring.ai.tool.definition.name": "search",
        "spring.ai.tool.call.result": result,
    }
    return trace.span("tool_call search", attributes, **options)


def tokens(steps):
    return [(step["input_tokens"], step["output_tokens"]) for step in steps if step["kind"] == "model"]


def test_each_loop_has_its_own_running_total():
    rng, traces, expected = random.Random(1), [], []
    for number in range(20):
        trace = Trace(f"run-{number:02}")
        for _ in range(rng.randint(1, 3)):
            loop = advisor(trace)
            own = [(rng.randint(1, 900), rng.randint(1, 90)) for _ in range(rng.randint(1, 4))]
            for total in zip(*map(accumulate, zip(*own, strict=True)), strict=True):
                trace.model(tokens=total, parent=loop)
            expected += own
        rng.shuffle(trace.spans)
        traces.append(trace.finished())
    assert (
        tokens(trajectories(*traces).steps.sort_by([("run_id", "ascending"), ("step", "ascending")]).to_pylist())
        == expected
    )


def test_counts_that_fall_are_no_running_total():
    trace = Trace()
    loop = advisor(trace)
    for counts in (40, 9), (50, 5):
        trace.model(tokens=counts, parent=loop)
    assert tokens(one_run(trace.finished())[1]) == [(40, 9), (50, 5)]


def test_a_tools_own_model_call_is_outside_the_loop():
    trace = Trace()
    loop = advisor(trace)
    trace.model(tokens=(100, 10), parent=loop)
    trace.model(tokens=(150, 15), parent=spring_tool(trace, "[]", parent=loop))
    trace.model(tokens=(300, 30), parent=loop)
    assert tokens(one_run(trace.finished())[1]) == [(100, 10), (150, 15), (200, 20)]


def test_a_second_tracer_inside_the_loop_adds_no_call():
    trace = Trace()
    loop = advisor(trace)
    calls = [trace.model(tokens=total, parent=loop) for total in ((100, 10), (300, 30))]
    spring = trace.finished()
    inner = [trace.model(tokens=(100 * n, 10 * n), parent=call, at=(n - 1, n)) for n, call in enumerate(calls, 1)]
    client = trace.request(inner)
    client.resource_spans[0].scope_spans[0].scope.name = "openai-java"
    assert tokens(one_run(spring, client)[1]) == [(100, 10), (200, 20)]


def test_only_a_spring_result_that_is_not_json_is_a_failure():
    trace = Trace()
    sound = ['"Done"', "42", "null", "true", "[]", '{"cut": "sho', '"cut sho', ""]
    for result in [*sound, "Connection refused", "404 Not Found"]:
        spring_tool(trace, result)
    assert [step["status"] for step in one_run(trace.finished())[1]] == ["ok"] * len(sound) + ["error"] * 2


def test_mastra_before_version_1():
    """The names are those in the source of @mastra/otel-exporter 0.3.3."""
    trace = Trace()

    def span(kind, operation, attributes, **options):
        return trace.span(kind, {"mastra.span.type": kind, "gen_ai.operation.name": operation} | attributes, **options)

    agent = span("agent_run", "agent.run", {"threadId": "c-1"}, parent=b"", at=(0, 9))
    usage = {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 200, "gen_ai.usage.output_tokens": 40}
    loop = span("model_generation", "chat", usage | {"output": '{"text": "Wait.Sunny."}'}, parent=agent, at=(0, 9))
    asks = {"text": "Wait.", "toolCalls": [{"toolCallId": "1", "toolName": "weather", "args": {"city": "Oslo"}}]}
    span("model_step", "model_step", {"output": json.dumps(asks)}, parent=loop, at=(1, 4))
    call = {"gen_ai.tool.name": "weather", "gen_ai.tool.input": '{"city":"Oslo"}', "gen_ai.tool.output": '{"c":20}'}
    span("tool_call", "tool.execute", call, parent=agent, at=(2, 3))
    span("model_step", "model_step", {"output": '{"text": "Sunny.", "toolCalls": []}'}, parent=loop, at=(5, 6))
    run, steps = one_run(trace.request())
    assert (run["model_calls"], run["input_tokens"], run["output_tokens"]) == (2, 200, 40)
    assert (run["final_answer"], run["conversation_id"], run["evidence"]) == ("Sunny.", "c-1", "complete")
    assert [(step["name"], step["result"]) for step in steps if step["kind"] == "tool"] == [("weather", '{"c":20}')]


@pytest.mark.parametrize("output", [50, 950], ids=["beside the output", "inside it"])
def test_vercel_reasoning_counts_once(output):
    trace = Trace()
    usage = {"inputTokens": 100, "outputTokens": output, "reasoningTokens": 900, "totalTokens": 1050}
    trace.span(
        "call", {"ai.operationId": "ai.generateText.doGenerate"} | {f"ai.usage.{k}": n for k, n in usage.items()}
    )
    assert tokens(one_run(trace.finished())[1]) == [(100, 950)]
