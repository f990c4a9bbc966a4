import re
from pathlib import Path

import pytest

from spangate.app import drafting
from spangate.authoring import checking
from spangate.contract.claim import Claim
from spangate.contract.load import load, parse
from spangate.errors import NotFoundError
from spangate.insight.drafting import draft
from spangate.scoring.selection import EVERYTHING, Selection
from tests.support.pipeline import cli, findings, ingest, ingest_file, report, score
from tests.support.spans import Trace


def drafted(store, selection=EVERYTHING):
    path = Path("draft.yaml")
    path.write_text(drafting.write(store, drafting.DraftRequest(selection=selection))["yaml"])
    assert checking.check(path)["warnings"] == []
    return load(path)


def refund(run_id, *, careful=True, release="v1"):
    trace = Trace(run_id, release)
    if careful:
        trace.tool("get_order", {"order_id": run_id}, {"order_id": run_id})
    trace.tool("issue_refund", {"order_id": run_id, "request_id": "made-up"}, {})
    if not careful:
        trace.tool("delete_order", {}, {})
    return trace.finished()


def test_it_learns_from_the_verified_runs_alone(store):
    ingest(store, *map(refund, "abc"), refund("d", careful=False))
    report(store, *({"run_id": run_id, "passed": run_id != "d"} for run_id in "abcd"))
    contract = drafted(store)
    rules = {rule.id: rule for rule in contract.rules}
    assert rules["known-tools"].allow_tools.root == ["get_order", "issue_refund"]
    assert rules["get-order-before-issue-refund"].require_before.same == ["order_id"]
    assert [rule.grounded.args for rule in contract.rules if rule.grounded] == [["order_id"]]
    assert rules["no-duplicate-effects"].at_most_once.tool == ["delete_order", "issue_refund"]
    assert rules["budget"].budget.tool_calls == 3
    assert contract.applies_to == "agent = 'support-agent'"
    assert [signal.metric for signal in contract.canary.abort_on] == ["pass_rate"]
    uncommented = re.sub(r"(?m)^  # (?=claim:|  )", "  ", Path("draft.yaml").read_text())
    assert parse(uncommented).outcome.claim == Claim(**draft.SUGGESTED_CLAIM)
    assert score(store, contract)["releases"]["v1"]["pass_rate"]["count"] == 3


def test_without_outcomes_it_gates_each_rule_and_keeps_to_the_release(store):
    ingest(store, *map(refund, "abc"), refund("d", careful=False, release="v2"))
    assert not any(rule.require_before for rule in drafted(store).rules)
    assert "rules.get-order-before-issue-refund" in [g.metric for g in drafted(store, Selection(releases=["v1"])).gates]
    with pytest.raises(NotFoundError, match="no release 'v11'; did you mean 'v1'"):
        drafted(store, Selection(releases=["v11"]))


def test_text_from_traces_stays_text(store):
    names = ["*", "get_[a-z]?", "a\\*", "a\\b", "null", "set_x\nrules: []\x1b[2J\u2028#", "send'\"]}: &a", "取消"]
    traces = [Trace(run_id, resource={"service.name": "\n: {"}) for run_id in "abc"]
    for trace in traces:
        for name in names:
            trace.tool(name, {"a.*'_id": 1}, {})
    requests = [trace.finished() for trace in traces]
    ingest(store, *requests)
    report(store, *({"run_id": run_id, "passed": True, "check": "a\n- b"} for run_id in "abc"))
    contract = drafted(store)
    assert contract.outcome.require == ["a\n- b"]
    assert score(store, contract, brief=True)["releases"]["v1"]["runs"] == 3
    assert Path("draft.yaml").read_text().replace("\n", "").isprintable()
    strangers = [Trace(name) for name in ("other", "get_ab", "a\\x", "a*")]
    for trace in strangers:
        trace.tool(trace.run_id)
    allowed = {"allow_tools": contract.rules[0].allow_tools.root}
    found = findings(allowed, *requests, *(trace.finished() for trace in strangers))
    assert found.keys() == {trace.run_id for trace in strangers}


def test_a_run_without_tools_still_gives_a_contract(store):
    trace = Trace("a")
    trace.model("Hello.")
    ingest(store, trace.finished())
    assert drafted(store).rules[0].allow_tools.root == []


def test_the_command_needs_runs_and_overwrites_nothing(store):
    assert "no complete run" in cli("rules", "init", "--store", store.path, expect=2).stderr
    ingest(store, refund("a"))
    cli("rules", "init", "--store", store.path, "--name", "mine", "-o", "c.yaml")
    assert "already exists" in cli("rules", "init", "--store", store.path, "-o", "c.yaml", expect=2).stderr
    assert load(Path("c.yaml")).name == "mine"


def test_the_airline_draft_passes_every_verified_run(store, recorded):
    ingest_file(store, recorded / "tau-airline" / "gpt-4o.otlp.jsonl.gz")
    cli("outcomes", recorded / "tau-airline" / "outcomes.jsonl", "--store", store.path)
    contract = drafted(store)
    (card,) = score(store, contract, brief=True)["releases"].values()
    assert card["pass_rate"]["count"] == card["verified_completion"]["count"] == 84
    assert card["rules"]["get-reservation-details-before-cancel-reservation"]["count"] == 2
