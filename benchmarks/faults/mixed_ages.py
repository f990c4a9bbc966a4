"""Copies of a store whose parts come from different moments of its life, as `cp` beside a server makes them.

A copy is as new as its newest table. It must give the answer of a whole store of that age, or an error.
"""

import logging
import os
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

from benchmarks import workload
from spangate.app import loading, operations
from spangate.canary.canary import Declaration
from spangate.canary.registry import Registry
from spangate.contract.load import parse
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.ingest.files import Record
from spangate.ingest.otlp.batch import Request
from spangate.ingest.otlp.schema import Signal
from spangate.maintenance import erasure, inspection
from spangate.scoring.live import LiveScorer
from spangate.store import ages, compaction, outcomes
from spangate.store.schemas import TABLES
from spangate.store.store import Store

_CONTRACT = parse("""
contract: bench
rules: [{id: no-deletes, severity: blocker, forbid_tools: delete_order}]
outcome: {require: [goal_state]}
gates: [{metric: verified_completion, min: 0.1}]
""")
_START_NS = time.time_ns()
_LOG = "_delta_log"
_CHANGING = ["spans", "outcomes", "runs", "steps", "findings", "scores", "decisions", "canary_events", "results"]


def _receive(store: Store, *numbers: int, tool: str = "notify", spans: slice = slice(None)) -> None:
    """A commit for each run. As a receiver does, it builds nothing."""
    for number in numbers:
        request = workload.request_of(list(workload.run_spans(number, _START_NS + number * 10**9, tool))[spans])
        loading.ingest(store, [Record("", 0, Request(Signal.SPANS, request))])


def _report(store: Store, *numbers: int, passed: bool = True) -> None:
    for number in numbers:
        outcome = {"run_id": f"run-{number}", "check": "goal_state", "passed": passed}
        loading.load_outcomes(store, [outcomes.parse(outcome, "bench")])


def _score(store: Store) -> None:
    operations.refresh(store)
    LiveScorer(store, _CONTRACT).catch_up()


def _gate(store: Store) -> dict:
    return operations.gate(store, operations.GateRequest(contract=_CONTRACT, release="v1"))


def _compact(store: Store) -> None:
    compaction.compact(store)
    compaction.vacuum(store, keep_s=0)


def _erase(store: Store) -> None:
    with mock.patch.object(erasure, "PAUSE_S", 0):
        erasure.erase(store, ["run-9"], None)


_LIFE: list[Callable[[Store], object]] = [
    lambda store: _receive(store, *range(6)),
    lambda store: _report(store, *range(6)),
    _score,
    lambda store: Registry(store).declare("canary", Declaration(contract="bench", release="v1"), {"bench": _CONTRACT}),
    _gate,
    lambda store: _receive(store, 6, 7, 8),
    lambda store: _report(store, 6, 7, 8),
    # The run's top span comes before its forbidden call.
    lambda store: _receive(store, 9, tool="delete_order", spans=slice(8, None)),
    _score,
    lambda store: _receive(store, 9, tool="delete_order", spans=slice(8)),
    _score,
    lambda store: Registry(store).abort("canary", [Reason("manual", "abort", "manual", "it deletes")]),
    lambda store: _report(store, 9, 2, passed=False),
    _gate,
    _compact,
    _erase,
    lambda store: _receive(store, 10, 11),
    lambda store: _report(store, 10, 11),
    _score,
    _gate,
]
# What happens to a copy before anyone looks. The last takes an old table past the version that the others saw.
_AFTERWARDS: list[Callable[[Store], object]] = [
    lambda store: None,
    lambda store: (_receive(store, 20, tool="delete_order"), _report(store, 20)),
    lambda store: (_receive(store, *range(21, 26)), _report(store, *range(21, 26))),
]


@dataclass(frozen=True)
class Answer:
    decision: str
    runs: int
    gates: list[tuple[str, str, str]]
    canaries: list[str]
    # What a server records of each run: whether it is verified, whether it passed, and its number of findings.
    scores: dict[str, tuple[bool, bool, int]]


def _rows(store: Store, table: str) -> list[dict]:
    return [row for name in store[table].snapshot().files for row in store[table].read(name).to_pylist()]


