"""Real frameworks with a scripted model, pointed at `spangate serve` by the environment alone."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from spangate.server import child
from tests.conftest import ROOT
from tests.support.pipeline import query

pytestmark = pytest.mark.external

AGENTS = Path(__file__).parent / "agents"
PYTHON = ROOT / ".venv-frameworks/bin/python"


def run_agent(store, program, script, *arguments):
    if not (PYTHON.exists() and (AGENTS / "node_modules").exists()):
        pytest.skip("run `make frameworks` first")
    with child.running(store.path) as server:
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.http, "OTEL_RESOURCE_ATTRIBUTES": "service.version=v7"}
        environment |= {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1", "PATH": os.environ["PATH"]}
        subprocess.run([program, AGENTS / script, *arguments], env=environment, check=True, timeout=120)


def assert_the_scenario(store):
    ((*run, answer),) = query(
        store, "SELECT release, evidence, model_calls, input_tokens, output_tokens, final_answer FROM runs"
    )
    assert run == ["v7", "complete", 4, 400, 80]
    assert "Your refund has been issued." in answer
    rows = query(
        store,
        "SELECT name, arguments, status, result, error_message FROM steps "
        "WHERE kind = 'tool' ORDER BY requested_by, name",
    )
    assert [(name, json.loads(arguments), status) for name, arguments, status, _, _ in rows] == [
        ("get_policy", {"topic": "refunds"}, "error"),
        ("lookup_order", {"order_id": "A-1001"}, "ok"),
        ("get_policy", {"topic": "refunds"}, "ok"),
        ("issue_refund", {"order_id": "A-1001", "amount": 49.5}, "ok"),
    ]
    assert "policy service timed out" in rows[0][4]
    assert [json.loads(row[3]) for row in rows[2:]] == [{"window_days": 30}, {"status": "ok"}]
    assert query(
        store, "SELECT count(*) FROM steps WHERE (try(result::JSON)->>'email') = pseudonym('mia@example.com')"
    ) == [(1,)]


@pytest.mark.parametrize(
    "command",
    [
        (PYTHON, "with_pydantic_ai.py"),
        (PYTHON, "with_pydantic_ai.py", "structured"),
        (PYTHON, "with_langgraph.py"),
        ("node", "with_vercel_ai.js"),
    ],
    ids=lambda command: " ".join(command[1:]),
)
def test_a_refund(store, command):
    run_agent(store, *command)
    assert_the_scenario(store)


def test_a_langgraph_pause_is_an_approval_and_its_two_traces_can_be_one_run(store, monkeypatch):
    monkeypatch.setenv("SPANGATE_RUNS_GROUP_BY", "conversation")
    run_agent(store, PYTHON, "with_langgraph.py", "pause")
    assert_the_scenario(store)
    assert query(store, "SELECT run_id, name, status FROM steps WHERE kind = 'approval'") == [
        ("c-1", "issue_refund", "requested")
    ]


@pytest.mark.parametrize(("tracer", "mechanism"), [("pydantic-ai", "declared"), ("openinference", "batched")])
def test_a_frameworks_own_approval_and_refusal(store, monkeypatch, tracer, mechanism):
    monkeypatch.setenv("SPANGATE_RUNS_GROUP_BY", "conversation")
    run_agent(store, PYTHON, "approvals.py", tracer, f"{mechanism}/edit,explain")
    assert query(store, "SELECT arguments->>'amount', status, decision FROM steps WHERE kind = 'tool' ORDER BY 1") == [
        ("20", "ok", "approved"),
        ("50", "blocked", "rejected"),
    ]
