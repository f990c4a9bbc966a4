"""What each agent span and model call heard from the user. Steps keep the words, and not where a turn begins."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from spangate.trajectory import frames, messages, steps, text_calls
from spangate.trajectory.calls import Calls
from spangate.trajectory.tree import Tree


@dataclass(frozen=True)
class Words:
    text: str
    # The message before it in the input is an answer of the agent.
    follows_answer: bool


@dataclass(frozen=True)
class Hearing:
    given_run_id: str
    trace_id: str
    agent: str | None
    is_model: bool
    # In microseconds.
    start: int
    end: int
    # The user's messages in its input, with any history.
    words: list[Words]
    ends_with_user: bool
    # It is a model call that gave text and asked for no tool.
    answers: bool


def of(tree: Tree, calls: Calls) -> list[Hearing]:
    """In time order, without the model calls that tools made."""
    speakers = steps.speakers_of(calls)
    inputs, outputs = text_calls.read(calls, messages.parts(speakers, "input"), messages.parts(speakers, "output"))
    asking = set(messages.open_requests(outputs)["turn"])
    said = messages.answers(outputs, speakers["turn"].filter(speakers["role"] != "model"))
    parts: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for part in inputs.iter_rows(named=True):
        if part["role"] != "system" and (part["kind"] != "text" or (part["text"] or "").strip()):
            parts[part["turn"]].append(part)
    found, run_ids = [], dict(tree.nodes[["run", "given_run_id"]].unique().rows())
    own = frames.attach(frames.without(speakers, "input", "output"), said, "turn").filter(under_tool=False)
    for each in own.drop_nulls(["start", "end"]).iter_rows(named=True):
        heard, is_model = parts[each["turn"]], each["role"] == "model"
        words = [
            Words(part["text"].strip(), _is_text_of("assistant", before))
            for before, part in pairwise([{}, *heard])
            if _is_text_of("user", part)
        ]
        answers = is_model and bool(each["answer"]) and each["turn"] not in asking and not each["wants_tool"]
        times = each["start"] // 1000, each["end"] // 1000
        ends_with_user = bool(heard) and _is_text_of("user", heard[-1])
        who = run_ids[each["run"]], each["trace_id"], each["acting_agent"]
        found.append(Hearing(*who, is_model, *times, words, ends_with_user, answers))
    return found


def _is_text_of(role: str, part: dict[str, Any]) -> bool:
    return (part.get("kind"), part.get("role")) == ("text", role)
