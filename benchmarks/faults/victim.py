"""`spangate serve` in a process that can be told to SIGKILL itself beside a chosen write to the disk."""

import json
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spangate.app.pipeline import flow
from spangate.cli.main import app
from spangate.server import service

# The thread in which the server does each. A thread is named after its first job.
PHASES = {"append": "intake", "commit": "commit", "derive": "build", "compaction": "repair", "replay": "MainThread"}
_LONGEST_INTERVAL_S = 0.3
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "spangate.server.serve"])


@dataclass(frozen=True)
class Doom:
    """Die in `phase`, after passing this many points. There is one before and one after each write."""

    phase: str
    points: int


@dataclass(frozen=True)
class Victim:
    process: multiprocessing.Process
    # None if it died before it listened.
    http: str | None


@contextmanager
def running(folder: Path, doom: Doom | None) -> Iterator[Victim]:
    """Serves `folder`/store by `folder`/rules.yaml."""
    announcement = folder / "announcement.json"
    announcement.write_text("")
    process = _processes.Process(target=_serve, args=(folder, announcement, doom))
    process.start()
    try:
        while process.is_alive() and not announcement.read_text().endswith("\n"):
            time.sleep(0.02)
        yield Victim(process, json.loads(announcement.read_text() or "{}").get("http"))
    finally:
        process.kill()
        process.join()


def _serve(folder: Path, announcement: Path, doom: Doom | None) -> None:
    with announcement.open("w") as output, (folder / "server.log").open("a") as log:
        os.dup2(output.fileno(), 1)
        os.dup2(log.fileno(), 2)
    flow.COMMIT_EVERY_S = flow.LONGEST_WAIT_S = flow.WATCHED_WAIT_S = service.COMPACT_EVERY_S = _LONGEST_INTERVAL_S
    if doom is not None:
        _arm(doom)
    options = ["--store", folder / "store", "--rules", folder / "rules.yaml", "--grpc-port", 0, "--http-port", 0]
    app(["serve", "--format", "json", *map(str, options)])


def _arm(doom: Doom) -> None:
    points = iter(range(doom.points))

    def point() -> None:
        if threading.current_thread().name == PHASES[doom.phase] and next(points, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    def between_points(write: Callable[..., object]) -> Callable[..., object]:
        def guarded(*arguments: object, **options: object) -> object:
            point()
            result = write(*arguments, **options)
            point()
            return result

        return guarded

    os.fsync, os.unlink = between_points(os.fsync), between_points(os.unlink)
    os.link = between_points(os.link)
