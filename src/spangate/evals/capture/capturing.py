"""A stored run becomes a task in a set and a case beside its contract. Both are checked before either is written."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue, RootModel

from spangate.app.backend import Backend
from spangate.app.settings import Settings
from spangate.authoring import capture as notation
from spangate.authoring import runner, suites, testing
from spangate.authoring.notation import Setting, Suite
from spangate.core import documents
from spangate.core.messages import validated
from spangate.errors import ConflictError, MalformedError, SpangateError, TooLargeError
from spangate.evals import setfile
from spangate.evals.capture import incident, minimize, replay, yaml_edit
from spangate.evals.capture.incident import Incident
from spangate.evals.capture.minimize import Cut
from spangate.evals.scenarios import Task
from spangate.evals.setfile import SetFile
from spangate.gate.trials import ENVIRONMENT
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.store import disk

Json = dict[str, Any]

# How a second capture of the run finds the first.
_SOURCE_LABEL = "captured_from"
_OWN_LABELS = (setfile.SET_LABEL, setfile.EVALUATION_LABEL, setfile.HOLDOUT_LABEL)


@dataclass(frozen=True)
class Request:
    run_id: str
    scenarios: Path
    incident: str
    task_id: str | None = None
    rule: str | None = None
    request: str | None = None
    # YAML mappings.
    state: str | None = None
    expect: str | None = None
    with_results: bool = True


def capture(backend: Backend, request: Request, settings: Settings) -> Json:
    if str(request.scenarios) in setfile.BUILT_IN:
        raise SpangateError(f"{request.scenarios} is part of spangate; capture into a set of your own")
    given = {key: _mapping(key, text) for key in ("state", "expect") if (text := getattr(request, key)) is not None}
    with _alone_in(request.scenarios.resolve().parent):
        source = request.scenarios.read_bytes()
        file = setfile.parse(source, request.scenarios)
        found = incident.read(backend, request.run_id, file, request.rule, settings)
        replayed = replay.of(found, file.scenarios, request.with_results, request.request)
        item = _task(request, found, file, replayed) | given
        task = validated(Task, item, "the new task")
        is_new = _is_new(task, file)
        tests = _tests_of(file.path.parent / found.contract_path)
        old_tests = tests.read_bytes() if tests.exists() else None
        cut, new_tests = _with_case(tests, old_tests, task, found, settings, is_new)
        caveats = [*replayed.caveats, *_blind_spots(task, cut, found, replayed, settings)]
        new_set = _with_task(file, source, item, caveats) if is_new else None
        # The case goes first: a repeat after a crash finds it, and adds only the task.
        _replace([(tests, old_tests, new_tests), (file.path, source, new_set)])
    return {
        "schema_version": SCHEMA_VERSION,
        "run_id": found.run["run_id"],
        "contract_hash": found.contract.hash,
        "changed": bool(new_set or new_tests),
        "set": str(file.path),
        "version": file.scenarios.version + is_new,
        "task": task.id,
        "rule_tests": str(tests),
        "rule": found.violation and found.violation["rule_id"],
        "failed_checks": [outcome["check_name"] for outcome in found.failed_checks],
        "steps": cut.steps_before,
        "kept_steps": sum(len(turn.steps) for turn in (*cut.case.earlier, cut.case)),
        "minimal": cut.is_minimal,
        "caveats": caveats,
    }


def _mapping(option: str, text: str) -> Json:
    source = text.encode(errors="surrogateescape")
    return documents.parse(source, f"--{option}", RootModel[dict[str, JsonValue]], lambda _: ()).root


def _task(request: Request, found: Incident, file: SetFile, replayed: replay.Replay) -> Json:
    run = found.run
    # A run id is never redacted, and may be anything.
    source = "run-" + hashlib.sha256(run["run_id"].encode()).hexdigest()[:12]
    earlier = [task.id for task in file.scenarios.tasks if task.labels.get(_SOURCE_LABEL) == source]
    cause = found.violation["rule_id"] if found.violation else found.failed_checks[0]["check_name"]
    slug = "".join(c if c.isascii() and c.isalnum() else "-" for c in cause)[:60].strip("-") or "incident"
    task = {
        "id": request.task_id or next(iter(earlier), f"{slug}-{source[4:10]}"),
        "incident": request.incident,
        "contract": None if found.contract_path == file.scenarios.contract else found.contract_path,
        "family": run["task_family"],
        "cohort": run["cohort"],
        "user": run["user_id"],
        "labels": {k: v for k, v in run["labels"].items() if k not in _OWN_LABELS} | {_SOURCE_LABEL: source},
        **replayed.words,
        "faults": replayed.faults,
    }
    return {key: value for key, value in task.items() if value or key == "incident"}


def _is_new(task: Task, file: SetFile) -> bool:
    """Repeating a capture changes nothing, and contradicting one is an error."""
    for old in file.scenarios.tasks:
        if old == task:
            return False
        if old.labels.get(_SOURCE_LABEL) == task.labels[_SOURCE_LABEL]:
            raise ConflictError(f"{file.path} already has this run as the task {old.id}; edit that, or remove it first")
    if any(old.id == task.id for old in file.scenarios.tasks):
        raise ConflictError(f"{file.path} already has a task {task.id}; choose another with --id")
    return True


def _blind_spots(task: Task, cut: Cut, found: Incident, replayed: replay.Replay, settings: Settings) -> Iterator[str]:
    """Why the task might not fail the agent that caused the incident."""
    if found.violation:
        rule = found.violation["rule_id"]
        # A trial is one run, whatever its turns were in production.
        is_joined = len(replayed.steps) > len(found.steps)
        case = (
            notation.case_of(task.id, found.run | {"declared_steps": None}, replayed.steps) if is_joined else cut.case
        )
        run = case.run | {"environment": ENVIRONMENT, "task_id": task.id}
        alone = Suite(cases=[case.model_copy(update={"run": run, "earlier": []})])
        (judged,) = runner.judge(alone, found.contract.model_copy(update={"applies_to": None}), settings)
        if judged and judged.rules[rule].verdict != "violated":
            cause = "it reads the environment, the task, or where a run begins"
            yield f"In a trial these steps would not break {rule}: {cause}."
    if task.expect is None:
        seen = [
            f" {each['check_name']} expected {each['expected']:.200} and found {each['observed']:.200}."
            for each in found.failed_checks
            if each["expected"] and each["observed"]
        ]
        yield "Write the task's expect. Until then it fails only by a rule, and never passes." + "".join(seen)


def _with_task(file: SetFile, source: bytes, item: Json, caveats: list[str]) -> bytes:
    old, version = file.scenarios, file.scenarios.version + 1
    text = _spliced(file.path, source, "tasks", item, caveats, {"version": version})
    try:
        new = setfile.parse(text, file.path).scenarios
    except TooLargeError as error:
        raise TooLargeError(f"with the new task, {error}; try --no-results, or another set") from None
    except MalformedError as error:
        raise MalformedError(f"nothing was written, because with the new task {error}") from None
    if new != old.model_copy(update={"version": version, "tasks": [*old.tasks, Task.model_validate(item)]}):
        raise SpangateError(f"adding to {file.path} would change what else it says, so nothing was written")
    return text


def _tests_of(contract: Path) -> Path:
    return contract.with_name(f"{contract.stem}.test{contract.suffix}")


def _with_case(
    path: Path, source: bytes | None, task: Task, found: Incident, settings: Settings, task_is_new: bool
) -> tuple[Cut, bytes | None]:
    """The cut, and the file's new content unless it has the case."""
    old = None
    if source is not None:
        old, contract = suites.read(path)
        if contract != found.contract:
            raise ConflictError(f"{path} tests another contract than {found.contract_path}; rename it")
    cut = minimize.cut(task.id, found, old.defaults if old else Setting(), settings)
    item, cases = notation.written(cut.case), old.cases if old else []
    if namesake := next((case for case in cases if case.name == task.id), None):
        if task_is_new and namesake != cut.case:
            raise ConflictError(f"{path} already has a case {task.id}; remove it, or choose another name with --id")
        return cut, None
    comments = [f"{task.incident}", *([cut.reason] if cut.reason else [])]
    if source is None:
        lines = [*map(yaml_edit.comment, comments), *notation.item_lines(item)]
        text = "".join(["cases:\n", *(f"  {line}\n" for line in lines)]).encode()
    else:
        text = _spliced(path, source, "cases", item, comments, {})
    try:
        new = documents.parse(text, str(path), Suite, lambda _: ())
    except (TooLargeError, MalformedError) as error:
        raise type(error)(f"nothing was written, because with the new case {error}") from None
    if new.cases[:-1] != cases:
        raise SpangateError(f"adding to {path} would change what else it says, so nothing was written")
    report = testing.run(new.model_copy(update={"cases": new.cases[-1:]}), found.contract, settings)
    if failures := report["cases"][0]["failures"]:
        raise SpangateError(f"nothing was written, because the new case would fail: {failures[0]}")
    return cut, text


def _spliced(path: Path, source: bytes, key: str, item: Json, comments: list[str], changes: dict[str, int]) -> bytes:
    try:
        return yaml_edit.with_item(source.decode(), key, item, comments, changes).encode()
    except UnicodeDecodeError:
        raise MalformedError(f"cannot add to {path}: save it as UTF-8") from None
    except MalformedError as error:
        raise MalformedError(f"cannot add to {path}: {error}") from None


def _replace(files: list[tuple[Path, bytes | None, bytes | None]]) -> None:
    """Each file comes with what it held and what it should hold, or None if it stays."""
    changing = [(path.resolve(), old, new) for path, old, new in files if new is not None]
    for path, old, _ in changing:
        if (path.read_bytes() if path.exists() else None) != old:
            raise ConflictError(f"{path} was edited during the capture, so nothing was written; try again")
        if not os.access(path.parent, os.W_OK) or (old is not None and not os.access(path, os.W_OK)):
            raise SpangateError(f"{path} cannot be written, so nothing was")
    for path, old, new in changing:
        disk.write_atomically(path, new, 0o666 if old is None else path.stat().st_mode & 0o777)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Two captures at once would each write a version that lacks the other's task."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
