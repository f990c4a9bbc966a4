"""A simulated user's turns as the journal keeps them, so that the conversation can be held again without a model."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spangate.app.backend import Backend
from spangate.errors import NotFoundError, SpangateError
from spangate.evals.runner import journal
from spangate.evals.runner.plan import Plan, Replayed
from spangate.evals.scenarios import Task
from spangate.evals.turns import Turn

Json = dict[str, Any]


def of(task: Task, turns: Sequence[Turn], seed: int) -> Json:
    """The store redacts what it keeps, so the request is left out and each fact is kept by its name."""
    names = {fact: name for name, fact in _facts(task).items()}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))

    def parts(words: str) -> list[str | Json]:
        pieces = re.split(f"({pattern})", words) if names else [words]
        return [{"fact": names[piece]} if piece in names else piece for piece in pieces]

    later = [{"parts": parts(turn.user)} if turn.user else {"approve": turn.approve} for turn in turns[1:]]
    return {"seed": seed, "later": later, "digest": _digest([_written(turn) for turn in turns])}


def turns(task: Task, recording: Json) -> list[Json]:
    """As a task's `turns` are written."""
    facts = _facts(task)

    def words(parts: list[str | Json]) -> str:
        return "".join(part if isinstance(part, str) else facts.get(part["fact"], "") for part in parts)

    later = [{"user": words(each["parts"])} if "parts" in each else each for each in recording["later"]]
    return [{"user": task.request}, *later]


def as_script(task: Task, recording: Json) -> Task:
    """The task, with the recorded turns in place of its simulated user."""
    written = turns(task, recording)
    if _digest(written) != recording["digest"]:
        raise SpangateError(
            f"the turns of that run cannot be restored: the request or a fact of task {task.id} has changed since, "
            "or the store redacted something that the user said; write them into the task as turns"
        )
    script = [Turn.model_validate(each) for each in written]
    return task.model_copy(update={"turns": script, "request": None, "simulated_user": None})


def task_id(run_id: str) -> str:
    if run_id.count("/") != 2:
        raise SpangateError("--replay takes the id of one run, like EVALUATION/TASK/0, as the report gives it")
    return run_id.split("/")[1]


def replaying(backend: Backend, plan: Plan, run_id: str) -> Plan:
    """The plan of that run's task alone, changed so that it meets the same turns and faults."""
    entry = journal.read(backend, run_id.partition("/")[0]).get(run_id)
    if entry is None:
        raise NotFoundError(f"the store has no trial {run_id}")
    if entry.recording is None:
        raise SpangateError(f"{run_id} has no recorded turns; only a simulated user's are recorded")
    tasks = [as_script(task, entry.recording) for task in plan.tasks]
    return replace(plan, tasks=tasks, replayed=Replayed(run_id, entry.recording["seed"]))


def _facts(task: Task) -> dict[str, str]:
    return task.simulated_user.knows if task.simulated_user else {}


def _written(turn: Turn) -> Json:
    return {"user": turn.user} if turn.user else {"approve": turn.approve}


def _digest(written: Sequence[Json]) -> str:
    # Short, and behind a letter, so that redaction takes it for no secret.
    return "t" + hashlib.sha256(json.dumps(written).encode()).hexdigest()[:11]
