"""The release page and its file say what `spangate gate` says, and no old pass looks current."""

import json
import time

import pytest

from spangate.app import operations
from spangate.contract.rule import KINDS
from spangate.evidence.reason import Reason
from spangate.scoring.selection import Selection
from spangate.server import child
from spangate.server.web import rule_words
from spangate.store.store import Store
from tests.support import judges, pages
from tests.support.pages import MARKUP, page, parsed, refund, verdict
from tests.support.pipeline import cli, contract, gate, ingest, report, score
from tests.support.spans import SECOND, merged

REFUNDS = contract(**pages.CONTRACT | {"applies_to": "release LIKE 'r%'"})
JUDGED = judges.with_judge(applies_to="release LIKE 'j%'")
LABELS = {f"known-{n}": n < 20 for n in range(40)}


def shown(found):
    reasons = [(each.one(".badge").text[2:], each.all("p")[0].text) for each in found.one(".reasons").all("li")]
    return verdict(found), reasons


def listed(server, address):
    return sorted(row.all("td")[0].text for row in page(server, address).all("tr")[1:])


def said(decided):
    return decided["decision"], [(each["decision"], " ".join(each["reason"].split())) for each in decided["gates"]]


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    """A server with two contracts, to whose store tests add releases of their own."""
    folder = tmp_path_factory.mktemp("changing")
    store, rules = Store(folder / "store"), folder / "rules"
    rules.mkdir()
    for each in (REFUNDS, JUDGED):
        (rules / f"{each.name}.yaml").write_text(json.dumps(each.to_json()))
    with child.running(store.path, "--rules", rules, own_settings=True) as server:
        yield server, store


def passing(store, release, **options):
    ingest(store, merged(refund(f"{release}-{n}", release).finished() for n in range(10)))
    report(store, *({"run_id": f"{release}-{n}", "passed": True} for n in range(10)))
    return gate(store, REFUNDS, release, **options)


@pytest.mark.parametrize(
    ("release", "baseline", "decision"),
    [("v1", None, "pass"), ("v2", "v1", "fail"), ("v1", "absent", "inconclusive"), ("v4", None, "inconclusive")],
)
def test_the_preview_is_the_gates_decision(site, release, baseline, decision):
    request = operations.GateRequest(contract=contract(**pages.CONTRACT), release=release, baseline=baseline)
    decided = operations.gate(site.store, request, keep=False)
    assert decided["decision"] == decision
    assert shown(page(site.server, f"/releases/{release}?baseline={baseline or ''}")) == said(decided)


def test_the_file_is_whole_and_says_what_the_gate_says(tmp_path):
    pages.fill(store := Store(tmp_path / "store"))
    (rules := tmp_path / "described.yaml").write_text(json.dumps(pages.CONTRACT | {"description": "Pays back"}))
    options = ("--rules", rules, "--store", store.path, "--release", "v2", "--baseline", MARKUP)
    found = parsed(cli("gate", *options, "--format", "html", "-o", "gate.json", expect=1).stdout)
    assert shown(found) == said(json.loads((tmp_path / "gate.json").read_text()))
    headings = [each.text.split()[0] for each in found.all("h2")]
    assert headings[:9] == ["Gates", "What", "What", "Against", "Claimed", "Rules", "Slices", "Tasks", "Budgets"]
    assert headings[9:] == ["Examples", "Each", "Terms"]
    assert (
        "Agent support-agent, checked against the contract refund. The terms are explained at the end. Pays back"
        in found.text
    )
    example = found.one(".claims").all("section")[0].text
    assert example.endswith(
        "v2-0 task task-0 Its final answer · claims success It is issued The state checks ✕ failed goal_state"
    )
    stated = found.one(".stated").all("li")[0].text
    assert stated == "known-tools blocker The agent uses only these tools. allow_tools: [lookup, refund]"
    assert set(rule_words.MEANINGS) == set(KINDS)
    assert (found.all("script"), found.all("img"), found.links()) == ([], [], [("Skip to the content", "#main")])
    assert found.one("link").attributes["href"].startswith("data:")


def test_a_gate_on_a_judge_is_previewed_and_leads_to_the_judges_reason(changing):
    server, store = changing
    known = [judges.chat(run_id, "Thank you" if good else "Go away", "j0") for run_id, good in LABELS.items()]
    ingest(
        store, merged(each.finished() for each in [*known, *(judges.chat(f"j-{n}", release="j1") for n in range(25))])
    )
    with judges.scripted() as endpoint:
        endpoint.judge(store, JUDGED)
    assert verdict(page(server, "/releases/j1?view=now&contract=test")) == "inconclusive"
    judges.calibrate(store, JUDGED, LABELS)
    for release, decision in (("j1", "pass"), ("j0", "fail")):
        found = page(server, f"/releases/{release}?view=now&contract=test")
        assert (verdict(found), shown(found)) == (decision, said(gate(store, JUDGED, release)))
    cited = page(server, found.one(".reasons").links()[0][1]).one(".judged")
    assert cited.text.startswith("✕ fail Judge tone It said: Go away step 1")
    assert verdict(page(server, "/releases/j1")) == "pass"
    judges.calibrate(store, JUDGED, dict.fromkeys(LABELS, False))
    assert verdict(page(server, "/releases/j1")) == "pass at the time"


