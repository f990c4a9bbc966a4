"""`spangate serve` as a child process on free loopback ports."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx

from spangate.errors import SpangateError


@dataclass(frozen=True)
class Child:
    process: "subprocess.Popen[bytes]"
    grpc: str
    http: str
    client: httpx.Client


@contextmanager
def running(
    store: str | Path, *options: str | Path, log: IO[bytes] | None = None, own_settings: bool = False
) -> Iterator[Child]:
    """With `own_settings` it has the defaults, and not the user's tokens or webhooks."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPANGATE_")}
    command = [sys.executable, "-m", "spangate", "serve", "--store", str(store), "--format", "json"]
    command += ["--grpc-port", "0", "--http-port", "0", *map(str, options)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=log,
        env=environment | {"SPANGATE_CONFIG": os.devnull} if own_settings else None,
    ) as process:
        try:
            announced = process.stdout.readline() if process.stdout else b""
            if not announced:
                raise SpangateError(f"the server did not start; it exited with {process.wait()}")
            ports = json.loads(announced)
            with httpx.Client(base_url=ports["http"], trust_env=False, timeout=60) as client:
                yield Child(process, ports["grpc"], ports["http"], client)
        finally:
            process.terminate()
