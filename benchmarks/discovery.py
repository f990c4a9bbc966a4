"""How long `spangate discover` takes, and how well its conditions predict failures on tasks that it did not see.

    python -m benchmarks.discovery TRACES OUTCOMES [--runs 100000]

With `--runs`, it also times the command on that many copies of those runs. `python -m benchmarks discover` times it on
synthetic ones.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import ingest, large_store
from spangate.app import operations
from spangate.insight.discovery import conditions, reading
from spangate.scoring.selection import EVERYTHING
from spangate.store.store import Store

SPLITS = 200
_COMMAND = [sys.executable, "-m", "spangate"]


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    large_store.build(folder, int(100_000 * scale))
    yield from timed(folder / "store")


def timed(store: Path) -> Iterator[tuple[str, str]]:
    """The first call also matches the outcomes with their runs, and stores that."""
    for case in ("first", "again"):
        started, command = time.monotonic(), [*_COMMAND, "discover", "--store", str(store), "--format", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            report = json.load(process.stdout)
            used = os.wait4(process.pid, 0)[2]
        spent = f"{used.ru_utime + used.ru_stime:.1f} CPU-s, {time.monotonic() - started:.1f} s"
        yield f"{report['runs']:,} runs, {case}", f"{spent}, {used.ru_maxrss // 1024} MB"


def predictions(store: Store) -> Iterator[tuple[str, str]]:
    """A run is predicted to fail if it meets a proposed condition. Confirming one looks at the unseen half."""
    operations.refresh(store)
    seen = reading.examine(store, EVERYTHING)
    searches = [next(conditions.search(seen, split)) for split in range(SPLITS)]
    names = ("runs", "failed", "other_runs", "other_failed")
    flagged, caught, others, missed = np.array([[len(each.unseen[name]) for each in searches] for name in names])
    failed, runs = caught + missed, flagged + others
    with np.errstate(invalid="ignore"):
        figures = {
            "precision": caught / flagged,
            "recall": caught / failed,
            "accuracy": (caught + others - missed) / runs,
            "accuracy of always saying failed": failed / runs,
            "balanced accuracy": (caught / failed + (others - missed) / (runs - failed)) / 2,
        }
    yield "proposed, in the command's split", "; ".join(searches[0].proposed)
    yield "confirmed, in the command's split", "; ".join(each.subject for each in searches[0].confirmed)
    yield "its unseen runs", f"{caught[0]} of {flagged[0]} flagged failed, and {missed[0]} of {others[0]} others"
    for name, values in figures.items():
        low, median, high = np.nanquantile(values, [0.05, 0.5, 0.95])
        yield name, f"{values[0]:.2f}; over {SPLITS} splits, median {median:.2f}, 5% to 95% {low:.2f} to {high:.2f}"
    yield "splits that confirm a condition", f"{sum(bool(each.confirmed) for each in searches)} of {SPLITS}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.discovery")
    parser.add_argument("traces")
    parser.add_argument("outcomes")
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "store"
        for command, file in (("ingest", options.traces), ("outcomes", options.outcomes)):
            subprocess.run([*_COMMAND, command, file, "--store", str(path)], check=True)
        store = Store(path)
        rows = list(predictions(store))
        if options.runs:
            large_store.multiply(store, options.runs // ingest.rows(store, "runs") - 1)
            rows += timed(path)
    for case, figures in rows:
        print(f"  {case:<36} {figures}")


if __name__ == "__main__":
    main()