def test_a_recorded_pass_is_doubted_only_once_its_own_runs_change(changing):
    server, store = changing
    decided = passing(store, "r1")
    passing(store, "r2")
    assert shown(page(server, "/releases/r1")) == said(decided) == ("pass", said(decided)[1])
    report(store, *({"run_id": f"r1-{n}", "passed": False, "effect": "reversed"} for n in range(9)))
    assert [verdict(page(server, f"/releases/r1?view={view}")) for view in ("recorded", "now")] == [
        "pass at the time",
        "fail",
    ]
    rows = {row.one("th").links()[0][0]: row.text for row in page(server, "/").one("tbody").all("tr")}
    assert ["may be outdated" in rows[release] for release in ("r1", "r2")] == [True, False]


def test_a_decision_on_some_runs_says_so_and_keeps_the_callers_reasons(changing):
    server, store = changing
    crashed = Reason("trials", "inconclusive", "crashed_trials", "A trial crashed.", value=1, limit=0)
    decided = passing(store, "r3", selection=Selection(where="run_id <> 'r3-0'"), also=[crashed])
    found = page(server, "/releases/r3")
    assert shown(found) == said(decided)
    assert ("on 9 runs, where run_id <> 'r3-0'" in found.text, found.one(".verdict").links()) == (True, [])
    assert "on some runs" in page(server, "/").text


def test_a_run_that_is_lost_later_puts_a_pass_in_doubt(changing):
    server, store = changing
    passing(store, "r4")
    assert verdict(page(server, "/releases/r4")) == "pass"
    report(store, {"run_id": "never-sent", "passed": False, "release": "r4"})
    assert verdict(page(server, "/releases/r4")) == "pass at the time"
    assert verdict(page(server, "/releases/r4?view=now")) == "inconclusive"


def test_a_gate_leads_to_the_runs_that_it_counted_or_to_no_list(changing):
    server, store = changing
    gates = [
        {"id": "unsure", "metric": "verified_completion", "min": 0.7, "basis": "point"},
        {"id": "scoped", "metric": "verified_completion", "min": 0.9, "where": "task_id = 'task-0'"},
        {"id": "boastful", "metric": "claimed_completion", "max": 0.5},
        {"id": "shared", "metric": "pass_rate", "worse_than_baseline": {"margin": 0}, "basis": "point"},
    ]
    ahead = time.time_ns() + 3600 * SECOND
    traces = [refund(f"s2-{n}", "s2", f"task-{n}", start=ahead) for n in range(10)]
    ingest(store, merged(each.finished() for each in [*traces, refund("s1-0", "s1", "task-0")]))
    report(store, *({"run_id": f"s2-{n}", "passed": n > 1} for n in range(8)), {"run_id": "s1-0", "passed": True})
    gate(store, rules := contract(**pages.CONTRACT | {"contract": "scoped", "gates": gates}), "s2", baseline="s1")
    ingest(store, refund("s2-backfilled", "s2", "task-0").finished())
    score(store, rules)

    found = page(server, "/releases/s2")
    lists = {each.one("h3").text: dict(each.links()).get("All such runs") for each in found.one(".reasons").all("li")}
    assert {name: address and listed(server, address) for name, address in lists.items()} == {
        "? inconclusive unsure": ["s2-0", "s2-1", "s2-8", "s2-9"],
        "✕ fail scoped": None,
        "✕ fail boastful": None,
        "✕ fail shared": ["s2-0"],
        "✓ pass known-tools": None,
    }
    ((text, address),) = found.one(".verdict").links()
    assert (text, listed(server, address)) == ("10 runs", [f"s2-{n}" for n in range(10)])


def test_a_later_score_that_is_unknown_replaces_a_pass(changing):
    server, store = changing
    ingest(store, refund("t-0", "t1", tools=["refund"]).finished())
    report(store, {"run_id": "t-0", "passed": True})
    found = []
    for changes in ({}, {"rules": []}, {"rules": [], "outcome": {"require": "never_reported"}}):
        score(store, contract(**pages.CONTRACT | {"contract": "rescored"} | changes))
        state, broken = page(server, "/runs?release=t1").one("tbody").all("td")[1:3]
        found.append([state.one(".badge").text, broken.text])
    assert found == [["✕ broke a rule", "looked-up"], ["✓ passed", ""], ["? unknown", ""]]
