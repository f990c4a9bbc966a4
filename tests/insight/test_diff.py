import json
import random
from itertools import product

import numpy as np
import polars as pl
import pytest

from spangate.app import diffing, endpoints, operations
from spangate.app.backend import Local
from spangate.errors import MalformedError, NotFoundError
from spangate.insight.changes.features import Among, Feature
from spangate.insight.changes.shifts import Design
from spangate.scoring.selection import Selection
from spangate.store.store import Store
from tests.support import stepped
from tests.support.pages import MARKUP, page
from tests.support.pipeline import cli, cli_json, contract, ingest
from tests.support.spans import SECOND, START, Trace, merged

TASKS = 30
RULES = {"rules": [{"id": "known", "severity": "blocker", "allow_tools": ["lookup", "refund", "notify"]}]}


def run(release, task, agent="shop"):
    """Each release but v1 and `same` has one thing wrong with it."""
    chance, odd = random.Random(f"{release}{task}"), task % 2
    start = START + (task + (0 if release == "v1" else 1000)) * 100 * SECOND
    attributes = {"eval.task.id": f"task-{task}", "gen_ai.agent.name": agent}
    trace = Trace(f"{agent}-{release}-{task}", release, attributes, start=start)
    limit, described = (500, "Avoid it.") if release == "setup" else (100, "Pays back.")
    setup = {
        "gen_ai.system_instructions": f"You help {chance.random()}. Refund up to ${limit}. Be kind.",
        "gen_ai.tool.definitions": json.dumps([{"name": "lookup"}, {"name": "refund", "description": described}]),
    }
    tokens = chance.randrange(100, 150) * (3 if release == "wordy" else 1)
    trace.model("One moment", tokens=(100, tokens), more=setup)
    order = {"order": task if release == "retyped" else f"A-{task}"}
    if release == "flaky" and odd:
        for _ in range(3):
            trace.tool("lookup", order, error="down", status={"code": 2, "message": f"Shard {task} is down: <b>"})
    calls = [("find" if release == "renamed" else "lookup", order), ("refund", {"amount": task})]
    for name, arguments in calls[:: -1 if release == "reordered" else 1]:
        trace.tool(name, arguments, "done")
    if release == "eager" or task < 10:
        trace.tool("notify", {} if release == "eager" else {"to": "ann"}, "done")
    if release == "wild" and odd:
        trace.tool(MARKUP, {}, "done")
    trace.model("Done", tokens=(100, 10))
    if release == "torn" and task < 3:
        trace.tool("lost", parent=b"missing!")
    return trace.finished()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("diff") / "store")
    releases = ("v1", "same", "flaky", "retyped", "renamed", "reordered", "wild", "wordy", "setup", "torn", "eager")
    runs = [run(release, task) for release in releases for task in range(TASKS)]
    others = [run(release, task, "other") for release in ("v1", "same") for task in range(3)]
    ingest(store, merged([*runs, *others, run("same", 99)]))
    operations.refresh(store)
    return store


def diff(store, release, agent="shop", **options):
    options = {"baseline": "v1", "selection": Selection(agent=agent)} | options
    return diffing.report(store, diffing.DiffRequest(release=release, **options))


@pytest.mark.parametrize(
    ("release", "kind", "subject", "before", "after"),
    [
        ("flaky", "error", "lookup: Shard <*> is down: <b>", 0, 0.5),
        ("retyped", "argument_retyped", "lookup(order) as a number", 0, 1),
        ("renamed", "tool_replaced", "lookup replaced by find", 0, 1),
        ("reordered", "order", "lookup before refund", 1, 0),
        ("wild", "tool_gained", MARKUP, 0, 0.5),
        ("wordy", "output_tokens", "output tokens", pytest.approx(135, rel=0.1), pytest.approx(385, rel=0.1)),
    ],
)
def test_one_regression_is_one_change(shared, release, kind, subject, before, after):
    (change,) = diff(shared, release)["changes"]
    assert [change[key] for key in ("kind", "subject", "baseline", "release")] == [kind, subject, before, after]
    assert len(change["example_runs"]) == 3
    assert all(each.startswith(f"shop-{release}-") for each in change["example_runs"])


