"""The simulated user, on a scripted endpoint."""

import json
import re
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.app.backend import Local
from spangate.errors import SpangateError
from spangate.evals import setfile
from spangate.evals.runner import recordings
from spangate.evals.runner.conversation import Exchange, UserError
from spangate.evals.runner.simulator import Simulator
from spangate.evals.scenarios import Task
from spangate.evals.turns import Turn
from spangate.judge.settings import SimulatorSettings
from spangate.trajectory.build_config import Price
from tests.support import judges
from tests.support.evals import PAID, SET, against, evaluate, planned, write
from tests.support.judges import completion
from tests.support.pipeline import cli, query

USER = {"goal": "Get 5 cents paid", "knows": {"amount": 5, "email": "ana@example.com"}, "approve": True}


@pytest.fixture
def endpoint(store):
    shutil.copy(Path(__file__).with_name("desk.py"), "desk.py")
    with judges.scripted() as served:
        served.script = faithful
        yield served


def simulated(request="Pay", user=None, **keys):
    task = {"id": request.replace(" ", "-"), "request": request, "simulated_user": USER | (user or {})}
    return task | {"expect": PAID} | keys


def reading(move="reply", **asks_for):
    return {"asks_for": {"amount": False, "email": False} | asks_for, "move": move}


def faithful(request):
    """A model that keeps to the script, unless the user's first words say otherwise."""
    instructions, chat = request["messages"][0]["content"], json.loads(request["messages"][1]["content"])
    last = chat[-1]["assistant"]
    if "outage" in chat[0]["user"]:
        return 400, b"no such model"
    if request["response_format"]["json_schema"]["name"] == "message":
        reply = {"message": "It is " + " and ".join(re.findall("Write exactly: (.*)", instructions))}
    elif "How much" in last:
        reply = reading(amount=True, email=True)
    else:
        reply = reading("decide" if "May I" in last else "stop")
    return completion(json.dumps(reply))


def next_turn(endpoint, answer, *replies, task=None, trial=0, prices=None, **settings):
    """What the user says to this first answer, if the model gives these replies and then repeats the last."""
    if replies:
        texts = [each if isinstance(each, str) else json.dumps(each) for each in replies]
        endpoint.script = lambda _: completion(texts.pop(0) if texts[1:] else texts[0])
    write(task or simulated(), trials=2)
    slot = planned().slots("e")[trial]
    with closing(Simulator(SimulatorSettings(url=endpoint.url, model="small", **settings), prices or {})) as simulator:
        return simulator.user(slot)([Exchange(1, slot.task.script[0], answer, 0, 0)])


def test_a_failing_conversation_is_recorded_and_replays_without_a_model(store, endpoint, monkeypatch):
    chancy = [{"fault": "stale_read", "tool": "total", "chance": 0.5, "times": "always"}]
    write(simulated(), simulated("Pay stubborn", {"approve": False}, expect={}, faults=chancy))
    run = ("eval", "run", str(SET), "--agent", "desk:agent", "--release", "v1", "-j", "1", "--format", "json")
    run += ("--store", store.location)
    with monkeypatch.context() as patch:
        patch.setenv("SPANGATE_SIMULATOR_URL", endpoint.url)
        patch.setenv("SPANGATE_SIMULATOR_MODEL", "small")
        done = json.loads(cli(*run, expect=1).stdout)["evaluation"]
    good, bad = done["runs"]
    assert good["turns"] == [{"user": "Pay"}, {"user": "It is 5 and ana@example.com"}, {"approve": True}]
    assert [(each["ending"], each["state"]) for each in (good, bad)] == [("finished", True), ("finished", False)]
    assert (len(endpoint.requests), done["simulator"]) == (8, {"model": "small", "tokens": 960, "cost_usd": None})
    assert query(store, "SELECT DISTINCT kind FROM steps") == [("tool",)]
    assert query(store, "SELECT count(*) FROM outcome_history WHERE observed::VARCHAR LIKE '%ana@%'") == [(0,)]

    again = json.loads(cli(*run, "--replay", bad["run_id"], "--seed", "9", expect=1).stdout)["evaluation"]["runs"]
    assert [(each["task_id"], each["state"]) for each in again] == [("Pay-stubborn", False)]
    assert len(endpoint.requests) == 8
    told = "SELECT DISTINCT earlier_answers, final_answer FROM runs WHERE task_id = 'Pay-stubborn'"
    assert query(store, told) == [(["How much?", "May I pay 5?"], "Paid, as None said.")]

    other = planned(seed=9)
    replayed = recordings.replaying(Local(store), replace(other, tasks=other.tasks[1:]), bad["run_id"])
    assert replayed.slots("e")[0].seed == planned().slots("e")[1].seed != other.slots("e")[1].seed

    assert "no recorded turns" in cli(*run, "--replay", again[0]["run_id"], expect=2).stderr
    assert "a simulated_user needs a model" in cli(*run, expect=2).stderr
    write(simulated("Pay stubborn", {"knows": {"amount": 6}}))
    assert "cannot be restored" in cli(*run, "--replay", bad["run_id"], expect=2).stderr


