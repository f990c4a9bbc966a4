"""Other programs as children of a test, on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def find(name):
    found = shutil.which(name, path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed; .ci/run installs it")


def free_ports(number):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(number)]


@contextmanager
def started(command, log, **options):
    with log.open("ab") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.kill()
