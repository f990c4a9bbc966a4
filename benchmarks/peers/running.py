"""Measure each peer on the same workload as spangate."""

import json
import os
import pickle
import signal
import socket
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks import measure, workload

_HERE = Path(__file__).parent
_ENVIRONMENTS = Path(os.environ.get("SPANGATE_BENCH_PEERS") or _HERE.parent.parent / ".venv-peers")
_PORT = 5599
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_PORT": str(_PORT),
    "PHOENIX_WORKING_DIR": "data",
}
_SERVERS = {
    "mlflow": f"server --host 127.0.0.1 --port {_PORT} --workers 1 --backend-store-uri sqlite:///mlflow.db",
    "phoenix": "serve",
}


def available() -> bool:
    """Both servers reach out or listen widely, so the peers run only where there is nothing but loopback."""
    return _ENVIRONMENTS.is_dir() and [name for _, name in socket.if_nameindex()] == ["lo"]


def ingest(name: str, folder: Path, requests: list[bytes]) -> measure.Ingest:
    spans, headers = sum(map(workload.spans_in, requests)), {"content-type": "application/x-protobuf"}
    folder.mkdir()
    with (
        _running(name, folder) as pid,
        httpx.Client(base_url=f"http://127.0.0.1:{_PORT}", trust_env=False, timeout=600) as client,
    ):
        _wait(lambda: client.get("/health" if name == "mlflow" else "/healthz").is_success)
        (database,) = folder.rglob(f"{name}.db")
        empty = _size(database)
        with measure.usage(pid) as used:
            for request in requests:
                reply = client.post("/v1/traces", content=request, headers=headers | {"x-mlflow-experiment-id": "0"})
                reply.raise_for_status()
            _wait(lambda: _ask(database, "SELECT count(*) FROM spans") == spans)
        return measure.Ingest(spans, used, _size(database) - empty)


def score_with_pydantic_evals(requests: list[bytes]) -> tuple[float, dict[str, int]]:
    """The CPU time from these requests to verdicts, and how many runs break each rule."""
    command = [_ENVIRONMENTS / "pydantic-evals/bin/python", _HERE / "with_pydantic_evals.py"]
    cpu_s, broken = json.loads(subprocess.check_output(command, input=pickle.dumps(requests)))
    return cpu_s, broken


@contextmanager
def _running(name: str, folder: Path) -> Iterator[int]:
    command = [_ENVIRONMENTS / name / "bin" / name, *_SERVERS[name].split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | _QUIET, start_new_session=True, **quiet) as process:
        try:
            yield process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _ask(database: Path, query: str) -> int:
    with closing(sqlite3.connect(database, timeout=60)) as db:
        return db.execute(query).fetchone()[0]


def _size(database: Path) -> int:
    """Its pages, without the write-ahead log."""
    return _ask(database, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def _wait(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if done():
                return
        time.sleep(0.2)
    raise TimeoutError("the peer did not answer in time")