def test_an_error_takes_its_consequences_with_it_and_lists_its_runs(shared):
    (change,) = diff(shared, "flaky")["changes"]
    assert {"retry", "loop", "tool_calls", "duration"} <= {each["kind"] for each in change["folded"]}
    listed = diff(shared, "flaky", list_runs=change["id"])["listed"]
    assert listed == {"baseline": [], "release": [f"shop-flaky-{task}" for task in range(TASKS - 1, 0, -2)]}


def test_diff_and_discover_mean_the_same_by_a_loop_and_say_whose_it_is(store):
    habits = {"v1": "ab", "apart": "abacadae", "cycle": "abababab"}
    traces = []
    for agent, release, number in product("xy", habits, range(12)):
        trace = Trace(f"{agent}-{release}-{number}", release, {"gen_ai.agent.name": agent})
        for place, tool in enumerate(habits[release if agent == "y" else "v1"]):
            trace.tool(tool, {"id": 1, "idempotency_key": f"k{place}"}, "done")
        traces.append(trace.finished())
    ingest(store, merged(traces))

    def loops(release):
        changes = diff(store, release, None)["changes"]
        return [
            each["counts"]["release"]["runs"] for c in changes for each in (c, *c["folded"]) if each["kind"] == "loop"
        ]

    found = cli_json("discover", "--store", store.location)["patterns"]
    assert (
        (loops("apart"), loops("cycle"))
        == ([], [each["runs"] for each in found if each["kind"] == "loop"])
        == ([], [12])
    )
    assert "y · " in cli("diff", "--release", "cycle", "--baseline", "v1", "--store", store.location).stdout


def test_a_tools_use_and_its_arguments_are_two_changes(shared):
    assert {each["kind"] for each in diff(shared, "eager")["changes"]} == {"tool_rate", "argument_lost"}


def test_text_is_compared_without_what_varies_from_run_to_run(shared):
    assert {each["kind"]: each["difference"] for each in diff(shared, "setup")["changes"]} == {
        "prompt": ["- Refund up to $100.", "+ Refund up to $500."],
        "tool_definitions": ["- refund: Pays back.", "+ refund: Avoid it."],
    }


def test_what_is_left_out_is_said(shared):
    same = diff(shared, "same", agent=None, baseline=None)
    assert (same["baseline"], same["changes"], same["paired_tasks"]) == ("v1", [], TASKS + 3)
    assert same["runs"]["release"] == {"selected": TASKS + 4, "compared": TASKS + 3}
    assert same["notes"][0] == "shop: Left out 1 run without a task that both releases ran."
    assert same["notes"][1].startswith("other: v1 has too few independent runs, 3")
    torn = diff(shared, "torn", most_runs=20)
    assert torn["notes"] == [
        "Left out 3 partial runs.",
        "This is a sample: the latest 20 runs of each release at most.",
    ]
    assert (torn["changes"], torn["paired_tasks"]) == ([], 20)


def test_a_comparison_that_cannot_be_made_says_why(shared):
    with pytest.raises(NotFoundError, match="did you mean 'flaky'"):
        diff(shared, "flakey")
    with pytest.raises(NotFoundError, match="no run of the release 'flaky' passes --agent"):
        diff(shared, "flaky", agent="other")
    with pytest.raises(NotFoundError, match="came before 'v1'"):
        diff(shared, "v1", baseline=None)
    with pytest.raises(MalformedError, match="its own baseline"):
        diff(shared, "v1")


@pytest.mark.parametrize("group", ["task_id", "user_id", "conversation_id"])
def test_alike_runs_and_a_small_canary_give_few_false_changes(group):
    chance, groups, wrong = np.random.default_rng(3), np.repeat(np.arange(100), 4), 0
    columns = dict.fromkeys(("task_id", "user_id", "conversation_id"), pl.Series([None] * 400, dtype=pl.String))
    runs = pl.DataFrame(columns | {group: groups.astype(str), "run_id": np.arange(400).astype(str)})
    design, among = Design(runs.with_columns(is_release=groups < 10)), Among(np.arange(400), "")
    for _ in range(60):
        shares = [Feature("loop", "", among, (chance.random(100) < rate)[groups]) for rate in (0.02, 0.1, 0.5) * 3]
        numbers = [Feature("cost", "", among, chance.lognormal(size=100)[groups], "number") for _ in range(2)]
        wrong += bool(design.shifts([*shares, *numbers], 0.05))
    assert wrong <= 3


