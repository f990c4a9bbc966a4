"""The record of a holdout's uses. Each look at one makes it less of a holdout."""

import json
from pathlib import Path

from spangate.core import clock
from spangate.evals.runner.plan import Plan


def log_of(plan: Plan) -> Path:
    path = plan.file.path
    return path.with_name(f"{path.stem.removesuffix('.scenarios')}.holdout.jsonl")


def record(plan: Plan, evaluation: str) -> int | None:
    """Before any trial, so that a use which is abandoned still counts. Returns how many there have been."""
    if not (tasks := [task.id for task in plan.tasks if task.holdout]):
        return None
    use = {"time": clock.iso(clock.now()), "evaluation": evaluation, "release": plan.release}
    with log_of(plan).open("a+", encoding="utf-8", errors="replace") as log:
        log.seek(0)
        text = log.read()
        uses = [line for line in text.splitlines() if line.strip("\ufeff \t")]
        if any(json.dumps(evaluation) in line for line in uses):
            return len(uses)
        line = json.dumps(use | {"version": plan.file.scenarios.version, "tasks": tasks})
        log.write(f"{line}\n" if text.endswith("\n") or not text else f"\n{line}\n")
    return len(uses) + 1
