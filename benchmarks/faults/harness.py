"""Each fault, and the recovery that must follow it with no help."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks import measure, workload
from benchmarks.faults import victim
from benchmarks.faults.client import Client
from benchmarks.faults.victim import PHASES, Doom, Victim

_MOST_POINTS = {"append": 30, "commit": 30, "derive": 30, "compaction": 10, "replay": 8}
_SMALL_DISK_MB = 1024
_LONGEST_WAIT_S = 180


class Harness:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.chance = folder, random.Random(seed)
        self.client = Client(self.chance)
        self.kills: Counter[str] = Counter()
        self.torn = self.refused = self.peak_mb = 0
        (folder / "rules.yaml").write_text(workload.CONTRACT)

    def kill(self, phase: str) -> None:
        """Work until the server dies in `phase`. A replay with less to do than planned is tried again."""
        while True:
            doom = Doom(phase, self.chance.randrange(_MOST_POINTS[phase]))
            with victim.running(self.folder, doom) as server:
                if server.http is not None:
                    self._work_until_dead(server, phase)
                server.process.join(_LONGEST_WAIT_S)
                assert server.process.exitcode == -signal.SIGKILL, (self.folder / "server.log").read_text()
            if phase != "replay" or server.http is None:
                self.kills[phase] += 1
                return

    def tear_log(self) -> None:
        """Leave half a record, zeros or noise after the last whole one, as a power cut can."""
        for path in (self.folder / "store" / "log").glob("*.log"):
            size = self.chance.randrange(1, 500)
            tail = self.chance.choice([path.read_bytes()[:size], bytes(size), self.chance.randbytes(size)])
            with path.open("ab") as file:
                file.write(tail)
            self.torn += 1

    def finish(self) -> None:
        """One server lives through a full disk and an overload, drains on SIGTERM, and must have it all."""
        with victim.running(self.folder, None) as server, _connected(server) as http:
            self.client.check_aborts(http)
            self.client.misbehave(http)
            with self._full_disk(server):
                _until(lambda: not self._succeeds(self.client.work, http))
                time.sleep(2)
            _until(lambda: self._succeeds(self.client.work, http))
            self._overload(http)
            _until(lambda: self._succeeds(self.client.work, http))
            _until(lambda: self.client.check_aborts(http) or self.client.aborted >= self.client.doomed)
            _until(lambda: http.get("/readyz").json()["status"] == "ok")
            self.peak_mb = measure.megabytes(server.process.pid)
            server.process.terminate()
            server.process.join(_LONGEST_WAIT_S)
            assert server.process.exitcode == 0
        assert not list((self.folder / "store" / "log").glob("*.log"))
        self.client.check_store(self.folder / "store")

    def _work_until_dead(self, server: Victim, phase: str) -> None:
        with _connected(server) as http, suppress(httpx.TransportError):
            self.client.check_aborts(http)
            if self.chance.random() < 0.2:
                self.client.misbehave(http)
            if phase == "replay":
                self.client.work(http)
                server.process.kill()
            _until(lambda: self.client.work(http))

    @contextmanager
    def _full_disk(self, server: Victim) -> Iterator[None]:
        """Only a small disk is really filled. On any other, the server may write no file past 1,000 bytes."""
        pid, ballast = server.process.pid, self.folder / "ballast"
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        if shutil.disk_usage(self.folder).total <= _SMALL_DISK_MB << 20:
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass
        else:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (1000, limits[1]))
        yield
        ballast.unlink(missing_ok=True)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    def _overload(self, http: httpx.Client) -> None:
        """Twice what the server will hold at once."""
        value = {"string_value": "x" * (1 << 20)}
        spans = [
            workload.Span(
                trace_id=os.urandom(16),
                span_id=os.urandom(8),
                name="ballast",
                attributes=[{"key": "k", "value": value}],
            )
            for _ in range(8)
        ]
        request, headers = workload.request_of(spans), {"content-type": "application/x-protobuf"}

        def send(_: int) -> bool:
            return self._succeeds(
                lambda _: http.post("/v1/traces", content=request, headers=headers).raise_for_status(), http
            )

        with ThreadPoolExecutor(32) as pool:
            self.refused += list(pool.map(send, range(32))).count(False)

    def _succeeds(self, action: Callable[[httpx.Client], object], http: httpx.Client) -> bool:
        try:
            action(http)
        except httpx.HTTPStatusError as error:
            assert (error.response.status_code, error.response.headers["retry-after"]) == (503, "1")
            return False
        return True


def survive(folder: Path, kills: int, seed: int) -> Harness:
    """Raises AssertionError if anything acknowledged is lost or doubled, or an abort is forgotten."""
    harness = Harness(folder, seed)
    for number in range(kills):
        harness.kill(list(PHASES)[number % len(PHASES)])
        if harness.chance.random() < 0.5:
            harness.tear_log()
    harness.finish()
    return harness


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    mount = ["mount", "-t", "tmpfs", "-o", f"size={_SMALL_DISK_MB}m", "tmpfs", folder]
    mounted = subprocess.run(mount, stderr=subprocess.DEVNULL, check=False).returncode == 0
    try:
        done = survive(folder, int(200 * scale), seed=1)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
    client = done.client
    yield "kills", ", ".join(f"{count} in {phase}" for phase, count in done.kills.items())
    disk = "a full disk" if mounted else "a file size limit"
    yield (
        "other faults",
        f"{done.torn} torn logs, {disk}, an overload with {done.refused} refusals in {done.peak_mb} MB",
    )
    yield (
        "each there once",
        f"{len(client.spans):,} spans, {len(client.outcomes):,} outcomes, {len(client.aborted)} aborts",
    )


def _connected(server: Victim) -> httpx.Client:
    return httpx.Client(base_url=server.http, trust_env=False, timeout=_LONGEST_WAIT_S)


def _until(done: Callable[[], object]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while not done():
        assert time.monotonic() < deadline, "the server did not get there"
        time.sleep(0.03)
