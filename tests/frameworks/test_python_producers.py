"""Langfuse, Semantic Kernel, LiteLLM and CrewAI, as `python_producers/record.py` recorded them."""

import gzip
import json
import re
from functools import cache

import pytest

from spangate.core import clock
from spangate.ingest import files
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.frameworks.python_producers.record import VARIANTS, recording
from tests.frameworks.python_producers.refunds import ANSWER, CALLS

EVERY = [(name, variant) for name, variants in VARIANTS.items() for variant in variants.split()]
# With no tool spans and no content, nothing names the calls.
PARTIAL = {("crewai", "openllmetry+hidden"), ("crewai", "openlit+hidden")}
PARTIAL |= {("litellm", f"{variant}+hidden") for variant in ("v2+async", "spans", "on-parent")}


@cache
def built(name):
    with recording(name).open("rb") as file:
        rows = batch.decode([record.content for record in files.records(file)], clock.now_us()).rows
    return build(rows["spans"], rows.get("logs", LOGS.empty_table()), BuildConfig())


def read(name, variant):
    found = built(name)
    (run,) = (run for run in found.runs.to_pylist(maps_as_pydicts="strict") if run["labels"]["variant"] == variant)
    steps = [step for step in found.steps.to_pylist() if step["run_id"] == run["run_id"]]
    return run, [step for step in steps if step["kind"] != "model"]


def has_content(name, variant):
    # Langfuse's switch hides only what its decorators record.
    return (name, variant) == ("langfuse", "openai+hidden") or not re.search("hidden|masked", variant)


def failing_call(name, variant):
    if name == "crewai-react":
        # This version retries the tool unseen, and then refuses the model's repeat.
        return 2
    # Without a tool span, the failure is only what the application told the model.
    return None if name == "litellm" or "untyped" in variant else 1


@pytest.mark.parametrize(("name", "variant"), EVERY)
def test_totals_and_evidence(name, variant):
    run, _ = read(name, variant)
    # LiteLLM overwrites the application's span with each call, and CrewAI's own tracer gives only a total.
    expected = {"on-parent+hidden": (1, 100, 20), "openinference+alone": (0, 500, 100)}.get(variant, (5, 500, 100))
    assert (run["model_calls"], run["input_tokens"], run["output_tokens"]) == expected
    assert run["evidence"] == ("partial" if (name, variant) in PARTIAL else "complete")
    # OpenLLMetry records a crew's result whatever its switch says.
    answered = has_content(name, variant) or variant == "openllmetry+hidden"
    assert run["final_answer"] == (ANSWER if answered else None)


@pytest.mark.parametrize(("name", "variant"), [each for each in EVERY if each not in PARTIAL])
def test_tool_calls(name, variant):
    _, calls = read(name, variant)
    failing = failing_call(name, variant)
    assert [(call["name"].removeprefix("shop-"), call["status"]) for call in calls] == [
        (tool, "error" if number == failing else "ok") for number, (tool, _) in enumerate(CALLS)
    ]
    if failing == 1:
        assert "policy service timed out" in calls[1]["error_message"]
    if not has_content(name, variant):
        assert {call["arguments"] for call in calls} == {None}
        return
    # Semantic Kernel passes a prompt's own arguments to every function.
    more = {"request": "Refund order A-1001."} if variant.startswith("prompt") else {}
    assert [json.loads(call["arguments"]) for call in calls] == [more | arguments for _, arguments in CALLS]
    assert [json.loads(calls[number]["result"]) for number in (0, 3)] == [
        {"order_id": "A-1001", "paid": True},
        {"status": "ok"},
    ]


@pytest.mark.parametrize("variant", VARIANTS["langfuse"].split())
def test_langfuse_says_who_the_run_is(variant):
    run, _ = read("langfuse", variant)
    columns = ("release", "environment", "user_id", "conversation_id", "task_id", "model")
    assert [run[column] for column in columns] == ["v1", "staging", "mia", "conv-1", "refund", "gpt-4o-mini"]


@pytest.mark.parametrize(
    ("name", "variant", "dollars"),
    [("langfuse", "by-hand", 2.5), ("litellm", "spans+async", 0.00012), ("litellm", "v2+async", 0.00012)],
)
def test_the_producers_own_cost(name, variant, dollars):
    assert read(name, variant)[0]["cost_usd"] == pytest.approx(dollars)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_recording_holds_no_path(name):
    assert not re.search(
        r"site-packages|/(home|tmp|usr|Users|work)/", gzip.decompress(recording(name).read_bytes()).decode()
    )