def _answer(folder: Path, afterwards: int) -> Answer:
    _AFTERWARDS[afterwards](Store(folder))
    store = Store(folder)
    _score(store)
    found = Counter((row["run_id"], row["scored_at"]) for row in _rows(store, "findings"))
    scores = {
        row["run_id"]: (row["verified"], row["passed"], found[row["run_id"], row["scored_at"]])
        for row in sorted(_rows(store, "scores"), key=lambda row: row["scored_at"])
    }
    report = _gate(store)
    gates = [(each["id"], each["decision"], each["reason"]) for each in report["gates"]]
    canaries = [canary.to_json()["decision"] for canary in Registry(store).all()]
    return Answer(report["decision"], report["runs"], gates, canaries, scores)


def _link(source: Path, target: Path, *without: str) -> None:
    """No file of a store is changed in place, so a copy can share them."""
    if source.exists():
        ignore = shutil.ignore_patterns("*lock", *without)
        shutil.copytree(source, target, ignore=ignore, copy_function=os.link, dirs_exist_ok=True)


def _draw(chance: random.Random) -> dict[str, int]:
    """The age of each table's data files and of its log, of the stored results, and under "" of the notes."""
    age, other = chance.sample(range(len(_LIFE)), 2)
    drawn = dict.fromkeys(["", "results", *TABLES], age)
    match chance.choice(["one part", "some parts", "derived parts", "in order", "log apart"]):
        case "one part":
            drawn[chance.choice(_CHANGING)] = other
        case "some parts":
            drawn |= {part: chance.choice([age, other]) for part in drawn}
        case "derived parts":
            drawn |= {part: chance.randint(0, age) for part in chance.sample(ages.DERIVED, chance.randint(1, 4))}
            drawn["results"] = other
        case "in order":
            moments = sorted(min(age + chance.randrange(4), len(_LIFE) - 1) for _ in drawn)
            drawn = dict(zip(chance.sample(list(drawn), len(drawn)), moments, strict=True))
        case "log apart":
            table = chance.choice(_CHANGING[:-1])
            return (
                {f"{name}/{_LOG}": age for name in TABLES} | drawn | {chance.choice([table, f"{table}/{_LOG}"]): other}
            )
    return drawn | {f"{name}/{_LOG}": drawn[name] for name in TABLES}


def try_copies(folder: Path, copies: int, seed: int) -> Iterator[str]:
    """`right`, `refused` or `wrong` for each copy. An answer adds its decision, and `mended` if a table was behind."""
    store, moments = Store(folder / "live"), [folder / str(age) for age in range(len(_LIFE))]
    for event, moment in zip(_LIFE, moments, strict=True):
        event(store)
        _link(store.path, moment)
    commits = [{name: len(list((moment / name / _LOG).glob("*.json"))) for name in TABLES} for moment in moments]

    @cache
    def whole(age: int, afterwards: int) -> Answer:
        _link(moments[age], copy := folder / f"whole-{age}-{afterwards}")
        return _answer(copy, afterwards)

    copy = folder / "copy"
    for number in range(copies):
        chance = random.Random(f"{seed} {number}")
        drawn, afterwards = _draw(chance), chance.randrange(len(_AFTERWARDS))
        for part, age in drawn.items():
            _link(moments[age] / part, copy / part, _LOG, *TABLES, "results")
        # A table is as new as the first moment at which it had all these commits.
        newest = max([each[name] for each in commits].index(commits[drawn[f"{name}/{_LOG}"]][name]) for name in TABLES)
        was_behind = bool(ages.behind(Store(copy).tables))
        try:
            found = _answer(copy, afterwards)
        except (SpangateError, FileNotFoundError):
            result = "wrong" if inspection.check(Store(copy))["ok"] else "refused"
        else:
            is_right = found == whole(newest, afterwards)
            # An erasure makes many commits, and a copy with only the first is a store in which it was interrupted.
            is_right = is_right or (
                _LIFE[newest] is _erase and found.decision == whole(newest - 1, afterwards).decision
            )
            result = "right" if is_right else "wrong"
            yield from [found.decision, *["mended"] * was_behind]
        if result == "wrong":
            print(f"copy {number} of seed {seed} is wrong: {drawn}, followed by {afterwards}")
        yield result
        shutil.rmtree(copy)


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    with mock.patch.object(logging.getLogger("spangate.maintenance.rebuilding"), "disabled", new=True):
        tally = Counter(try_copies(folder, int(1000 * scale), seed=1))
    yield "the right answer", f"{tally['right']}, of which {tally['mended']} after deriving older tables again"
    yield "their gates", ", ".join(f"{tally[each]} {each}" for each in ("pass", "fail", "inconclusive"))
    yield "an error, which store check also reports", str(tally["refused"])
    yield "a wrong answer", str(tally["wrong"])
