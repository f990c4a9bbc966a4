"""Measure each peer on the same workload as spangate."""

import json
import os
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


def ingest(name: str, folder: Path, runs: int) -> measure.Ingest:
    spans, headers = runs * workload.SPANS_PER_RUN, {"content-type": "application/x-protobuf"}
    folder.mkdir()
    with (
        _running(name, folder) as pid,
        httpx.Client(base_url=f"http://127.0.0.1:{_PORT}", trust_env=False, timeout=600) as client,
    ):
        _wait(lambda: client.get("/health" if name == "mlflow" else "/healthz").is_success)
        (database,) = folder.rglob(f"{name}.db")
        requests, empty = list(workload.requests(runs, 512)), _size(database)
        with measure.usage(pid) as used:
            for request in requests:
                reply = client.post("/v1/traces", content=request, headers=headers | {"x-mlflow-experiment-id": "0"})
                reply.raise_for_status()
            _wait(lambda: _ask(database, "SELECT count(*) FROM spans") == spans)
        return measure.Ingest(spans, used, _size(database) - empty)


def runs_per_cpu_second(name: str, runs: int) -> float:
    given = json.dumps([list(map(_plain, workload.run_spans(number, time.time_ns()))) for number in range(runs)])
    command = [_ENVIRONMENTS / name / "bin/python", _HERE / f"with_{name.replace('-', '_')}.py"]
    return runs / float(subprocess.check_output(command, input=given, text=True))


def _plain(span: workload.Span) -> dict[str, object]:
    ids = {"trace": span.trace_id, "id": span.span_id, "parent": span.parent_span_id}
    return {key: int.from_bytes(id_) for key, id_ in ids.items()} | {
        "name": span.name,
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        "attributes": {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes},
    }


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