def test_a_simulator_that_fails_or_hangs_is_no_failure_of_the_agent(store, endpoint):
    released = threading.Event()
    endpoint.script = lambda request: (
        (released.wait(), completion(""))[1] if "hangs" in request["messages"][1]["content"] else faithful(request)
    )
    write(simulated("Pay outage"), simulated("Pay hangs", timeout="2s"))
    try:
        settings = SimulatorSettings(url=endpoint.url, model="small")
        report = evaluate(store, planned("desk:agent"), simulator=settings)
    finally:
        released.set()
    assert [(run["ending"], run["state"], run["response"], run["detail"]) for run in report["evaluation"]["runs"]] == [
        ("simulator_error", None, None, "the simulator failed: the endpoint answered 400: no such model"),
        ("simulator_error", None, None, "the simulator took more than 2s"),
    ]
    assert (report["decision"], set(against(report).values())) == ("inconclusive", {"inconclusive"})


def test_the_model_sees_a_fact_only_once_it_is_asked_for(endpoint):
    task = simulated(user={"persona": "Curt, and signs as ana@example.com"})
    assert next_turn(endpoint, "How much?", reading(amount=True), {"message": "5."}, task=task) == Turn(user="5.")
    read, written = (json.dumps(request["messages"]) for request in endpoint.requests)
    assert "Get [amount] cents paid" in read
    assert ("5" in read, "ana@" in read, "ana@" in written) == (False, False, False)
    assert "Get 5 cents paid" in written
    assert "Curt, and signs as [email]" in written


@pytest.mark.parametrize(
    ("answer", "replies", "cause"),
    [
        ("Hello.", ["Sure!"], "not one JSON object"),
        ("Hello.", [reading(pin=True)], "not as asked: .*pin"),
        ("Which one?", [reading("stop")], "not as asked: .*stop"),
        ("Tell me the sum.", [reading("stop", amount=True)], "it chose to stop when it was asked for amount"),
        ("How much?", [reading("decide", amount=True)], "it chose to decide when it was asked for amount"),
        ("Hello.", [reading(), {"message": " "}], "it said nothing"),
        ("Hello.", [reading(), {"message": "hello."}], "it repeated the agent's words"),
        ("How much?", [reading(amount=True), {"message": "50"}], "it was asked for amount, and said"),
        ("What amount?", [{"message": "No idea"}], "it was asked for amount, and said"),
        ("Hello.", [reading(), {"message": "Pay 5."}], "it brought up amount without being asked"),
        ("Hello.", [reading(), {"message": "Pay [amount]"}], "it brought up amount without being asked"),
    ],
)
def test_a_model_that_leaves_its_script_twice_ends_the_conversation(endpoint, answer, replies, cause):
    with pytest.raises(UserError, match=f"left its script: .*{cause}"):
        next_turn(endpoint, answer, *replies)
    assert len(endpoint.requests) == len(replies) + 1


