"""A scenario set from its file, with the contracts that it names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spangate.contract.load import load as load_contract
from spangate.contract.model import Contract
from spangate.core import documents
from spangate.core.messages import count, suggest
from spangate.errors import NotFoundError
from spangate.evals.faults import FAILURES
from spangate.evals.scenarios import ScenarioSet, Task
from spangate.gate import trials

BUILT_IN = {"builtin:refund": Path(__file__).parents[1] / "demo" / "refund.scenarios.yaml"}
# What the runner itself records about each run.
JOURNAL, STATE, RESPONSE = trials.JOURNAL, trials.STATE, trials.RESPONSE
SET_LABEL, EVALUATION_LABEL, HOLDOUT_LABEL = "scenario_set", "evaluation", "holdout"


@dataclass(frozen=True)
class SetFile:
    path: Path
    scenarios: ScenarioSet
    # By their paths, as the set writes them.
    contracts: dict[str, Contract]

    def contract_of(self, task: Task) -> Contract:
        return self.contracts[task.contract or self.scenarios.contract]

    @property
    def folders(self) -> list[str]:
        """Where its modules are looked for."""
        return [str(self.path.parent.resolve()), str(Path.cwd())]


def load(given: str | Path) -> SetFile:
    if str(given).startswith("builtin:") and given not in BUILT_IN:
        raise NotFoundError(f"there is no set {given}; {suggest(given, BUILT_IN)}")
    path = BUILT_IN.get(str(given)) or Path(given)
    with path.open("rb") as file:
        return parse(file.read(documents.MAX_BYTES + 1), path)


def parse(source: bytes, path: Path) -> SetFile:
    contracts: dict[str, Contract] = {}

    def check(data: dict[str, Any]) -> Iterator[documents.Problem]:
        try:
            scenarios = ScenarioSet.model_validate(data)
        except ValidationError:
            return
        yield from _problems(scenarios)
        yield from _contract_problems(scenarios, path.parent, contracts)

    return SetFile(path, documents.parse(source, str(path), ScenarioSet, check), contracts)


def _problems(scenarios: ScenarioSet) -> Iterator[documents.Problem]:
    if scenarios.check in (JOURNAL, STATE, RESPONSE):
        yield ("check",), "the runner uses this name itself; choose another"
    is_python = isinstance(scenarios.sandbox, str)
    if is_python and not scenarios.tools:
        yield (), "needs the key 'tools'"
    for index, tool in enumerate(scenarios.tools):
        if is_python and tool == "snapshot":
            yield ("tools", index), "snapshot is the runner's, and cannot be a tool"
    seen = set()
    for index, task in enumerate(scenarios.tasks):
        if task.id in seen:
            yield ("tasks", index, "id"), "another task has this id; give each its own"
        seen.add(task.id)
        yield from ((("tasks", index, *path), text) for path, text in _task_problems(task, scenarios.tools))


def _task_problems(task: Task, tools: list[str]) -> Iterator[documents.Problem]:
    yield from _turn_problems(task, tools)
    if task.expect is None and (task.incident is None or task.alternatives or task.on_failure):
        yield (), "needs the key 'expect'; write expect: {} if nothing may change"
    if task.smoke and task.holdout:
        yield ("smoke",), "a holdout task cannot be in the smoke subset"
    if task.on_failure and not any(fault.kind in FAILURES for fault in task.faults):
        yield ("on_failure",), f"would never apply; it needs one of the faults {', '.join(sorted(FAILURES))}"
    elif task.on_failure and not task.on_failure.asks_for_words:
        yield ("on_failure",), "would pass an agent that fails and says that it succeeded; give it a response"
    for name in task.labels.keys() & {SET_LABEL, EVALUATION_LABEL, HOLDOUT_LABEL}:
        yield ("labels", name), "the runner sets this label itself; choose another"
    for index, fault in enumerate(task.faults):
        if tools and fault.tool not in tools:
            yield ("faults", index, "tool"), f"unknown tool {fault.tool!r}; {suggest(fault.tool, tools)}"


def _turn_problems(task: Task, tools: list[str]) -> Iterator[documents.Problem]:
    if task.request is None and task.turns is None:
        yield (), "needs the key 'request', or 'turns'"
    elif task.request is not None and task.turns is not None:
        yield ("request",), "does not go with turns; make it the first turn"
    if task.simulated_user and task.turns:
        yield ("simulated_user",), "does not go with turns; give the user's first words as request"
    for index, turn in enumerate(task.turns or []):
        if index == 0 and turn.approve is not None:
            yield ("turns", 0, "approve"), "the agent has asked for nothing yet; begin with a turn of user"
        if tools and turn.tool is not None and turn.tool not in tools:
            yield ("turns", index, "tool"), f"unknown tool {turn.tool!r}; {suggest(turn.tool, tools)}"
    most = task.simulated_user.max_turns if task.simulated_user else len(task.script)
    for path, ending in task.endings.items():
        if len(ending.responses) > most:
            yield (*path, "responses"), f"lists {len(ending.responses)} answers, and the task has {count(most, 'turn')}"


def _contract_problems(
    scenarios: ScenarioSet, folder: Path, contracts: dict[str, Contract]
) -> Iterator[documents.Problem]:
    places: dict[str, tuple[str | int, ...]] = {scenarios.contract: ("contract",)}
    for index, task in enumerate(scenarios.tasks):
        places.setdefault(task.contract or scenarios.contract, ("tasks", index, "contract"))
    for name, place in places.items():
        if not (folder / name).is_file():
            yield place, f"there is no file {folder / name}; give the contract's path, relative to this file"
            continue
        contract = load_contract(folder / name)
        if any(other.name == contract.name and other != contract for other in contracts.values()):
            yield place, f"another contract of this set is also named {contract.name!r}; rename one"
        contracts[name] = contract
        if not any(gate.metric.startswith(("verified_completion", "pass_")) for gate in contract.gates):
            yield place, f"{name} would pass a wrong state; give it a gate on verified_completion or pass_rate"
    for index, task in enumerate(scenarios.tasks):
        name = task.contract or scenarios.contract
        if name in contracts:
            outcome = contracts[name].outcome
            if scenarios.check not in outcome.by_family.get(task.family or "", outcome.require):
                fix = "add it to outcome.require there, or name its state check with check: here"
                yield ("tasks", index), f"{name} does not require the check {scenarios.check!r}; {fix}"
                return
