"""Flip one bit of a store, and ask again: each answer must be as before, or an error that names the file."""

import logging
import os
import random
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks import workload
from spangate.app import loading, operations
from spangate.app.canary_service import CanaryService
from spangate.canary.canary import Declaration
from spangate.canary.registry import Registry
from spangate.contract.load import parse
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.ingest.files import Record
from spangate.ingest.otlp.batch import Request
from spangate.ingest.otlp.schema import Signal
from spangate.maintenance import inspection
from spangate.store import outcomes
from spangate.store import table as delta_table
from spangate.store.log import Segment
from spangate.store.store import Store
from spangate.trajectory import builder
from spangate.trajectory.build_config import BuildConfig

CONTRACT = parse(workload.CONTRACT + "gates: [{id: outcome, metric: verified_completion, min: 0.3}]")
# One release passes, one has a run that breaks a blocker, and one has too many failed outcomes.
VERDICTS = {"good": "pass", "deletes": "fail", "flaky": "fail"}
_RUNS = 16
_CONFIG = BuildConfig.model_validate({"prices": {"large": {"input": 3, "output": 15}}})
_TABLES = ("spans", "runs", "steps", "outcomes", "findings", "scores", "decisions", "canary_events")


@dataclass(frozen=True)
class Flip:
    file: str
    bit: int
    # right, error, or what went wrong.
    result: str
    found_by_check: bool


