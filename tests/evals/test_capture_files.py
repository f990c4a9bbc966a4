"""What a capture writes, and what it refuses to."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spangate.app.settings import Settings
from spangate.contract.load import load
from spangate.errors import ConflictError, SpangateError
from spangate.evals import setfile
from spangate.ingest.redact.settings import RedactionSettings
from spangate.store.store import Store
from tests.support.captures import (
    HEAD,
    LOOKED_UP,
    NO_WIPES,
    ONCE,
    SET,
    TASKS,
    TESTS,
    capture,
    new_case,
    new_task,
    project,
    send,
    trace,
)
from tests.support.pipeline import cli, report
from tests.support.upkeep import later, pruner

BLOCK = (
    "tasks:\n  # Mine.\n  - id: first  # the first\n    expect: &none {}\n    request: |\n      Hello.\n      # Hi.\n"
)


def send_a_wipe(store):
    send(store, trace("lookup A", "wipe A"))


@pytest.fixture
def wiped(prefilled):
    project(NO_WIPES, ONCE)
    return prefilled(send_a_wipe)


def faults():
    return [each.model_dump(by_alias=True, exclude_unset=True) for each in new_task().faults]


@pytest.mark.parametrize(
    "text",
    [
        f"# Ours.\n{HEAD.replace('version: 1', 'version: 1  # raise it')}\n{BLOCK}",
        f"{BLOCK}  - {{id: second, request: Bye., expect: *none}}  # last\n    # More of it.\n\n# The rest.\n{HEAD}",
        f"---\n{BLOCK}# The rest.\n{HEAD}...\n",
        f"\ufeff{HEAD}{BLOCK}".replace("\n", "\r\n"),
        f"{HEAD}tasks:\n-\n  id: first\n  request: Hello.\n  expect: {{}}",
        f"{HEAD}tasks: &all\n    -   id: first\n        request: Héllo 😀.\n        expect: {{}}\n# The end.",
        f"{HEAD}tasks: [\n  {{id: first, request: Hello., expect: {{}}}},  # one\n]\n",
    ],
)
def test_only_the_version_changes_in_what_was_written(wiped, text):
    SET.write_bytes(text.encode())
    old = setfile.load(SET).scenarios
    capture(wiped)
    new = setfile.load(SET).scenarios
    assert (new.version, new.tasks[:-1], new.tasks[-1].incident) == (2, old.tasks, "INC-1")
    before, after = text.replace("version: 1", "version: 2"), SET.read_bytes().decode()
    same = next((n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(before))
    assert after.endswith(before[same:])
    assert "\r" not in text or after.count("\n") == after.count("\r\n")


def test_a_case_joins_the_tests_that_exist_under_their_defaults(wiped):
    old = "# Ours.\ndefaults: {answer: Bye., run: {agent: other}}\ncases:\n  - name: idle  # does nothing\n"
    TESTS.write_text(old)
    capture(wiped)
    assert TESTS.read_text().startswith(f"{old}\n  # INC-1\n  # wipe is a forbidden tool.\n")


def test_capturing_twice_changes_nothing_and_a_contradiction_is_refused(wiped):
    first = capture(wiped, task_id="mine")
    written = SET.read_text(), TESTS.read_text()
    assert capture(wiped) == first | {"changed": False}
    for other in ({"task_id": "other"}, {"incident": "INC-2"}):
        with pytest.raises(ConflictError, match="already has this run as the task mine"):
            capture(wiped, **other)
    assert (SET.read_text(), TESTS.read_text()) == written


def test_a_capture_that_stopped_between_its_files_can_be_repeated(wiped):
    capture(wiped)
    written = SET.read_text(), TESTS.read_text()
    SET.write_text(HEAD + TASKS)
    capture(wiped)
    assert (SET.read_text(), TESTS.read_text()) == written


def test_two_captures_at_once_both_count(wiped):
    send(wiped, trace("wipe B", run_id="other"))
    with ThreadPoolExecutor() as pool:
        assert {each["version"] for each in pool.map(lambda run: capture(wiped, run), ["r", "other"])} == {2, 3}
    assert len(setfile.load(SET).scenarios.tasks) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"run_id": "nobody"}, "there is no run 'nobody'"),
        ({"rule": "no-wipe"}, "did you mean 'no-wipes'"),
        ({"rule": "once"}, "does not break once; it breaks no-wipes"),
        ({"task_id": "first"}, "already has a task first"),
        ({"task_id": "a b"}, "should be up to 100 letters"),
        ({"incident": ""}, "incident: should not be empty"),
        ({"expect": "{stat: {}}"}, "did you mean 'state'"),
        ({"state": "[1]"}, "--state"),
        ({"expect": "{"}, "--expect:1:2: invalid YAML"),
        ({"request": "x" * 2**20}, "larger than 1 MiB"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(wiped, options, cause):
    with pytest.raises(SpangateError, match=cause):
        capture(wiped, **options)
    assert (SET.read_text(), TESTS.exists()) == (HEAD + TASKS, False)


def test_a_run_with_nothing_wrong_is_refused_with_what_is_known(store):
    project(LOOKED_UP | {"severity": "warning"})
    send(store, trace("pay A"))
    done = cli("eval", "capture", "r", "--set", SET, "--incident", "INC-1", "--store", store.path, expect=2)
    for words in ("nothing to capture", "looked-up is only a warning", "goal_state has no outcome"):
        assert words in done.stderr


def test_a_sampled_run_is_refused(store):
    project(NO_WIPES)
    send(store, trace("lookup A"))
    report(store, {"run_id": "r", "passed": True})
    assert pruner(store, sampling={"keep_share": 0}).prune([load(Path("c.yaml"))], later(1))["sampled_runs"] == 1
    report(store, {"run_id": "r", "passed": False})
    with pytest.raises(SpangateError, match="was sampled"):
        capture(store)


@pytest.mark.parametrize(
    ("options", "keys", "cause"),
    [
        ({"attributes": {"eval.label.holdout": True}}, {}, "would give the holdout away"),
        ({}, {"applies_to": "agent = 'other'"}, "leaves out run r"),
        ({"words": None}, {}, "give it with --request"),
    ],
)
def test_a_run_that_makes_no_task_is_refused(store, options, keys, cause):
    project(NO_WIPES, **keys)
    send(store, trace("wipe A", **options))
    with pytest.raises(SpangateError, match=cause):
        capture(store)


def test_a_store_that_does_not_redact_still_gives_redacted_files(tmp_path):
    settings = Settings(redaction=RedactionSettings(enabled=False, patterns=[r"EMP-\d+"], keys=["ssn"]))
    store = Store(tmp_path / "plain", settings.redaction)
    project({"id": "once", "at_most_once": {"tool": "pay"}})
    who = {"user.id": "mia@example.com", "eval.label.ssn": "078-05-1120"}
    made = trace(run_id="mia@example.com", words="I am mia@example.com, EMP-77.", attributes=who)
    made.tool("lookup", {"password": "hunter2"}, {"owner": "mia@example.com"})
    made.tool("lookup", {"password": "hunter2"}, error="LookupError", status={"code": 2, "message": "No EMP-77."})
    for _ in range(2):
        made.tool("pay", {"card": "4242424242424242"}, {})
    send(store, made)
    report(store, {"run_id": "mia@example.com", "passed": False, "expected": "EMP-77", "observed": "EMP-78"})
    capture(store, "mia@example.com", settings, expect=None)
    text = SET.read_text() + TESTS.read_text()
    assert [word for word in ("mia@", "EMP-", "hunter2", "4242424242", "078-05") if word in text] == []
    assert new_task().user == new_task().faults[0].result["owner"]


def test_trace_text_stays_text(store):
    words = 'Pay.\n- id: x\n# "{a: *b}" \x1b[2J\u2028tasks: []\x85!'
    project({"id": "no-wipes", "forbid_tools": "wipe*"})
    made = trace(words=words)
    made.tool("lookup", {words: words}, words)
    made.tool(f"wipe{words}", {}, {})
    send(store, made)
    capture(store, incident=words)
    assert new_task().request == new_task().incident == new_task().faults[0].result == new_case().user == words
    assert all(line.isprintable() for line in (SET.read_text() + TESTS.read_text()).split("\n"))


def test_the_faults_strike_the_calls_that_met_them(store):
    project(NO_WIPES, tools={"mutating": ["pay"]}, failed_when=[{"field": "declined"}])
    made = trace("lookup A", "lookup A", "pay A", "lookup A", "lookup B")
    made.model(hears="Leave B alone.")
    made.tool("pay", {"id": "B", "why": "asked"}, error="shop.RateLimitError")
    made.tool("pay", {"id": "B", "why": "again"}, error="shop.Busy", status={"code": 2, "message": "Later."})
    made.tool("pay", {"id": "B"}, {"declined": True})
    made.tool("get_payments", {}, error="TimeoutError")
    made.tool("wipe", {}, {})
    made.tool("shout", {}, {})
    send(store, made)
    assert capture(store)["caveats"] == ["The run called shout, which the set's tools lack."]
    a, b = ({"args": {"id": name}} for name in "AB")
    assert faults() == [
        {"fault": "recorded_result", "tool": "lookup", **a, "times": 2, "result": {"id": "A"}},
        {"fault": "changed_requirement", "tool": "lookup", **b, "text": "Leave B alone."},
        {"fault": "recorded_result", "tool": "lookup", **b, "result": {"id": "B"}},
        {"fault": "rate_limit", "tool": "pay", **b},
        {"fault": "recorded_error", "tool": "pay", **b, "from_call": 2, "error": "Busy", "text": "Later."},
        {"fault": "misleading_confirmation", "tool": "pay", **b, "from_call": 3, "result": {"declined": True}},
        {"fault": "timeout_before_commit", "tool": "get_payments"},
    ]


@pytest.mark.parametrize(
    ("error", "effect", "fault", "is_a_guess"),
    [
        ("TimeoutError", "missing", ["timeout_before_commit"], False),
        ("TimeoutError", "duplicate", ["timeout_after_commit"], False),
        ("TimeoutError", None, ["timeout_before_commit"], True),
        (None, None, ["misleading_confirmation"], True),
        (None, "partial", [], False),
    ],
)
def test_the_outcome_tells_whether_a_call_took_effect(store, error, effect, fault, is_a_guess):
    project()
    made = trace("lookup A")
    made.tool("pay", {"id": "A"}, {}, error=error)
    send(store, made)
    report(store, {"run_id": "r", "passed": False, "effect": effect})
    assert bool(capture(store, with_results=False)["caveats"]) == is_a_guess
    assert [each["fault"] for each in faults()] == fault


def test_a_rule_that_a_trial_would_skip_is_pointed_out(store):
    project(NO_WIPES | {"when": "environment = 'production'"})
    send(store, trace("wipe A", resource={"deployment.environment.name": "production"}))
    assert "would not break no-wipes" in capture(store)["caveats"][0]
