"""How well `spangate diff` finds planted regressions, how often it finds one where there is none, and how fast.

    python -m benchmarks.changes FOLDER [planted] [halves] [recorded] [speed]

FOLDER has OTLP for tau-bench's 200 airline runs of gpt-4o, in `tau-airline/gpt-4o.otlp.jsonl.gz`, and for
tau2-bench's 100 runs each of gpt-4.1 and its fine-tune, in `tau2-sft/gpt-4.1.otlp.jsonl.gz` and beside it.
"""

import argparse
import gzip
import io
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import large_store
from benchmarks.regressions import REGRESSIONS, Run, Span, definitions
from spangate.app import diffing, loading, operations
from spangate.cli.render.diff_view import figures
from spangate.ingest import files
from spangate.insight.changes import diff
from spangate.insight.changes.runs import StoredRuns
from spangate.insight.changes.titles import title
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.store import Store

AIRLINE, BASE, TUNED = "tau-airline/gpt-4o", "tau2-sft/gpt-4.1", "tau2-sft/gpt-4.1-sft"
_MESSAGES = ("gen_ai.input.messages", "gen_ai.output.messages")
_TYPES = {str: "stringValue", int: "intValue", float: "doubleValue"}


def planted(data: Path, folder: Path, options: argparse.Namespace) -> Iterator[str]:
    """The two sides are different recorded runs, so they differ by chance as well."""
    chance, store = random.Random(options.seed), Store(folder / "planted")
    airline, timed = (_runs(data, name, chance) for name in (AIRLINE, BASE))
    chance.shuffle(timed)
    trials = chance.sample(range(4), 2)
    sides = {
        False: [[run for run in airline if (run.root["eval.trial"] in trials) == own] for own in (False, True)],
        True: [timed[::2], timed[1::2]],
    }
    for needs_usage, (baseline, _) in sides.items():
        _load(store, baseline, f"baseline {needs_usage}", chance)
    found = 0
    for name, regression in REGRESSIONS.items():
        runs = deepcopy(sides[regression.needs_usage][1])
        for run in chance.sample(runs, round(regression.share * len(runs))):
            regression.edit(run)
        _load(store, runs, name, chance)
        request = diffing.DiffRequest(release=name, baseline=f"baseline {regression.needs_usage}")
        changes = diffing.report(store, request)["changes"]
        hits = [each["kind"] in regression.kinds.split() and regression.subject in each["subject"] for each in changes]
        found += any(hits[:3])
        place = f"{hits.index(True) + 1} of {len(changes)}" if any(hits) else "missed"
        yield f"{name:<32}{place:<9}{'; '.join(map(title, changes[:3]))}"
    yield f"{found} of {len(REGRESSIONS)} are among the first three"


class _Halved(StoredRuns):
    """One release's runs, dealt at random to the releases "a" and "b"."""

    def __init__(self, store: Store, release: str, by: str, chance: np.random.Generator) -> None:
        super().__init__(store)
        self._runs, self._by, self._chance = super().selected(EVERYTHING).filter(release=release), by, chance

    def selected(self, selection: Selection) -> pl.DataFrame:
        groups, places = np.unique(self._runs[self._by].to_numpy(), return_inverse=True)
        return self._runs.with_columns(release=np.where(self._chance.permutation(len(groups)) % 2, "a", "b")[places])


def halves(data: Path, folder: Path, options: argparse.Namespace) -> Iterator[str]:
    store, chance = _recorded_store(data, folder), np.random.default_rng(options.seed)
    for release, by in (("gpt-4o", "number"), ("gpt-4o", "task_id"), ("gpt-4.1", "number"), ("gpt-4.1-sft", "number")):
        stored = _Halved(store, release, by, chance)
        reports = (diff.compare(stored, EVERYTHING, "a", "b", diffing.MOST_RUNS).report for _ in range(options.splits))
        wrong = sum(bool(report["changes"]) for report in reports)
        yield f"{release}, split by {'run' if by == 'number' else 'task'}: {wrong} of {options.splits} show a change"


def recorded(data: Path, folder: Path, _: argparse.Namespace) -> Iterator[str]:
    request = diffing.DiffRequest(release="gpt-4.1-sft", baseline="gpt-4.1")
    report = diffing.report(_recorded_store(data, folder), request)
    yield from report["notes"]
    for change in report["changes"]:
        yield f"{title(change)}: {figures(change)}"
        yield from (f"    with {title(each)}: {figures(each)}" for each in change["folded"])


