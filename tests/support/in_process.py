"""Run the command line in the test's own process, which saves a second or two of imports for each command."""

import io
import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from spangate.cli.main import main


def run(arguments, stdin=None):
    """As `subprocess.run` with captured text. What a child of the command prints is not captured."""
    streams = {"stdin": _stream(stdin or ""), "stdout": _stream(), "stderr": _stream(errors="backslashreplace")}
    code = 0
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(sys, argv=["spangate", *arguments], path=list(sys.path), **streams))
        stack.enter_context(mock.patch.dict(os.environ))
        # Without pytest's handlers, a logged warning goes to standard error.
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        stack.enter_context(_forgetting_user_modules())
        stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        # A terminal's width would otherwise decide where lines wrap under `pytest -s`.
        os.environ.setdefault("COLUMNS", "120")
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    stdout, stderr = (streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
    return subprocess.CompletedProcess(arguments, code, *(text.replace("\r\n", "\n") for text in (stdout, stderr)))


def _stream(text="", errors="strict"):
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", errors, write_through=True)


@contextmanager
def _forgetting_user_modules():
    """A command imports the user's code from the test's folder, and the next test has another file of that name."""
    before, folder = set(sys.modules), f"{Path.cwd()}{os.sep}"
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            if str(getattr(sys.modules[name], "__file__", None)).startswith(folder):
                del sys.modules[name]
