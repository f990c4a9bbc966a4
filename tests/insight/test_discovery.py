import json
import random
import re

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter

from spangate.app.discovering import DiscoverRequest, discover
from spangate.authoring import checking
from spangate.contract.load import load
from spangate.contract.rule import Rule
from spangate.errors import NotFoundError
from spangate.insight.discovery import conditions, reading, trends
from spangate.insight.discovery.patterns import Patterns
from spangate.reports.discovery import Discovery
from spangate.scoring import batch
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.stats import separation
from spangate.store.store import Store
from tests.support import pages, stepped
from tests.support.pipeline import cli, cli_json, ingest, report
from tests.support.spans import SECOND, START, Trace, merged

RUNS = 240
ODD_TOOL = f"*[x]\x1b[31m {pages.MARKUP[:30]}"


def failing(trace, tool, message, arguments=None):
    trace.tool(tool, arguments or {}, error="ToolError", status={"code": 2, "message": message})


def shop_run(number, chance):
    """Each symptom has its own runs. A run fails if it is acme's and refunds with no lookup."""
    tenant, looks = chance.choice(["acme", "bolt"]), chance.random() < 0.6
    attributes = {"eval.task.id": f"task-{number}", "eval.label.tenant": tenant}
    trace = Trace(f"run-{number}", attributes=attributes, start=START + 60 * number * SECOND)
    if looks:
        trace.tool("lookup", {"order": number}, "found")
    if number >= 200:
        failing(trace, "get_stock", f"Item {number} (SKU 'x{number}') not found")
    if number % 40 == 1:
        for _ in range(2):
            failing(trace, ODD_TOOL, f"Traceback (most recent call last):\n  line {number}\nKeyError:  {number}")
    if number % 40 == 2:
        for tool in ["get_a", "get_b"] * 5:
            trace.tool(tool, {"page": 1}, "more")
    if number % 40 == 3:
        for page in range(6):
            trace.tool("get_a", {"page": page}, "more")
    for _ in range(2 if number % 40 == 4 else 1):
        trace.tool("issue_refund", {"order": number}, "done")
    if number % 40 == 5:
        trace.tool("notify", {}, error="Timeout")
    trace.model("It is done", tokens=(9000 if number % 40 == 6 else chance.randrange(90, 110), 10))
    # Without their root, the second run of each symptom is partial.
    if 40 <= number < 47:
        trace.spans[0].attributes.add(key="eval.run.id", value={"string_value": trace.run_id})
        return trace.request(), None
    return trace.finished(), {"run_id": trace.run_id, "passed": looks or tenant != "acme"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store, chance = Store(tmp_path_factory.mktemp("discovery") / "store"), random.Random(1)
    requests, outcomes = zip(*(shop_run(number, chance) for number in range(RUNS)), strict=True)
    others = [Trace(f"other-{n}", resource={"service.name": "small"}, start=START + n * SECOND) for n in range(10)]
    for number, trace in enumerate(others):
        failing(trace, "get_stock", f"Item {number} (SKU 'y') not found")
    ingest(store, merged([*requests, *(trace.finished() for trace in others)]))
    report(store, *filter(None, outcomes))
    return store


@pytest.fixture(scope="module")
def found(store):
    return Patterns(reading.examine(store, EVERYTHING), 20)


def ids(found, figure):
    return set(found.listed(figure)["run_id"])


def every_40th(first):
    return {f"run-{number}" for number in range(first, RUNS, 40)}


def test_each_planted_symptom_is_one_pattern_with_its_own_runs(found):
    TypeAdapter(Discovery).validate_python(found.report, strict=True, extra="forbid")
    symptoms = [each for each in found.report["patterns"] if each["kind"] != "failure_condition"]
    assert (symptoms[0]["agent"], symptoms[0]["runs"], symptoms[0]["of"]) == ("small", 10, 10)
    assert {(each["kind"], each["subject"]): ids(found, f"{each['id']}.runs") for each in symptoms[1:]} == {
        ("error", "get_stock: Item <*> (SKU <*>) not found"): {f"run-{number}" for number in range(200, RUNS)},
        ("error", f"{ODD_TOOL}: KeyError: <*>"): every_40th(1),
        ("blind_retry", f"{ODD_TOOL} is retried unchanged after it failed"): every_40th(1),
        ("loop", "get_a and get_b loop with the same arguments"): every_40th(2),
        ("duplicate_effect", "issue_refund succeeds twice with the same arguments"): every_40th(4),
        ("error", "notify: Timeout"): every_40th(5),
        ("answer_after_failure", "notify fails as the last call, and the agent answers"): every_40th(5),
        ("cost_outlier", "a run takes over 330 tokens, and the median run 110"): every_40th(6),
    }
    late = symptoms[1]
    assert (late["trend"], late["first_seen"][:19]) == ("new", "2025-06-15T18:26:40")
    assert [sum(period[name] for period in late["timeline"]) for name in ("runs", "of")] == [40, RUNS]
    assert {each["trend"] for each in symptoms[2:]} == {"unclear"}


def test_the_planted_cause_of_failures_is_found_and_holds_on_unseen_tasks(found):
    (condition,) = (each for each in found.report["patterns"] if each["kind"] == "failure_condition")
    assert condition["subject"] == "has no successful lookup and has tenant = acme"
    unseen = condition["unseen"]
    assert unseen["failed"] == unseen["runs"] > 10
    assert unseen["other_failed"] == 0
    assert 0.35 * RUNS < unseen["runs"] + unseen["other_runs"] < 0.65 * RUNS


def assert_flags(store, path, expected):
    checking.check(path)
    findings = batch.assess(store, load(path)).scored.findings.to_pylist()
    flagged = [(each["rule_id"], each["run_id"]) for each in findings if each["verdict"] == "violated"]
    assert {rule: {run for own, run in flagged if own == rule} for rule in expected} == expected


def test_rules_pasted_from_the_terminal_pass_the_check_and_flag_the_runs_that_it_says(store, found, tmp_path):
    printed = cli("discover", "--store", store.path).stdout
    assert "\x1b" not in printed
    path = tmp_path / "pasted.yaml"
    path.write_text(
        "\n".join(["contract: pasted", "rules:", *(x for x in printed.split("\n") if x.startswith("  - "))])
    )
    expected = {each["rule"]["id"]: ids(found, f"{each['id']}.rule_runs") for each in found.report["patterns"]}
    assert [len(runs) for runs in expected.values()] == [each["rule_runs"] for each in found.report["patterns"]]
    assert all(expected.values())
    assert_flags(store, path, expected)


def random_run(number, chance):
    trace = Trace(f"run-{number}", attributes={"eval.label.it's": chance.choice("ab")})
    trace.model(hears="Go", more={"eval.run.id": trace.run_id})
    for turn in range(chance.choice([0, 2, 5, 12])):
        tool, style = chance.choice(["delete", "delete", "get*"]), chance.random()
        arguments = chance.choice(['{"a": 1, "b": 2}', '{"b":2,"a":1.0}', '{"a":1,"b":2}', '{"a":3}', None])
        if style < 0.2:
            failing(trace, tool, f"No row {turn}", arguments)
        elif style < 0.3:
            trace.model(asks=[(f"call-{turn}", tool, arguments)])
            trace.model(reads=[(f"call-{turn}", "done")])
        else:
            trace.tool(tool, arguments, "done", at=(trace.clock - chance.choice([0, 0.5]), trace.clock + 1))
    trace.model(chance.choice(["Done", None]))
    return trace.finished() if number % 4 else trace.request()


def test_on_random_runs_the_evaluator_agrees_with_every_pattern_and_every_test_of_a_condition(tmp_path):
    store, chance, path = Store(tmp_path / "store"), random.Random(2), tmp_path / "rules.yaml"
    ingest(store, merged(random_run(number, chance) for number in range(120)))
    seen = reading.examine(store, EVERYTHING)
    found = Patterns(seen, 50)
    rules = [each["rule"] for each in found.report["patterns"]]
    assert len({each["kind"] for each in found.report["patterns"]}) == 5
    expected = {each["rule"]["id"]: ids(found, f"{each['id']}.rule_runs") for each in found.report["patterns"]}
    runs = seen.runs.with_row_index("place").with_columns(learning=True, failed=True)
    tests = {re.sub(r"\d+", "", test.text): (test, marks) for test, marks in conditions.possible_tests(seen, runs)}
    for name, (test, marks) in tests.items():
        rule = test.as_rule if isinstance(test.as_rule, dict) else {"when": test.as_rule, "budget": {"steps": 0}}
        rules.append({"id": name, **rule})
        needs_all = Rule.model_validate(rules[-1]).kind.rests_on_absence
        expected[name] = set(runs.filter(pl.Series(marks), pl.col("complete") | (not needs_all))["run_id"])
    path.write_text(json.dumps({"contract": "all", "rules": rules}))
    assert_flags(store, path, expected)


def test_filters_and_one_pattern_with_all_its_runs(store, found):
    late = found.report["patterns"][2]
    options = ["--store", store.path, "--agent", "support-agent", "--since", "2025-06-15T18:46:40Z"]
    listed = cli_json("discover", *options, "--pattern", late["id"])
    assert listed["runs"] == 20
    assert listed["patterns"][0]["example_runs"] == [f"run-{number}" for number in range(239, 219, -1)]
    few = reading.examine(store, Selection(since="2025-06-15T18:46:40Z")).runs
    assert set(few["run_id"].filter(few["failed"])) == ids(found, "searches.0.failed") & set(few["run_id"]) != set()
    with pytest.raises(NotFoundError, match="did you mean 'small'"):
        discover(store, DiscoverRequest(selection={"agent": "smal"}))
    latest = discover(store, DiscoverRequest(latest=30, top=2))
    assert (latest["runs"], latest["selected_runs"]) == (30, RUNS + 10)
    assert [(each["agent"], each["runs"]) for each in latest["patterns"]] == [("support-agent", 20), ("small", 10)]


def test_an_empty_store_has_no_pattern(tmp_path):
    assert discover(Store(tmp_path / "store"), DiscoverRequest())["patterns"] == []


@pytest.mark.parametrize(("repeats", "rate"), [(1, 0.3), (1, 0.95), (1, 0.03), (8, 0.4)])
def test_features_that_have_nothing_to_do_with_failing_are_seldom_confirmed(repeats, rate):
    chance, tasks, false = np.random.default_rng(repeats), np.arange(400) // repeats, 0
    hidden = tasks % 2 == 0
    for _ in range(60):
        failed = (chance.random(400) < rate)[tasks]
        marks = (chance.random((30, 400)) < chance.random((30, 1)))[:, tasks]
        features = np.array([separation.packed(each) for each in marks])
        proposed = zip(separation.propose(features, failed, tasks, ~hidden), separation.ALPHAS, strict=False)
        false += any(
            separation.is_confirmed(marks[each].all(axis=0)[hidden], failed[hidden], tasks[hidden], alpha)
            for each, alpha in proposed
        )
    assert false <= 6


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(0, 0.3, "new"), (0.05, 0.3, "rising"), (0.1, 0.1, "steady"), (0.3, 0.05, "falling"), (0.3, 0, "gone")],
)
def test_trends(before, after, expected):
    marks = np.random.default_rng(0).random(1000) < np.where(np.arange(1000) < 750, before, after)
    assert trends.trend(marks, np.arange(1000)) == expected


def test_a_server_gives_the_same_report_and_every_number_on_its_page_leads_to_that_many_runs(store, found):
    with stepped.running(store.path) as server:
        assert cli_json("discover", "--server", server.http) == found.report
        page = pages.page(server, "/patterns")
        assert len(page.all(".pattern")) == len(found.report["patterns"])
        assert not page.one("main").all("img")
        figures = {each.attributes["href"]: each.text for each in page.all(".figure") if each.tag == "a"}
        figures |= {href: text for text, href in page.all(".spark")[2].links()}
        assert len(figures) > 40
        for address, text in figures.items():
            assert f'id="total">{text.split()[0]} run' in server.client.get(address).text
        narrowed = pages.page(server, "/patterns?agent=small&since=&all=true")
        assert pages.page(server, narrowed.all(".figure")[1].attributes["href"]).one("#total").text == "10 runs"
        for query, status in (("?since=soon", 400), ("?agent=nobody", 404), ("/runs?figure=gone.runs", 404)):
            pages.page(server, f"/patterns{query}", status)
