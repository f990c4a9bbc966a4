import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from spangate.scoring.selection import Selection
from tests.support.pages import refund
from tests.support.pipeline import cli, cli_json, contract, gate, ingest, query, report
from tests.support.spans import SECOND, START, Trace, merged

OUTCOME = {"require": "goal_state"}


def fill(store, release, results, seconds=1, first_task=0, **attributes):
    """One run a task. A result of None is a run without an outcome."""
    names = [f"{release}/{first_task + n}" for n in range(len(results))]
    traces = [
        Trace(name, release, {"eval.task.id": f"t{name.split('/')[1]}"} | attributes, clock=seconds) for name in names
    ]
    ingest(store, *(trace.finished() for trace in traces))
    report(
        store,
        *({"run_id": n, "passed": passed} for n, passed in zip(names, results, strict=True) if passed is not None),
    )


def decisions(store, *gates, **options):
    decided = gate(store, contract(outcome=OUTCOME, gates=list(gates)), "v2", **options)
    return [each["decision"] for each in decided["gates"]]


def no_worse(metric, margin, **keys):
    return {"metric": metric, "worse_than_baseline": {"margin": margin}} | keys


@pytest.mark.parametrize(
    ("results", "by_point", "by_bound"),
    [
        ([True] * 100, "pass", "pass"),
        ([False] * 8 + [True] * 92, "pass", "inconclusive"),
        ([False] * 11 + [True] * 89, "fail", "fail"),
        ([None] * 11 + [True] * 89, "inconclusive", "inconclusive"),
    ],
)
def test_a_margin_on_a_rate(store, results, by_point, by_bound):
    fill(store, "v1", [True] * 100)
    fill(store, "v2", results)
    gates = (no_worse("verified_completion", 0.1, basis=basis) for basis in ("point", "bound"))
    assert decisions(store, *gates, baseline="v1") == [by_point, by_bound]


def test_only_shared_tasks_count_and_the_others_are_named(store):
    fill(store, "v1", [False, True, False], **{"gen_ai.prompt.version": "p1"})
    fill(store, "v2", [False, True, True, True], first_task=1, **{"gen_ai.prompt.version": "p2"})
    compared = gate(store, contract(outcome=OUTCOME), "v2", baseline="v1")["comparison"]
    names = ("regressed", "gained", "only_in_release", "only_in_baseline")
    assert [compared[name]["tasks"] for name in names] == [["t1"], ["t2"], ["t3", "t4"], ["t0"]]
    assert compared["differences"] == {"prompt_version": {"release": ["p2"], "baseline": ["p1"]}}


def test_a_task_that_newly_breaks_a_rule_is_named_though_it_is_still_verified(store):
    tools = {"v1": ["lookup", "delete", "lookup"], "v2": ["delete", "delete", "lookup", "delete"]}
    runs = [refund(f"{name}-{n}", name, f"t{n}", [tool]) for name in tools for n, tool in enumerate(tools[name])]
    ingest(store, merged(each.finished() for each in runs))
    report(store, *({"run_id": each.run_id, "passed": True} for each in runs))
    rules = contract(outcome=OUTCOME, rules=[{"id": "no-deletes", "forbid_tools": "delete"}])
    compared = gate(store, rules, "v2", baseline="v1")["comparison"]
    assert (compared["regressed"]["count"], compared["newly_broken"]) == (
        0,
        {"no-deletes": {"count": 1, "tasks": ["t0"]}},
    )


def test_a_comparison_without_its_baseline_is_inconclusive(store):
    fill(store, "v2", [True] * 3)
    assert decisions(store, no_worse("verified_completion", 1)) == ["inconclusive"]
    assert decisions(store, no_worse("verified_completion", 1), baseline="absent") == ["inconclusive"] * 2


def test_a_margin_on_a_percentile_is_absolute_or_relative(store):
    fill(store, "v1", [True] * 3, seconds=10)
    fill(store, "v2", [True] * 3, seconds=12)
    margins = ["2s", "1s", "20%", "19%"]
    gates = [no_worse("duration_p95", margin, basis="point") for margin in margins]
    assert decisions(store, *gates, baseline="v1") == ["pass", "fail"] * 2
    assert decisions(store, *(no_worse("duration_p95", m) for m in margins), baseline="v1") == ["inconclusive"] * 4


