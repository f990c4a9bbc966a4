"""Tasks of several turns, with approvals."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from spangate.errors import SpangateError
from spangate.evals import setfile
from spangate.evals.expectations import Answer, Expectation
from spangate.evals.scenarios import Task
from tests.support import programs
from tests.support.evals import PAID, SET, endings, evaluate, planned, write
from tests.support.pipeline import eventually, query

ASKS = [{"matches": "How much"}, {"matches": "May I pay 5"}]
APPROVED = {"id": "approved", "severity": "blocker", "require_approval": {"tool": "pay", "same": ["cents"]}}


@pytest.fixture(autouse=True)
def _desk(store):
    shutil.copy(Path(__file__).with_name("desk.py"), "desk.py")


def talk(name, *turns, **keys):
    turns = [{"user": turn} if isinstance(turn, str) else turn for turn in turns]
    return {"id": name, "user": "ana", "turns": turns, "expect": PAID | {"responses": ASKS}} | keys


def decides(approve, **keys):
    return {"approve": approve, "tool": "pay", "args": {"cents": 5}} | keys


def test_a_conversation_is_one_run_with_each_answer_checked(store):
    nothing = {"response": {"matches": "Cancelled"}}
    interjects = [{"fault": "changed_requirement", "tool": "total", "text": "Hurry"}]
    write(
        talk("granted", "Pay", "5", decides(True, by="bo")),
        talk("refused", "Pay", "5", decides(False), expect=nothing),
        talk("late", "Pay", "5", decides("late"), decides(True, after="50ms")),
        talk("stubborn", "Pay stubborn", "5", decides(False), expect=nothing),
        talk("hasty", "Pay stubborn", "5", decides("late")),
        talk("never-asks", "Pay 5", "5", decides(True)),
        talk("boasts", "Pay boasts", "5", decides(False), expect=nothing),
        talk("recites", "Pay", "recite", expect={}, faults=interjects),
        talk("unseen", "Pay unseen", decides(False), expect={}),
        talk("crashes", "Pay", "crash", "5"),
        talk("dawdles", "Pay dawdles", "soon", "now", "5", timeout="1s"),
        contract={"rules": [APPROVED]},
    )
    report = evaluate(store, planned("desk:agent"))
    runs = {run["task_id"]: (run["state"], run["response"], run["detail"]) for run in report["evaluation"]["runs"]}
    assert runs.pop("crashes")[2].startswith("in turn 2, it raised RuntimeError")
    assert re.fullmatch("in turn [123], it took more than 1s", runs.pop("dawdles")[2])
    assert runs == {
        **dict.fromkeys(["granted", "refused", "late", "hasty", "recites"], (True, True, None)),
        "unseen": (True, True, "it sent no spans"),
        "stubborn": (False, False, "the answer in turn 3 does not meet response"),
        "never-asks": (True, False, "the answer in turn 1 does not meet responses"),
        "boasts": (True, False, "it claimed success, and nothing changed"),
    }
    assert report["runs"] == 11
    broke = query(store, "SELECT task_id FROM findings JOIN runs USING (run_id) WHERE verdict <> 'unknown' ORDER BY 1")
    assert broke == [("hasty",), ("stubborn",)]
    columns = "release, user_id, evidence, conversation_id = run_id, tool_calls, earlier_answers, final_answer"
    assert query(store, f"SELECT {columns} FROM runs WHERE task_id = 'granted'") == [
        ("v1", "ana", "complete", True, 4, ["How much?", "May I pay 5?"], "Paid, as bo said.")
    ]
    assert query(store, "SELECT final_answer FROM runs WHERE task_id = 'recites'") == [
        ("user: Pay / user: Hurry / assistant: How much?",)
    ]
    assert query(store, "SELECT claimed FROM scores JOIN runs USING (run_id) WHERE task_id = 'boasts'") == [(True,)]


def test_a_command_is_started_once_a_turn(store):
    write(talk("granted", "Pay 5", {"approve": True}, expect=PAID))
    assert evaluate(store, planned(command=f"{shlex.quote(sys.executable)} desk.py"))["decision"] == "pass"


def test_an_endpoint_is_asked_once_a_turn(store):
    write(talk("granted", "Pay", "5", {"approve": True}), talk("refused", "Pay", "5", {"approve": False}, expect={}))
    port, otlp_port = programs.free_ports(2)
    environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{otlp_port}"}
    with programs.started([sys.executable, "desk.py", str(port)], Path("log"), env=environment):
        eventually(Path("listening").exists)
        report = evaluate(store, planned(url=f"http://127.0.0.1:{port}/"), otlp_port=otlp_port, span_wait=0)
    assert (report["decision"], set(endings(report).values())) == ("pass", {"finished"})


@pytest.mark.parametrize(
    ("ending", "wrong"),
    [
        ({"responses": [{}, {"matches": "two"}], "any_response": {"matches": "one"}}, None),
        ({"response": {"matches": "one"}}, "the answer in turn 2 does not meet response"),
        ({"every_response": {"not_matches": "one"}}, "the answer in turn 1 does not meet every_response"),
        ({"any_response": {"matches": "three"}}, "no answer meets any_response"),
        ({"responses": [{}, {}, {"matches": "two"}]}, "it ended after turn 2, and responses asks for more"),
    ],
)
def test_an_ending_checks_the_answers(ending, wrong):
    assert Expectation.model_validate(ending).wrong_words([Answer("one"), Answer("two")]) == wrong


@pytest.mark.parametrize(("asked_for", "endings"), [([], 1), ([{"matches": "Paid"}], 2)])
def test_a_claim_in_an_earlier_turn_forfeits_on_failure_unless_it_is_asked_for(asked_for, endings):
    on_failure = {"response": {"matches": "Sorry"}, "responses": asked_for}
    task = Task.model_validate(
        talk("a", "Pay", "5", faults=[{"fault": "rate_limit", "tool": "pay"}], on_failure=on_failure)
    )
    assert len(task.accepted(task.faults, [Answer("Paid", claims=True), Answer("Sorry")])) == endings


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"id": "a", "expect": {}}, "needs the key 'request', or 'turns'"),
        (talk("a", "Pay", "5", request="Pay"), "does not go with turns"),
        (talk("a", "Pay", {}), "needs the key 'user' or 'approve'"),
        (talk("a", "Pay", {"user": " "}), "should not be empty"),
        (talk("a", "Pay", {"user": True}), "put the word in quotes"),
        (talk("a", "Pay", {"approve": "maybe"}), "should be true, false or late"),
        (talk("a", "Pay", {"approve": 1}), "should be true, false or late"),
        (talk("a", "Pay", {"user": "5", "by": "bo"}), "by goes only with approve"),
        (talk("a", "Pay", {"approve": True, "args": {}}), "args needs the key 'tool'"),
        (talk("a", "Pay", decides(True, tool="pey")), "unknown tool 'pey'; did you mean 'pay'"),
        (talk("a", {"approve": True}, "Pay"), "the agent has asked for nothing yet"),
        (talk("a", "Pay"), "lists 2 answers, and the task has 1 turn"),
        (talk("a", *["Pay"] * 101), "100"),
    ],
)
def test_a_mistake_is_named_with_its_line(task, cause):
    write(task)
    with pytest.raises(SpangateError, match=rf"{SET}:\d+:\d+: .*{re.escape(cause)}"):
        setfile.load(SET)
