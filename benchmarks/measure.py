"""What a process and all its descendants have used, from Linux's /proc."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Usage:
    cpu_s: float = 0
    wall_s: float = 0
    peak_mb: int = 0


@dataclass(frozen=True)
class Ingest:
    spans: int
    used: Usage
    disk_bytes: int

    @property
    def rate(self) -> float:
        return self.spans / self.used.cpu_s

    def __str__(self) -> str:
        speed = f"{self.rate:,.0f} spans/CPU-s, {self.spans / self.used.wall_s:,.0f} spans/s"
        return f"{speed}, {self.used.peak_mb} MB, {self.disk_bytes // self.spans:,} B/span"


@contextmanager
def usage(pid: int) -> Iterator[Usage]:
    used, cpu, started = Usage(), cpu_seconds(pid), time.monotonic()
    yield used
    used.cpu_s, used.wall_s, used.peak_mb = cpu_seconds(pid) - cpu, time.monotonic() - started, megabytes(pid)


def cpu_seconds(pid: int) -> float:
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in _family(pid))
    return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, field: str = "VmHWM") -> int:
    """The peak resident memory, or with VmRSS the present."""
    statuses = "".join(Path(f"/proc/{each}/status").read_text() for each in _family(pid))
    return sum(map(int, re.findall(rf"{field}:\s+(\d+)", statuses))) // 1024


def _family(pid: int) -> Iterator[int]:
    yield pid
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield from _family(int(child))