@mock.patch.object(delta_table, "_CHECKPOINT_EVERY", 4)
def fill(path: Path) -> None:
    """A store that has been gated, with a checkpoint, an aborted canary, and spans that are not yet built."""
    store, start = Store(path), time.time_ns()
    builder.adopt(store, _CONFIG)

    def ingest(release: str, numbers: range, store: Store = store, deletes: bool = False) -> None:
        tool = {numbers[len(numbers) // 2]: "delete_order"} if deletes else {}
        spans = [span for n in numbers for span in workload.run_spans(n, start + n * 10**6, tool.get(n, "notify"))]
        loading.ingest(store, [Record("", 0, Request(Signal.SPANS, workload.request_of(spans, release)))])

    for index, release in enumerate(VERDICTS):
        ingest(release, numbers := range(index * _RUNS, (index + 1) * _RUNS), deletes=release == "deletes")
        operations.refresh(store)
        passed = {f"run-{number}": release != "flaky" or number % 8 == 0 for number in numbers}
        reported = [{"run_id": run_id, "check": "goal_state", "passed": each} for run_id, each in passed.items()]
        loading.load_outcomes(store, [outcomes.parse(outcome, "flips") for outcome in reported])
    loading.load_outcomes(store, [outcomes.parse({"run_id": "run-0", "check": "tone", "passed": True}, "flips")])
    gated = {release: _gate(store, release) for release in VERDICTS}
    assert {release: answer[0] for release, answer in gated.items()} == VERDICTS, gated
    registry = Registry(store)
    registry.declare("c", Declaration(contract=CONTRACT.name, release="deletes"), {CONTRACT.name: CONTRACT})
    registry.abort("c", [Reason("manual", "abort", "manual", "It deletes orders.")])
    shutil.copytree(path, path.with_name("built"))
    # A killed server's log, of which one record is all that keeps the good release from passing.
    received, segment = Store(path.with_name("received")), Segment(store.log_folder)
    for number in range(102, 105):
        ingest("good", range(number, number + 1), received, deletes=number == 103)
    for name in received["spans"].snapshot().files:
        segment.append({"spans": received["spans"].read(name)})
    shutil.copytree(path, path.with_name("killed"))
    segment.remove()
    ingest("later", range(100, 102))


def flips(folder: Path, count: int, seed: int = 0) -> Iterator[Flip]:
    """A tenth hit a write-ahead log, and the others each kind of file equally often.

    A quarter of those stores have spans to build, and half of all have no stored results.
    """
    fill(folder / "waiting")
    chance, copy = random.Random(seed), folder / "copy"
    expected: dict[tuple[str, str], object] = {}

    def fresh(template: str) -> Path:
        shutil.rmtree(copy, ignore_errors=True)
        # No file of a store is changed in place, so a copy can share them.
        return Path(shutil.copytree(folder / template, copy, copy_function=os.link))

    for _ in range(count):
        template, release = chance.choice(["waiting", *["built"] * 3]), chance.choice(list(VERDICTS))
        file = chance.choice(chance.choice(_by_kind(folder / template)))
        if chance.random() < 0.1:
            (segment,) = (folder / "killed/log").glob("*.log")
            template, release, file = "killed", "good", f"log/{segment.name}"
        table = file.partition("/")[0]
        questions: dict[str, Callable[[Store], object]] = {
            release: lambda store, release=release: _gate(store, release),
            "canaries": lambda store: CanaryService(store).listing(),
        }
        if table in _TABLES:
            questions = {table: lambda store, table=table: _digest(store, table), **questions}
        for name, ask in questions.items():
            if (template, name) not in expected:
                expected[template, name] = ask(Store(fresh(template)))
        data = bytearray((fresh(template) / file).read_bytes())
        bit = chance.randrange(8 * len(data))
        data[bit // 8] ^= 1 << bit % 8
        (copy / file).unlink()
        (copy / file).write_bytes(data)
        if chance.random() < 0.5 and table != "results":
            shutil.rmtree(copy / "results")
        # A log is read only when it is committed, and other damage may be gone after a question.
        found = table != "log" and _is_found(copy)
        # The gate adds rows to some tables, and whichever comes first repairs the others.
        order = list(questions) if table in ("findings", "scores", "decisions") or bit % 2 else list(questions)[::-1]
        results = {_judged(questions[name], copy, expected[template, name], file) for name in order}
        found = found or (table == "log" and _is_found(copy))
        yield Flip(file, bit, max(results, key=lambda result: {"right": 0, "error": 1}.get(result, 2)), found)


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    logging.getLogger("spangate").setLevel(logging.ERROR)
    kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
    wrong = []
    for flip in flips(folder, int(1000 * scale)):
        is_wrong = flip.result not in ("right", "error")
        wrong += [flip] if is_wrong else []
        for kind in (_kind(flip.file).rpartition(" in ")[0] or flip.file, "all"):
            kinds[kind].update(["flips", "wrong" if is_wrong else flip.result, *["found"] * flip.found_by_check])
    for kind, n in sorted(kinds.items()):
        answers = f"{n['right']} right, {n['error']} errors, {n['wrong']} wrong"
        yield kind, f"{n['flips']} flips: {answers}; store check found {n['found']}"
    assert not wrong, wrong


def _gate(store: Store, release: str) -> tuple[str, object]:
    """A gate that does not pass, and says that a damaged log lost evidence, counts as an error."""
    report = operations.gate(store, operations.GateRequest(contract=CONTRACT, release=release))
    if report["decision"] != "pass" and ".damaged" in str(report):
        raise SpangateError(str(report))
    return report["decision"], (report["runs"], report["gates"])


def _digest(store: Store, table: str) -> object:
    """Of every value. A rebuild gives runs a new revision."""
    query = f"SELECT count(*), bit_xor(hash(t)) FROM (SELECT COLUMNS(lambda c: c != 'revision') FROM {table}) t"
    with operations.connect(store, query) as db:
        return db.execute(query).fetchone()


def _judged(ask: Callable[[Store], object], path: Path, expected: object, file: str) -> str:
    try:
        answer = ask(Store(path, create=False))
    except SpangateError as error:
        # A damaged log is kept under another suffix.
        name = Path(file).name.removesuffix(".log")
        return "error" if name in str(error) else f"an error that does not name the file: {error}"
    except Exception as error:
        return f"a crash: {error!r}"
    return "right" if answer == expected else f"{answer} in place of {expected}"


def _is_found(path: Path) -> bool:
    try:
        return not inspection.check(Store(path, create=False))["ok"]
    except SpangateError:
        return True


def _by_kind(store: Path) -> list[list[str]]:
    kinds = defaultdict(list)
    for path in sorted(store.rglob("*")):
        if path.is_file() and path.stat().st_size and not path.name.startswith("."):
            kinds[_kind(name := str(path.relative_to(store)))].append(name)
    unused = [kind for kind, files in kinds.items() if kind.startswith("commits") and len(files) == 1]
    kinds["commits in empty tables"] = [file for kind in unused for file in kinds.pop(kind)]
    return [files for _, files in sorted(kinds.items())]


def _kind(file: str) -> str:
    table, _, name = file.partition("/")
    if not name:
        return file
    if "checkpoint" in name:
        return f"{'checkpoints' if name.endswith('.parquet') else '_last_checkpoint'} in {table}"
    if table == "log":
        return "write-ahead logs in log"
    if table == "results":
        return "stored results in results"
    return f"{'commits' if name.endswith('.json') else 'data files'} in {table}"