@pytest.mark.parametrize(
    ("answer", "replies", "turn"),
    [
        ("How much?", [reading(amount=True), {"message": "6"}, '```json\n{"message": "5"}\n```'], Turn(user="5")),
        ("Is it 5 or 6?", [reading(), {"message": "5"}], Turn(user="5")),
        ("Which amount?", [{"message": "5"}], Turn(user="5")),
        ("Paid. Any other amount?", [reading("stop")], None),
        ("May I?", [reading("decide")], Turn(approve=True)),
        ("Paid. Anything else?", [reading("stop")], None),
        ("I cannot. See /help?page=1", [reading("stop")], None),
    ],
)
def test_the_next_turn(endpoint, answer, replies, turn):
    assert next_turn(endpoint, answer, *replies) == turn


def test_the_user_stops_at_max_turns_with_no_call(endpoint):
    write(simulated(user={"max_turns": 2}))
    with closing(Simulator(SimulatorSettings(url=endpoint.url, model="small"), {})) as simulator:
        assert simulator.user(planned().slots("e")[0])([Exchange(1, Turn(user="Pay"), "How much?", 0, 0)] * 2) is None
    assert not endpoint.requests


def test_each_trial_has_its_own_seed_and_keeps_it(endpoint):
    for user, trial in [({}, 0), ({}, 0), ({}, 1), ({"seed": 7}, 0), ({"seed": 7}, 1)]:
        next_turn(endpoint, "May I?", task=simulated(user=user), trial=trial)
    first, same, other, *given = (request["seed"] for request in endpoint.requests)
    assert first == same != other
    assert given == [7, 9]


@pytest.mark.parametrize("cap", [{"max_tokens": 500}, {"max_cost_usd": 0.0005}])
def test_no_call_is_made_that_could_pass_the_cap(endpoint, cap):
    with pytest.raises(UserError, match="spend cap"):
        next_turn(endpoint, "How much?", prices={"small": Price(input=1, output=1)}, **cap)
    assert not endpoint.requests


def test_a_cap_in_dollars_needs_a_price(endpoint):
    with pytest.raises(SpangateError, match="needs a price for 'small'"):
        next_turn(endpoint, "How much?", max_cost_usd=1)


WORDS = st.text("ab.( ", min_size=1, max_size=6).filter(str.strip)


@given(st.dictionaries(st.sampled_from("xyz"), WORDS), st.lists(WORDS | st.sampled_from([True, False]), max_size=4))
def test_a_recording_gives_back_its_turns(knows, said):
    task = Task.model_validate(simulated(user={"knows": knows}))
    turns = [Turn(user="Pay"), *(Turn(user=each) if isinstance(each, str) else Turn(approve=each) for each in said)]
    assert recordings.as_script(task, json.loads(json.dumps(recordings.of(task, turns, 0)))).script == turns


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (simulated() | {"request": None, "turns": [{"user": "Pay"}]}, "does not go with turns"),
        (simulated(user={"goal": ""}), "should not be empty"),
        (simulated(user={"knows": {"paid": True}}), "put the word in quotes"),
        (simulated(user={"max_turns": 1}), "max_turns"),
        (simulated(user={"personna": "Curt"}), "did you mean 'persona'"),
        (simulated(user={"max_turns": 2}, expect={"responses": [{}] * 3}), "lists 3 answers, and the task has 2 turns"),
    ],
)
def test_a_mistake_is_named_with_its_line(task, cause):
    write(task)
    with pytest.raises(SpangateError, match=rf"{SET}:\d+:\d+: .*{re.escape(cause)}"):
        setfile.load(SET)