def test_the_command_shows_text_as_text(shared):
    options = ("diff", "--store", shared.path, "--release", "wild")
    assert "new tool '\"></pre>" in cli(*options, "--baseline", "v1", "--agent", "shop").stdout
    assert cli_json(*options, "--baseline", "same")["changes"][0]["counts"]["release"] == {"runs": 15, "of": TASKS}


def test_only_a_failed_gate_shows_changes_and_a_fault_in_them_leaves_its_decision(shared, monkeypatch):
    def gate(release):
        request = operations.GateRequest(contract=contract(**RULES), release=release, baseline="v1")
        return Local(shared).call(endpoints.GATE, request)

    failed = gate("wild")
    assert (failed["decision"], failed["changes_against"], failed["changes"][0]["subject"]) == ("fail", "v1", MARKUP)
    assert "changes" not in gate("wordy")
    with stepped.running(shared.path) as server:
        assert page(server, "/releases/wild").one(".changes").one("h3").text == f"new tool {MARKUP}"
    monkeypatch.setattr(diffing, "compared", lambda *_: 1 / 0)
    assert gate("wild")["decision"] == "fail"


def test_an_aborted_canary_shows_changes_apart_from_its_decision(shared, tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps({"contract": "shop", **RULES}))
    store = ("--store", shared.path)
    cli("canary", "start", "c", "--rules", "rules.yaml", "--release", "flaky", "--baseline", "v1", *store)
    assert "changes" not in cli_json("canary", "abort", "c", *store)
    assert "changes" not in cli_json("canary", "wait", "c", *store, expect=1)
    assert cli_json("canary", "status", "c", *store)["changes"][0]["kind"] == "error"
    with stepped.running(shared.path) as server:
        assert page(server, "/canaries/c").one(".changes").one("h3").text.startswith("error in lookup: Shard <*>")


def test_every_number_on_the_page_leads_to_that_many_runs(shared):
    with stepped.running(shared.path) as server:
        found = page(server, "/changes?release=wild&baseline=v1&agent=shop&since=")
        assert found.one(".changes").one("h3").text == f"new tool {MARKUP}"
        assert not found.all("img")
        counts = {to: text.split()[0] for text, to in found.links() if "/changes/runs" in to and "%" not in text}
        for address, text in counts.items():
            listed = page(server, address)
            assert listed.one("#total").text.split()[0] == (str(TASKS) if "highest" in listed.text else text)
        assert {"15", "30"} <= set(counts.values())
        assert "did you mean 'wild'" in page(server, "/changes?release=wilt").text
        page(server, "/changes/runs?release=wild&baseline=v1&agent=shop&change=gone", 404)
        assert server.client.post("/api/diff", json={"release": "wild", "baseline": "v1"}).json()["changes"]


def test_runs_with_no_steps_or_odd_arguments_are_compared(store):
    odd = [
        "[" * 3000 + "]" * 3000,
        '{"a": ' * 3000 + "1" + "}" * 3000,
        "not JSON",
        "7",
        '{"": [1, "x"], "b": []}',
        None,
    ]
    traces = [Trace(f"{release}-{n}", release) for release in ("bare", "bare too", "odd") for n in range(12)]
    for trace, arguments in zip(traces[24:], odd * 2, strict=True):
        trace.tool("{}", arguments, error="failed" if arguments is None else None)
    ingest(store, merged(trace.finished() for trace in traces[:24]))
    assert diff(store, "bare too", None, baseline="bare")["changes"] == []
    ingest(store, merged(trace.finished() for trace in traces[24:]))
    (change,) = diff(store, "odd", None, baseline="bare")["changes"]
    assert (change["kind"], change["subject"]) == ("tool_gained", "{}")
