"""A store grown to a million runs: the server's memory on the way, and each job's cost at a tenth and at the end."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import copies, ingest, measure, workload
from spangate.server import child
from spangate.store.store import Store

_ORIGINALS = 5000
_NEW_RUNS, _ROUNDS = 500, 7
RULES = workload.CONTRACT + "canary: {settle: 1s, max_run_time: 1s, abort_on: [{metric: rules.first, max: 0.05}]}"


def grow(folder: Path, runs: int) -> Iterator[tuple[str, str]]:
    """Leaves the store in `large`, a copy of its first tenth in `small`, and its contract in `bench.yaml`."""
    store = Store(folder / "large")
    (rules := folder / "bench.yaml").write_text(RULES)
    originals = min(_ORIGINALS, runs // 10)
    parse = workload.ExportTraceServiceRequest.FromString
    templates = [copies.template(parse(request)) for request in workload.requests(originals, 512)]
    each_tenth, held = runs // 10 // originals, []
    with (
        child.running(store.path, "--rules", rules, log=subprocess.DEVNULL) as server,
        measure.usage(server.process.pid) as used,
    ):
        for tenth in range(10):
            for number in range(tenth * each_tenth, (tenth + 1) * each_tenth):
                ingest.over_grpc(server, copies.copy(templates, number), 4)
                checks = [
                    {"run_id": copies.run_id(f"run-{n}", number), "check": "goal_state", "passed": n % 50 > 0}
                    for n in range(originals)
                ]
                _until(lambda checks=checks: server.client.post("/api/outcomes", json=checks).is_success)
            held.append(measure.megabytes(server.process.pid, "VmRSS"))
            if tenth == 0:
                ingest.wait_until_queryable(store, scored=True)
                with store.lock("derive"):
                    shutil.copytree(store.path, folder / "small")
        ingest.wait_until_queryable(store, scored=True)
    spans = ingest.rows(store, "spans")
    yield f"server through {spans:,} spans, five rules live", str(measure.Ingest(spans, used, ingest.disk_bytes(store)))
    yield "its memory after each tenth", f"{', '.join(map(str, held))} MB"


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    yield from grow(folder, int(1_000_000 * scale))
    yield from compare(folder)


def compare(folder: Path) -> Iterator[tuple[str, str]]:
    for size in ("small", "large"):
        store, rules = Store(folder / size), folder / "bench.yaml"
        runs = f"{ingest.rows(store, 'runs'):,} runs"
        with child.running(store.path, "--rules", rules, log=subprocess.DEVNULL) as server:
            for case, job in (
                (f"{_NEW_RUNS} new runs scored", _score_new_runs),
                ("one run looked up", _look_up),
                (f"a canary aborted on {_NEW_RUNS} runs", _abort_a_canary),
            ):
                yield f"{runs}: {case}", _median(server, [job(server, store, turn) for turn in range(_ROUNDS)])


def _median(server: child.Child, rounds: list[Callable[[], None]]) -> str:
    """The first round also pays for reading the keys of a store that the server has just opened."""
    costs = []
    for job in rounds:
        with measure.usage(server.process.pid) as used:
            job()
        costs.append(used)
    wall_s, cpu_s = (statistics.median(getattr(used, name) for used in costs[1:]) for name in ("wall_s", "cpu_s"))
    return f"{wall_s:.2f} s, {cpu_s:.2f} CPU-s; the first time {costs[0].wall_s:.2f} s"


def _new_runs(release: str, turn: int) -> bytes:
    numbers = range(10**9 + turn * _NEW_RUNS, 10**9 + (turn + 1) * _NEW_RUNS)
    return workload.request_of([span for n in numbers for span in workload.run_spans(n, time.time_ns())], release)


def _score_new_runs(server: child.Child, store: Store, turn: int) -> Callable[[], None]:
    request = _new_runs("v1", turn)

    def job() -> None:
        wanted = ingest.rows(store, "scores") + _NEW_RUNS
        ingest.over_grpc(server, [request], 1)
        _until(lambda: ingest.rows(store, "scores") >= wanted)

    return job


def _look_up(server: child.Child, store: Store, turn: int) -> Callable[[], None]:
    def job() -> None:
        server.client.get("/api/run", params={"id": copies.run_id(f"run-{99 + turn}", 0)}).raise_for_status()

    return job


def _abort_a_canary(server: child.Child, store: Store, turn: int) -> Callable[[], None]:
    """One run in five breaks a rule whose limit is one in twenty, so it takes a statistical test to abort."""
    release = f"canary-{turn}"

    def job() -> None:
        url = f"/api/canaries/{release}"
        server.client.put(url, json={"contract": "bench", "release": release}).raise_for_status()
        first = 2 * 10**9 + 100 * _NEW_RUNS * turn
        numbers = [first + 100 * n + (99 if n % 5 == 0 else 0) for n in range(_NEW_RUNS)]
        spans = [span for n in numbers for span in workload.run_spans(n, time.time_ns())]
        ingest.over_grpc(server, [workload.request_of(spans, release)], 1)
        _until(lambda: server.client.get(url).json()["decision"] == "abort")

    return job


def _until(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not done():
        assert time.monotonic() < deadline, "the server did not get there"
        time.sleep(0.05)