def test_slices_filters_and_the_order_of_gates(store):
    fill(store, "v2", [True] * 19, **{"eval.label.tenant": "big"})
    fill(store, "v2", [False], first_task=19, **{"eval.label.tenant": "small", "eval.claimed_success": True})
    verified = {"metric": "verified_completion", "min": 0.9, "basis": "point"}
    gates = [
        {"metric": "steps_p95", "max": 1, "basis": "point"},
        {"metric": "tool_errors", "max": 0},
        {"metric": "false_success_gap", "max": 0.1, "basis": "point"},
        verified | {"by": "tenant"},
        verified | {"where": "labels['tenant'] = 'big'"},
        {"metric": "pass_hat_1", "min": 0.96},
    ]
    rules = [{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}]
    decided = gate(store, contract(outcome=OUTCOME, gates=gates, rules=rules), "v2")
    assert [(each["id"], each["slice"], each["decision"]) for each in decided["gates"]] == [
        ("verified_completion", "tenant=big", "pass"),
        ("verified_completion", "tenant=small", "fail"),
        ("verified_completion", None, "pass"),
        ("pass_hat_1", None, "fail"),
        ("false_success_gap", None, "pass"),
        ("no-deletes", None, "pass"),
        ("tool_errors", None, "pass"),
        ("steps_p95", None, "pass"),
    ]


def test_runs_are_selected_and_the_decision_is_stored_with_its_inputs(store):
    for number, environment in enumerate(["ci", "ci", "ci", "prod"]):
        resource = {"deployment.environment.name": environment}
        ingest(store, Trace(f"r{number}", resource=resource, start=START + number * 60 * SECOND).finished())
    chosen = Selection(environment="ci", since="2025-06-15T15:07:00Z", where="run_id <> 'r2'")
    assert gate(store, contract(), selection=chosen)["runs"] == 1
    stored = "SELECT release, decision, inputs->>'$.selection.environment', report->>'runs' FROM decisions"
    assert query(store, stored) == [("v1", "inconclusive", "ci", "1")]


def test_junit_and_markdown_keep_text_as_text(store):
    hostile = "a|b <img> [x](http://example.com) @all \x01"
    trace = Trace(hostile)
    trace.tool(hostile)
    ingest(store, trace.finished())
    gates = [{"id": "slow", "metric": "duration_p100", "max": 9}, {"id": "cost", "metric": "cost_p95", "max": 1}]
    rules = [{"id": "none", "severity": "blocker", "allow_tools": []}]
    Path("c.yaml").write_text(json.dumps({"contract": "c", "rules": rules, "gates": gates}))
    options = ("--rules", "c.yaml", "--release", "v1", "--store", store.path)
    markdown = cli("gate", *options, "--format", "markdown", "-o", "out.xml", expect=1).stdout
    row, examined = [line for line in markdown.splitlines() if line.startswith("| none")]
    assert examined == "| none | 1 | 1 | 1 | 0 |"
    assert row.replace("\\|", "").count("|") == 5
    assert not [text for text in ("<img", " [x]", "http:", "@all") if text in row]
    cases = {case.get("name"): case[0] for case in ElementTree.parse("out.xml").iter("testcase")}
    assert {name: result.tag for name, result in cases.items()} == {
        "none": "failure",
        "slow": "system-out",
        "cost": "error",
    }
    assert "<img>" in cases["none"].get("message")


def test_a_fine_tune_that_is_better_and_slower(store, recorded):
    """Runs from tau2-bench (Sierra, MIT licence)."""
    data = recorded / "tau2-sft"
    cli("ingest", *data.glob("*.gz"), "--store", store.path)
    cli("outcomes", data / "outcomes.jsonl", "--store", store.path)
    gates = [{"id": "latency", "metric": "duration_p95", "max": "100s"}]
    Path("c.yaml").write_text(json.dumps({"contract": "c", "outcome": OUTCOME, "gates": gates}))
    options = ("--rules", "c.yaml", "--release", "gpt-4.1-sft", "--baseline", "gpt-4.1", "--store", store.path)
    decided = cli_json("gate", *options, expect=1)
    compared = decided["comparison"]
    assert {each["id"]: each["decision"] for each in decided["gates"]} == {"baseline": "pass", "latency": "fail"}
    assert [side["count"] for side in compared["verified_completion"].values()] == [77, 62]
    assert (compared["gained"]["count"], compared["regressed"]["count"]) == (24, 9)
    assert [round(side["duration"]["p95"], 1) for side in compared["budgets"].values()] == [139.6, 70.5]
    assert "model" in compared["differences"]
