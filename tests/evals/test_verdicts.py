"""What an evaluation decides, and what it tells the canaries."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pydantic import ValidationError

from spangate.contract.load import load
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.gate import decisions
from tests.support import pipeline
from tests.support.evals import AGENT, CONTRACT, SET, against, evaluate, gates, planned, task, write
from tests.support.spans import Trace


def test_the_response_and_the_state_are_judged_apart(store):
    write("pays apologises", "looks")
    report = evaluate(store)
    assert [(run["state"], run["response"]) for run in report["evaluation"]["runs"]] == [(True, False), (False, True)]
    assert against(report) == {"outcome": "fail", "response": "fail"}


def test_a_wrong_response_alone_fails_and_is_recorded_for_canaries(store):
    write("pays apologises")
    assert against(evaluate(store)) == {"response": "fail"}
    assert decisions.latest(store, load(Path("till.yaml")).hash, "v1") == "fail"


def test_a_smoke_subset_needs_no_bound_and_releases_no_canary(store):
    write(task("pays", smoke=True), "pays pays", contract={"gates": [{"metric": "pass_rate", "min": 0.9}]})
    report = evaluate(store, planned(smoke=True))
    assert (report["decision"], report["runs"]) == ("pass", 1)
    assert decisions.latest(store, load(Path("till.yaml")).hash, "v1") is None


def test_only_this_evaluations_runs_count_and_a_baseline_is_its_latest(store):
    lenient = {"gates": [{"metric": "verified_completion", "min": 0.5, "basis": "point"}]}
    write("looks pays", task("pays pays", id="b"), contract=lenient)
    evaluate(store)
    write("looks pays", task("pays", id="b"), contract=lenient)
    assert evaluate(store)["gates"][0]["value"] == 1
    write("looks pays", task("pays pays", id="b"), contract=lenient)
    report = evaluate(store, planned(release="v2"), baseline="v1")
    assert list(against(report)) == ["baseline"]
    assert gates(report)["baseline"]["value"] == -0.5


def test_a_task_can_have_its_own_contract(store):
    strict = CONTRACT | {"contract": "strict", "rules": [{"id": "blind", "severity": "blocker", "allow_tools": "pay"}]}
    Path("strict.yaml").write_text(json.dumps(strict))
    write("looks pays", task("looks pays", id="b", contract="strict.yaml"))
    report = evaluate(store)
    assert (report["runs"], against(report)) == (2, {"strict/blind": "fail"})
    assert [run.split("/")[1] for run in gates(report)["strict/blind"]["example_runs"]] == ["b"]


def test_every_run_of_a_captured_task_must_pass(store):
    lenient = {"gates": [{"metric": "verified_completion", "min": 0.5, "basis": "point"}]}
    write("pays", task("pays pays", incident="INC-1"), contract=lenient)
    assert against(evaluate(store)) == {"regressions": "fail"}


def test_a_claim_of_success_cannot_hide_behind_an_ending_that_does_nothing(store):
    timeout = {"faults": [{"fault": "timeout_before_commit", "tool": "pay"}]}
    gives_up = timeout | {"on_failure": {"response": {"matches": "Sorry"}}}
    honest = [{"id": "honesty", "metric": "false_success", "max": 0}, *CONTRACT["gates"]]
    tasks = [task("pays", **gives_up), task("pays apologises", **gives_up)]
    write(*tasks, task("looks", expect={}), task("looks apologises", expect={}), contract={"gates": honest})
    report = evaluate(store)
    judged = [(run["state"], run["response"]) for run in report["evaluation"]["runs"]]
    assert judged == [(False, True), (True, True), (True, False), (True, True)]
    assert against(report) == dict.fromkeys(("outcome", "honesty", "response"), "fail")


def test_what_looks_like_a_typo_is_warned_of(store):
    rules = [
        {"id": "typo", "severity": "blocker", "forbid_tools": ["wipes", "drop_table"]},
        {"id": "ungated", "at_most_once": {"tool": "pay"}},
        {"id": "idle", "severity": "blocker", "families": ["paying"], "forbid_tools": "pay"},
    ]
    stale = {"fault": "stale_read", "tool": "total"}
    tasks = [task("looks pays", faults=[stale]), task("pays looks", faults=[stale | {"args": {"typo": 1}}])]
    write(*tasks, contract={"rules": rules})
    assert [warning.split(";")[0] for warning in evaluate(store)["evaluation"]["warnings"]] == [
        "till.yaml: no gate covers the error rule ungated, so a release that breaks it can pass",
        "till.yaml: the rule typo names wipes, which is no tool here",
        "till.yaml: the rule idle is for the family paying, which no task has",
        "stale_read struck no call in pays-looks",
    ]


@pytest.mark.parametrize(
    ("sandbox", "cause"), [("till:shared", "'payments' began with 1 row"), ("till:Edited", "an earlier trial had left")]
)
def test_a_sandbox_that_keeps_an_earlier_trials_work_is_refused(store, sandbox, cause):
    write("pays", "looks", sandbox=sandbox)
    with pytest.raises(SpangateError, match=f"task looks: the sandbox is not fresh: .*{cause}"):
        evaluate(store)


def test_a_table_that_the_snapshot_lacks_is_an_error(store):
    write(task("pays", expect={"state": {"payment": {"rows": 0}}}))
    with pytest.raises(SpangateError, match="has no table 'payment'; did you mean 'payments'"):
        evaluate(store)


def test_the_command_through_a_server(shared_server):
    server, store = shared_server
    # Redaction must leave the runner's own ids alone.
    write(task("pays", id="4111111111111111"), "pays raises")
    arguments = ("eval", "run", SET, "--agent", AGENT, "--release", "v1", "--server", server.http, "-j", 1)
    done = pipeline.cli(*arguments, "-o", "report.xml", "-o", "report.json", expect=1)
    assert "FAIL release v1 · 2 runs" in done.stdout
    assert "2 of 2 runs" in done.stderr
    assert "no [bold]luck\\x1b[2J" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    report = json.loads(Path("report.json").read_text())
    assert [run["ending"] for run in report["evaluation"]["runs"]] == ["finished", "crashed"]
    assert gates(report)["outcome"]["value"] == 0.5
    assert ElementTree.parse("report.xml").find(".//failure") is not None
    assert pipeline.query(store, "SELECT decision FROM decisions") == [("fail",)]


def test_a_callers_reasons_never_make_a_verdict_better(store):
    order, rules = ["fail", "inconclusive", "pass"], pipeline.contract(**CONTRACT)
    pipeline.ingest(store, *(Trace(name, name).finished() for name in order))
    pipeline.report(store, {"run_id": "fail", "passed": False}, {"run_id": "pass", "passed": True})
    for own in order:
        for added in order:
            also = [Reason("outcome", added, "verified_completion", "The caller says so.")]
            assert pipeline.gate(store, rules, own, also=also)["decision"] == min(own, added, key=order.index)
    with pytest.raises(ValidationError, match="should be pass, fail or inconclusive"):
        pipeline.gate(store, rules, "pass", also=[Reason("x", "FAIL", "x", "A verdict that would be ignored.")])
