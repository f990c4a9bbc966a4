"""Spring AI, LangChain4j, Mastra and Vercel AI 7, as `refunds/record.py` recorded them."""

import gzip
import json
from functools import cache

import pytest

from spangate.scoring.evaluator import Evaluator
from tests.frameworks.record_approvals import recording
from tests.frameworks.refunds.record import AGENTS, ANSWER, CALLS
from tests.support.pipeline import contract, trajectories
from tests.support.spans import from_json

WITHOUT_CONTENT = [f"{agent}-no-content" for agent in AGENTS if not agent.endswith("-stream")]
EVERY = [*AGENTS, *WITHOUT_CONTENT]
# Without context propagation, each of its tool calls is a trace of its own.
SCATTERED = "spring-ai-1-stream"
TOOLS_UNRECORDED = [
    SCATTERED,
    "langchain4j-observation",
    "langchain4j-observation-no-content",
    "langchain4j-model-listener-no-content",
]
WITH_TOOLS = [name for name in EVERY if name not in TOOLS_UNRECORDED]
# These record a tool's exception as its result, or not at all.
FAILURE_UNRECORDED = [
    *(name for name in EVERY if name.startswith("langchain4j")),
    "spring-ai-1-no-content",
    "spring-ai-2-no-content",
]


@cache
def request(name):
    return from_json(json.loads(gzip.decompress(recording(name).read_bytes())))


@cache
def built():
    return trajectories(*map(request, EVERY))


def runs_of(name):
    groups = request(name).resource_spans
    traces = {span.trace_id.hex() for group in groups for scope in group.scope_spans for span in scope.spans}
    return [run for run in built().runs.to_pylist() if run["run_id"] in traces]


def run_of(name):
    (run,) = runs_of(name)
    return run


def steps_of(name, kind):
    run_id = run_of(name)["run_id"]
    return [step for step in built().steps.to_pylist() if (step["run_id"], step["kind"]) == (run_id, kind)]


@pytest.mark.parametrize("name", [name for name in EVERY if name != SCATTERED])
def test_each_model_call_and_its_tokens_count_once(name):
    run = run_of(name)
    assert (run["model_calls"], run["input_tokens"], run["output_tokens"]) == (5, 500, 100)
    # OpenInference's service listeners do not know the model, and Quarkus does not name the provider.
    assert run["model"] == (None if "openinference" in name else "gpt-4o-mini")
    assert run["provider"] == (None if "quarkus" in name else "openai")
    assert run["release"] == "v7"


def test_running_totals_become_each_calls_own():
    assert [(s["input_tokens"], s["output_tokens"]) for s in steps_of("spring-ai-1", "model")] == [(100, 20)] * 5


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_tool_calls_alternate_with_model_calls(name):
    assert run_of(name)["evidence_gap"] is None
    tools = steps_of(name, "tool")
    assert [(step["step"], step["name"]) for step in tools] == [(2 * i + 2, call[0]) for i, call in enumerate(CALLS)]
    if name not in FAILURE_UNRECORDED:
        assert [step["status"] for step in tools] == ["ok", "error", "ok", "ok"]


@pytest.mark.parametrize("name", [name for name in WITH_TOOLS if name in AGENTS])
def test_content(name):
    run, tools = run_of(name), steps_of(name, "tool")
    assert (run["final_answer"], run["earlier_answers"] or []) == (ANSWER, [])
    assert [json.loads(step["arguments"]) for step in tools] == [arguments for _, arguments in CALLS]
    assert [json.loads(step["result"]) for step in tools[2:]] == [{"window_days": 30}, {"status": "ok"}]
    if name.startswith("spring"):
        assert tools[0]["result"] == "Order A-1001 is paid."
    if name not in FAILURE_UNRECORDED:
        assert (tools[1]["error_message"], tools[2]["retry_of"]) == ("policy service timed out", 4)


@pytest.mark.parametrize("name", WITHOUT_CONTENT)
def test_no_content_is_made_up(name):
    assert run_of(name)["final_answer"] is None
    assert all(step["arguments"] is None and step["result"] is None for step in steps_of(name, "tool"))


@pytest.mark.parametrize("name", [name for name in WITH_TOOLS if name.startswith(("spring", "mastra", "vercel"))])
def test_identity(name):
    run = run_of(name)
    assert run["conversation_id"] == "conv-1"
    if not name.startswith("spring"):
        assert (run["user_id"], run["task_id"]) == ("u-1", "refund")


@pytest.mark.parametrize("name", TOOLS_UNRECORDED)
def test_a_run_that_lost_its_tool_calls_is_partial(name):
    (run,) = [run for run in runs_of(name) if run["model_calls"]]
    assert (run["model_calls"], run["evidence"]) == (5, "partial")


def test_a_forbidden_tool_is_found():
    evaluator = Evaluator(contract(rules=[{"id": "rule", "forbid_tools": ["issue_refund"]}]))
    found = evaluator.check(evaluator.select(built().runs), built().steps).findings.to_pylist()
    violating = {finding["run_id"] for finding in found if finding["verdict"] == "violated"}
    assert {run_of(name)["run_id"] for name in WITH_TOOLS} <= violating