def speed(data: Path, folder: Path, options: argparse.Namespace) -> Iterator[str]:
    """The whole command, in a new process, on copies of tau2-bench's runs."""
    if not (path := folder / f"copies-{options.runs}").exists():
        large_store.multiply(_ingested(Store(path), data, BASE, TUNED), options.runs // 200 - 1)
    command = ["diff", "--store", str(path), "--release", "gpt-4.1-sft", "--baseline", "gpt-4.1", "--format", "json"]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run([sys.executable, "-m", "spangate", *command], stdout=subprocess.PIPE, check=True)
    after, report = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    yield (
        f"{sum(side['compared'] for side in report['runs'].values()):,} runs compared: {cpu_s:.1f} CPU-s, "
        f"{time.monotonic() - started:.1f} s at a load of {os.getloadavg()[0]:.0f}, {after.ru_maxrss // 1024} MB"
    )


def _recorded_store(data: Path, folder: Path) -> Store:
    path = folder / "recorded"
    return Store(path) if path.exists() else _ingested(Store(path), data, AIRLINE, BASE, TUNED)


def _ingested(store: Store, data: Path, *names: str) -> Store:
    for name in names:
        with (data / f"{name}.otlp.jsonl.gz").open("rb") as file:
            loading.ingest(store, files.records(file))
    operations.refresh(store)
    return store


def _runs(data: Path, name: str, chance: random.Random) -> list[Run]:
    """Messages are dropped, since they repeat the calls and would contradict an edit. Tool definitions are added."""
    runs = []
    with gzip.open(data / f"{name}.otlp.jsonl.gz", "rt") as lines:
        for line in lines:
            *steps, root = map(_span, json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"])
            for step in steps:
                step.attributes = {key: value for key, value in step.attributes.items() if key not in _MESSAGES}
            runs.append(run := Run(root.attributes, steps, chance))
            run.model_calls()[0].attributes["gen_ai.tool.definitions"] = definitions("Get a user.")
    return runs


def _span(span: dict[str, Any]) -> Span:
    given = {pair["key"]: pair["value"] for pair in span["attributes"]}
    attributes = {
        key: kind(value[name]) for key, value in given.items() for kind, name in _TYPES.items() if name in value
    }
    seconds = (int(span["endTimeUnixNano"]) - int(span["startTimeUnixNano"])) / 1e9
    return Span(attributes, seconds, span["status"].get("message"))


def _load(store: Store, runs: Sequence[Run], release: str, chance: random.Random) -> None:
    lines = []
    for run in runs:
        trace, root, spans = chance.randbytes(16).hex(), chance.randbytes(8).hex(), []
        now = start = 1_750_000_000 * 10**9 + len(lines) * 10**12
        for step in run.steps:
            ids = {"traceId": trace, "spanId": chance.randbytes(8).hex(), "parentSpanId": root}
            spans.append(ids | _encoded(step, now, now := now + round(step.seconds * 1e9)))
        top = Span(run.root | {"eval.run.id": f"{release}/{run.root['eval.run.id']}"}, 0)
        spans.append({"traceId": trace, "spanId": root} | _encoded(top, start, now))
        source = {"attributes": _pairs({"service.name": "agent", "service.version": release})}
        lines.append(json.dumps({"resourceSpans": [{"resource": source, "scopeSpans": [{"spans": spans}]}]}))
    loading.ingest(store, files.records(io.BufferedReader(io.BytesIO("\n".join(lines).encode()))))


def _encoded(span: Span, start: int, end: int) -> dict[str, Any]:
    return {
        "name": span.attributes["gen_ai.operation.name"],
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(end),
        "attributes": _pairs(span.attributes),
        "status": {"code": 2, "message": span.error} if span.error else {},
    }


def _pairs(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {_TYPES[type(value)]: value}} for key, value in attributes.items()]


if __name__ == "__main__":
    measures = {each.__name__: each for each in (planted, halves, recorded, speed)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changes")
    parser.add_argument("data", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(measures)}; all by default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--splits", type=int, default=100, help="how many times each release is halved")
    parser.add_argument("--runs", type=int, default=100_000, help="in the store whose speed is measured")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores here, and use them again")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for measure in chosen.names or measures:
            print(f"\n{measure}")
            place = Path(scratch) if measure == "planted" else chosen.keep or Path(scratch)
            for line in measures[measure](chosen.data, place, chosen):
                print(f"  {line}", flush=True)
