"""What one evaluation runs, and the ids that keep it apart from every other."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from spangate.core.lazy import cached_property
from spangate.core.messages import suggest
from spangate.errors import SpangateError
from spangate.evals.runner import importing
from spangate.evals.runner.targets import Target
from spangate.evals.scenarios import Task
from spangate.evals.setfile import SetFile
from spangate.gate.trials import AGAIN, Terms

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Replayed:
    run_id: str
    # That trial's, so that the same faults strike.
    seed: int


@dataclass(frozen=True)
class Plan:
    file: SetFile
    target: Target
    release: str
    tasks: Sequence[Task]
    trials: int
    seed: int = 0
    # Picked by --smoke or --task.
    is_subset: bool = False
    replayed: Replayed | None = None

    def __post_init__(self) -> None:
        if not self.release.strip():
            raise SpangateError("--release is empty; name the agent's version")
        if len(self.tasks) * self.trials > MAX_RUNS:
            raise SpangateError(f"that is more than {MAX_RUNS:,} runs; lower --trials")

    @cached_property
    def fingerprint(self) -> str:
        """Of everything that must be the same for two runs to count together."""
        scenarios = self.file.scenarios
        sources = [*self.target.files(), *self._sandbox_files()]
        parts: list[object] = [
            scenarios.model_dump(mode="json", exclude_unset=True),
            [contract.hash for contract in self.file.contracts.values()],
            [self.target.kind, self.target.given, self.release, self.trials, self.seed, self.is_subset],
            [self.replayed.run_id] if self.replayed else [task.id for task in self.tasks],
            [hashlib.sha256(path.read_bytes()).hexdigest() for path in sources],
        ]
        parts += [self.target.python] if self.target.python else []
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]

    def _sandbox_files(self) -> list[Path]:
        sandbox, folders = self.file.scenarios.sandbox, self.file.folders
        if isinstance(sandbox, str):
            return importing.source_of(sandbox, folders)
        modules = (importing.source_of(name, folders) for name in (sandbox.snapshot, sandbox.setup) if name)
        return [*importing.source_of_command(sandbox.mcp.command, Path(folders[0])), *chain(*modules)]

    def new_evaluation(self) -> str:
        # The letters keep redaction from taking an id of digits for a card number.
        return f"e{self.fingerprint}x{secrets.token_hex(4)}"

    def slots(self, evaluation: str) -> list["Slot"]:
        """A trial of every task before the next of any, so that a passing outage strikes no one task four times."""
        return [Slot(self, evaluation, task, trial) for trial in range(self.trials) for task in self.tasks]


@dataclass(frozen=True)
class Slot:
    """One trial of one task."""

    plan: Plan
    evaluation: str
    task: Task
    trial: int
    is_repeat: bool = False

    def again(self) -> "Slot":
        return replace(self, is_repeat=True)

    @property
    def run_id(self) -> str:
        return f"{self.evaluation}/{self.task.id}/{self.trial}{AGAIN if self.is_repeat else ''}"

    @property
    def seed(self) -> int:
        if self.plan.replayed:
            return self.plan.replayed.seed
        return int(_digest(f"{self.plan.seed}/{self.task.id}/{self.trial}")[:7], 16)

    @property
    def trace_id(self) -> str:
        return _digest(self.run_id)[:32]

    @property
    def span_id(self) -> str:
        return _digest(self.run_id)[32:48]

    def turn_span_id(self, number: int) -> str:
        """Of the span that the agent's spans of that turn hang under."""
        return _digest(f"{self.run_id}#{number}")[:16] if self.task.is_conversation else self.span_id

    @property
    def terms(self) -> Terms:
        plan, task = self.plan, self.task
        limit = plan.file.scenarios.min_right_responses
        return Terms(len(plan.tasks) * plan.trials, plan.is_subset, limit, bool(task.incident), task.expect is not None)

    @property
    def timeout(self) -> float:
        return self.task.timeout or self.plan.file.scenarios.timeout


def choose(file: SetFile, ids: Sequence[str], smoke: bool, holdout: bool) -> list[Task]:
    tasks = {task.id: task for task in file.scenarios.tasks}
    for name in ids:
        if name not in tasks:
            raise SpangateError(f"{file.path} has no task {name!r}; {suggest(name, tasks)}")
        if tasks[name].holdout and not holdout:
            raise SpangateError(f"{name} is a holdout task, and runs only with --holdout")
    if holdout and not any(task.holdout for task in tasks.values()):
        raise SpangateError(f"{file.path} has no holdout; mark tasks with holdout: true")
    chosen = [
        task
        for task in tasks.values()
        if (task.id in ids or (smoke and task.smoke) or not (ids or smoke)) and (holdout or not task.holdout)
    ]
    if not chosen:
        cause = "no smoke subset; mark tasks with smoke: true" if smoke else "only holdout tasks; give --holdout"
        raise SpangateError(f"{file.path} has {cause}")
    return chosen


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
