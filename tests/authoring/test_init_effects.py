"""Which tools a draft guards, and the rules that it learns from their calls."""

import json

import pytest

from spangate.contract.load import parse
from spangate.insight.drafting.effects import Declared, Usage, of_tool
from tests.support import stepped
from tests.support.pipeline import cli, ingest
from tests.support.spans import Trace


@pytest.mark.parametrize(
    ("kind", "name", "given"),
    [
        ("changes", "restart_service", {}),
        ("changes", "scale_deployment", {}),
        ("changes", "delete.search_index", {}),
        ("changes", "bounce", {"description": "bounce(pod: str) -> dict Restarts a pod."}),
        ("changes", "bounce", {"approvals": 2}),
        ("changes", "bounce", {"idempotent": 2}),
        ("changes", "get_lease", {"read_only": False}),
        ("changes", "get_lease", {"destructive": True}),
        ("unsure", "bounce", {}),
        ("unsure", "bounce", {"destructive": False, "description": "Returns the new pod."}),
        ("unsure", "重启", {}),
        ("unsure", "reindex_search", {}),
        ("unsure", "get_or_mint_token", {}),
        ("unsure", "search_replace", {}),
        ("unsure", "check_in_passenger", {}),
        ("unsure", "query_database", {}),
        ("unsure", "fetch", {"arguments": ["url", "method"]}),
        ("unsure", "get_message", {"description": "Gets the next message and removes it from the queue."}),
        ("unsure", "get_secret", {"approvals": 1}),
        ("unsure", "delete_pod", {"read_only": True}),
        ("reads", "service_health", {"read_only": True}),
        ("reads", "mcp__ops__get_deploy_status", {}),
        ("reads", "helm_list_releases", {"description": "Lists releases.\n\nArgs:\n  update: Whether to refresh"}),
    ],
)
def test_only_a_hint_makes_a_tool_surely_harmless(kind, name, given):
    declared = Declared(*map(given.get, ("description", "read_only", "destructive")))
    usage = Usage(given.get("arguments", []), given.get("approvals", 0), given.get("idempotent", 0))
    effect = of_tool(name, declared, usage)
    assert effect.kind == kind
    assert kind != "reads" or given.get("read_only") or effect.why.startswith("unsure")


def approve(trace, tool, arguments):
    said = {"decision": "approved", "tool": tool, "arguments": json.dumps(arguments)}
    trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})


def incident(number):
    """The hints are where pydantic-ai 2.82 and LangChain 1.7 record them."""
    trace, service = Trace(f"r{number}"), f"svc-{number}"
    offered = [
        {"name": "health", "metadata": {"annotations": {"readOnlyHint": True, "destructiveHint": None}}},
        {"name": "get_lease", "annotations": {"read_only": False, "destructive": None}},
        {"name": 7, "annotations": "odd"},
    ]
    # A FastMCP server sends this as it lists its tools. Taken for a call, it would make every run partial.
    trace.span("tools/list", {"mcp.method.name": "tools/list", "fastmcp.component.type": "tool"})
    trace.model("Looking.", more={"model_request_parameters": json.dumps({"function_tools": offered})})
    trace.tool("health", {"name": service}, {})
    trace.tool("get_lease", {"seconds": 5}, {}, more={"metadata": "{cut off"})
    hint = {"mcp": {"tool": {"annotations": {"destructive_hint": True}}}}
    for replicas in range(1 + number % 2):
        arguments = {"service": service, "replicas": replicas}
        approve(trace, "view_pool", arguments)
        trace.tool("view_pool", arguments, {}, more={"metadata": json.dumps(hint)})
    if number:
        approve(trace, "get_lease", {})
    trace.tool("tidy", {}, {}, more={"gen_ai.tool.description": "Deletes old pods."})
    return trace.finished()


def test_a_server_drafts_from_hints_lookups_and_approvals(store):
    ingest(store, *map(incident, range(4)))
    with stepped.running(store.path) as server:
        text = cli("rules", "init", "--server", server.http, "--where", "run_id <> 'r0'").stdout
        assert "no release 'v2'" in cli("rules", "init", "--server", server.http, "--release", "v2", expect=2).stderr
    contract = parse(text)
    rules = {rule.id: rule for rule in contract.rules}
    assert contract.tools.mutating == ["get_lease", "tidy", "view_pool"]
    assert "health: its MCP hint says read-only" in text
    assert 'tidy  # its description says "delete"' in text
    assert rules["health-before-view-pool"].require_before.same == {"service": "name"}
    assert [rule.require_approval.tool for rule in contract.rules if rule.require_approval] == [["view_pool"]]
    assert rules["view-pool-approved"].require_approval.same == ["service"]
    assert "# Held for all 5 calls in 3 complete runs; broken in 0 other runs.\n  - id: view-pool-approved" in text
