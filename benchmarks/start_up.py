"""How long a short command takes, which is nearly all spent on imports."""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workload
from spangate.server import child

_ROUNDS = 7
_QUERY = "SELECT count(*) FROM runs"


def run(folder: Path, _: float) -> Iterator[tuple[str, str]]:
    store = str(folder / "store")
    yield "--help", _timed("--help")
    yield "gate --help", _timed("gate", "--help")
    with (folder / "serve.log").open("wb") as log, child.running(store, log=log, own_settings=True) as server:
        for body in workload.requests(100, 512):
            headers = {"Content-Type": "application/x-protobuf"}
            server.client.post("/v1/traces", content=body, headers=headers).raise_for_status()
        yield "sql, through a server", _timed("sql", _QUERY, "--server", server.http)
        yield "canary list, through a server", _timed("canary", "list", "--server", server.http)
    yield "sql, on a store of 100 runs", _timed("sql", _QUERY, "--store", store)


def _timed(*arguments: str) -> str:
    """The best round, so that neither compiling bytecode nor another process counts."""
    cpu, wall = [], []
    for _ in range(_ROUNDS):
        used, started = _children_cpu(), time.monotonic()
        subprocess.run([sys.executable, "-m", "spangate", *arguments], check=True, stdout=subprocess.DEVNULL)
        cpu.append(_children_cpu() - used)
        wall.append(time.monotonic() - started)
    return f"{min(cpu):.2f} s of CPU, {min(wall):.2f} s in all"


def _children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
