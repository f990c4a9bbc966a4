"""A captured conversation keeps its turns, however it was traced."""

import gzip
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from spangate.app.backend import Local
from spangate.app.settings import Settings
from spangate.evals import setfile
from spangate.evals.capture import capturing, dialogue, incident, replay
from spangate.evals.capture.incident import Turn
from spangate.evals.scenarios import ScenarioSet
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory import build
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.hearings import Hearing, Words
from tests.frameworks.record_approvals import recording
from tests.support import captures, evals
from tests.support.pipeline import contract, decode, ingest
from tests.support.spans import SECOND, START, Trace, as_text, from_json, message


def chat(*texts):
    roles = ("user", "assistant")
    return as_text([message(roles[n % 2], {"type": "text", "content": text}) for n, text in enumerate(texts)])


def conversation(name, run_ids):
    """Three turns in a trace each. The user refuses, and the agent wipes all the same."""
    said = ["Clean up for mia@example.com", "Which one?", "A", "May I?"]
    first, second, third = (
        Trace(run_id, attributes={"session.id": name}, start=START + 60 * n * SECOND)
        for n, run_id in enumerate(run_ids)
    )
    first.model(said[1], more={"gen_ai.input.messages": chat(*said[:1])})
    second.model(asks=[("c", "lookup", {"id": "A"})], more={"gen_ai.input.messages": chat(*said[:3])})
    second.tool("lookup", {"id": "A"}, {"found": True}, call_id="c")
    second.model(said[3], reads=[("c", {"found": True})])
    decided = {"tool": "wipe", "decision": "rejected", "by": "bo", "arguments": '{"id": "A"}'}
    third.span("approval", {f"eval.approval.{key}": value for key, value in decided.items()})
    third.tool("wipe", {"id": "A"}, {})
    return [each.finished() for each in (first, second, third)]


def test_the_turns_are_kept_from_one_run_from_several_and_from_a_history(store):
    captures.project(captures.NO_WIPES)
    recalled = Trace("recalled")
    recalled.model(more={"gen_ai.input.messages": chat("Clean up", "Sure?", "yes", "Really?", "yes")})
    recalled.tool("wipe", {}, {})
    ingest(store, *conversation("one", ["whole"] * 3), *conversation("many", "abc"), recalled.finished())
    for run_id in ("whole", "c"):
        assert captures.capture(store, run_id)["caveats"] == []
        opening, *later = [turn.model_dump(exclude_defaults=True) for turn in captures.new_task().turns]
        assert opening["user"].startswith("Clean up for ")
        assert later == [{"user": "A"}, {"approve": False, "by": "bo", "tool": "wipe", "args": {"id": "A"}}]
        assert [(fault.tool, fault.result) for fault in captures.new_task().faults] == [("lookup", {"found": True})]
    assert "mia@" not in captures.SET.read_text()
    assert "words of 2 earlier turns" in captures.capture(store, "recalled")["caveats"][0]
    assert [turn.user for turn in captures.new_task().turns] == ["Clean up", "yes", "yes"]


def test_the_replay_reaches_the_faulty_call(store):
    shutil.copy(Path(__file__).with_name("desk.py"), "desk.py")
    decides = [{"approve": answer, "tool": "pay", "args": {"cents": 5}} for answer in ("late", False)]
    turns = [{"user": "Pay stubborn"}, {"user": "what?"}, {"user": "what?"}, {"user": "5"}, *decides]
    rule = {"id": "approved", "severity": "blocker", "require_approval": {"tool": "pay"}}
    evals.write({"id": "t", "user": "ana", "turns": turns, "expect": {}}, contract={"rules": [rule]})
    (run,) = evals.evaluate(store, evals.planned("desk:agent"))["evaluation"]["runs"]
    capturing.capture(Local(store), capturing.Request(run["run_id"], evals.SET, "INC-1"), Settings())
    original, captured = setfile.load(evals.SET).scenarios.tasks
    assert captured.turns == original.turns
    report = evals.evaluate(store, replace(evals.planned("desk:agent", release="v2"), tasks=[captured]))
    assert evals.against(report).items() >= {("approved", "fail"), ("regressions", "fail")}


@pytest.mark.parametrize(
    ("tracer", "group_by", "expected"),
    [
        (
            "pydantic-ai",
            "conversation",
            {"declared/approve": True, "raised/reject": False, "inline/approve": "during the first turn"},
        ),
        (
            "openinference",
            "trace",
            {"tool/approve": True, "batched/reject": False, "tool/perhaps": "no clear decision"},
        ),
    ],
)
def test_a_frameworks_pause_for_approval_becomes_a_turn(tracer, expected, group_by):
    spans = decode(from_json(json.loads(gzip.decompress(recording(tracer).read_bytes()))))
    records = spans, LOGS.empty_table(), BuildConfig(group_by=group_by)
    built, heard = build.build(*records), build.hearings_in(*records)
    runs = incident._redacted(built.runs.sort_by("start_time"), built.steps.sort_by("step"), heard, [], Settings())
    for name, answer in expected.items():
        *earlier, last = [run for run in runs if run.run["conversation_id"] == name]
        found = incident.Incident(last.run, last.steps, last.hearings, "", contract(), earlier, [], [], None, [], set())
        replayed = replay.of(found, ScenarioSet.model_construct(tools=[]), False, None)
        if isinstance(answer, bool):
            assert replayed.words == {"turns": [{"user": "Refund order A-1001."}, {"approve": answer}]}
        else:
            assert replayed.words == {"request": "Refund order A-1001."}
            assert answer in " ".join(replayed.caveats)


def test_each_message_is_one_turn_whatever_the_inputs_hold():
    for seed in range(200):
        check_turns(random.Random(seed))


def check_turns(chance):
    said = ["Hello", *chance.choices(["yes", "no", "A"], k=chance.randint(1, 6))]
    window, has_agent_span, is_one_run = chance.choice([1, 2, 99]), chance.random() < 0.5, chance.random() < 0.5
    prompt = chance.choice(["{}", "Question: {}"]) if has_agent_span else "{}"
    runs = []
    for number, text in enumerate(said):
        words = [Words(prompt.format(each), n > 0) for n, each in enumerate(said[: number + 1][-window:])]
        at = 10 * number + 1
        asks = Hearing("r", f"trace {number}", None, True, at + 1, at + 2, words, True, False)
        answers = replace(asks, start=at + 3, end=at + 4, ends_with_user=False, answers=True)
        agent = replace(asks, is_model=False, start=at, end=at + 5, words=[Words(text, False)])
        runs.append([agent, asks, answers] if has_agent_span else [asks, answers])
    runs = [[each for run in runs for each in run]] if is_one_run else runs
    starts = dialogue.starts_of([Turn({}, [], run) for run in runs])
    assert [(start.words, start.interjections) for start in starts] == [([text], []) for text in said]
