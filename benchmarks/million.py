"""Gates, scorecards and web pages on a store of a million scored runs.

`python -m benchmarks.million FOLDER [SCALE] [PART...]` keeps the store in that folder, and builds it only the first
time. The parts are `commands`, `pages` and `traffic`.
"""

import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks import ingest, large_store, measure
from spangate.server import child
from spangate.server.web.console import ready_queries
from spangate.store.store import Store

Figures = Iterator[tuple[str, str]]
_ROUNDS, _RUNS_A_SECOND = 10, 20
_AGAINST_V1 = ("--release", "v2", "--baseline", "v1")
# In this order: the first of each kind evaluates the runs, and the next finds their results stored.
COMMANDS = {
    "first gate, v2 against v1": ("gate", *_AGAINST_V1),
    "gate, v2 against v1": ("gate", *_AGAINST_V1),
    "first full scorecard": ("score",),
    "full scorecard": ("score",),
    "full scorecard by tenant": ("score", "--by", "tenant"),
}
PAGES = {
    "home": "/",
    "agent's trends": "/agents/support-agent",
    "release v2, against v1": "/releases/v2",
    "aborted canary": "/canaries/v3",
    "open canary": "/canaries/v4",
    "runs": "/runs",
    "runs, filtered, page 20": "/runs?release=v1&rule=first&label=tenant%3D19&outcome=failed&since=30d&page=20",
    "runs, the slowest first": "/runs?sort=-duration",
    "runs, by tool": "/runs?tool=notify",
    "runs, by text": "/runs?q=A-1234",
    "conversation": "/conversations/run-99c3",
    "run": "/runs/run-99",
    "run, raw spans": "/runs/run-99?view=spans",
    "run, beside a passing one": "/runs/run-99?view=compare",
    "changes, v2 against v1": "/changes?release=v2&baseline=v1",
    "patterns": "/patterns",
    "review": "/review",
    "review, one run": "/review?run=run-99",
    "SQL console": "/sql",
}
# It decides the gate again, so it takes as long as the command.
_PREVIEW = {"release v2, its gate as of now": "/releases/v2?view=now&baseline=v1"}
# What a page holds while a part of it is still being computed.
_UNFINISHED = re.compile(r'<span class="spinner"')
# A process inherits the peak memory of the one that starts it, so a small one stands between.
_METER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, used.ru_utime + used.ru_stime, used.ru_maxrss // 1024)
"""


def run(folder: Path, scale: float, parts: tuple[str, ...] = ()) -> Figures:
    if not (folder / "store").exists():
        started = time.monotonic()
        large_store.build(folder, int(1_000_000 * scale))
        yield "making the store", f"{time.monotonic() - started:.0f} s"
    yield "runs in the store", f"{ingest.rows(Store(folder / 'store'), 'runs'):,}"
    for part in (commands, pages, traffic):
        if part.__name__ in parts or not parts:
            yield from part(folder)


def commands(folder: Path) -> Figures:
    """Each in a new process, with its start."""
    for name, words in COMMANDS.items():
        command = [sys.executable, "-m", "spangate", *words, "--store", folder / "store"]
        command += ["--rules", folder / large_store.RULES_FILE]
        started = time.monotonic()
        code, cpu_s, peak_mb = subprocess.check_output([sys.executable, "-c", _METER, *command], text=True).split()
        assert code in ("0", "1", "3"), f"{name} exited with {code}"
        yield name, f"{time.monotonic() - started:.1f} s ({float(cpu_s):.1f} CPU-s), {int(peak_mb):,} MB"


def pages(folder: Path) -> Figures:
    """Each as the first that a new server is asked for, and then again."""
    for name, address in (PAGES | _PREVIEW).items():
        with large_store.serving(folder) as server:
            with measure.usage(server.process.pid) as used:
                first = _until_whole(server, address)
            later = _spread([_load(server, address)[0] for _ in range(_ROUNDS)])
        whole = f"whole after {used.wall_s:.1f} s ({used.cpu_s:.1f} CPU-s), {used.peak_mb:,} MB"
        yield name, f"first {first:.2f} s, {whole}; later {later}"
    with large_store.serving(folder) as server:
        for title, query in ready_queries().items():
            with measure.usage(server.process.pid) as used:
                response = server.client.post("/sql", data={"query": query}, headers={"Origin": server.http})
            stopped = "the query ran for more than" in response.text
            ending = "stopped after " if stopped else "" if response.is_success else "refused after "
            yield f"SQL: {title}", f"{ending}{used.wall_s:.2f} s ({used.cpu_s:.1f} CPU-s)"


def traffic(folder: Path) -> Figures:
    """Every page in turn on one server, while runs arrive."""
    with large_store.serving(folder) as server:
        for address in PAGES.values():
            _until_whole(server, address)
        stop = threading.Event()
        (sender := threading.Thread(target=_send_until, args=(server, stop))).start()
        try:
            rounds = [[_load(server, address, 0.2)[0] for address in PAGES.values()] for _ in range(_ROUNDS)]
        finally:
            stop.set()
            sender.join()
        for name, times in zip(PAGES, zip(*rounds, strict=True), strict=True):
            yield f"while runs arrive: {name}", _spread(list(times))
        yield "the server's peak memory", f"{measure.megabytes(server.process.pid):,} MB"


def _send_until(server: child.Child, stop: threading.Event) -> None:
    for first in count(time.time_ns() // 1000, _RUNS_A_SECOND):
        large_store.send(server, "v4", range(first, first + _RUNS_A_SECOND))
        if stop.wait(1):
            return


def _load(server: child.Child, address: str, pause_s: float = 0) -> tuple[float, str]:
    time.sleep(pause_s)
    started = time.monotonic()
    page = server.client.get(address).raise_for_status().text
    return time.monotonic() - started, page


def _until_whole(server: child.Child, address: str) -> float:
    """Returns the time to the first answer."""
    deadline = time.monotonic() + 300
    first, page = _load(server, address)
    while _UNFINISHED.search(page):
        assert time.monotonic() < deadline, f"{address} was never whole"
        page = _load(server, address, 0.1)[1]
    return first


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"


if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for case, figures in run(kept, float(sys.argv[2]) if sys.argv[2:] else 1, tuple(sys.argv[3:])):
        print(f"{case:<54} {figures}", flush=True)
