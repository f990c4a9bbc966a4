"""Rows from the user's own function."""

import importlib
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from spangate.contract.checks import Python, StateCheck
from spangate.verify.source import ROW_LIMIT, Keys, Reader, Row, SourceError, UnreachableError


@contextmanager
def reader(source: Python, check: StateCheck, folder: Path) -> Iterator[Reader]:
    module, _, name = source.function.partition(":")
    own: Any

    def call(keys: Keys, answers: SimpleQueue[list[Row] | SourceError]) -> None:
        try:
            answers.put(_rows(own(**keys)))
        except BaseException as error:
            answers.put(error if isinstance(error, SourceError) else SourceError(f"it raised {_named(error)}"))

    def read(keys: Keys) -> list[Row]:
        answers: SimpleQueue[list[Row] | SourceError] = SimpleQueue()
        # A thread cannot be stopped, but a daemon that hangs holds up neither the other runs nor the exit.
        threading.Thread(target=call, args=(keys, answers), daemon=True).start()
        try:
            answer = answers.get(timeout=check.timeout)
        except Empty:
            raise SourceError(f"it took more than {check.timeout:g}s") from None
        if isinstance(answer, SourceError):
            raise answer
        return answer

    place = str(folder.resolve())
    sys.path.insert(0, place)
    try:
        try:
            own = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            raise UnreachableError(f"there is no module {error.name} in {place} or installed") from None
        except (Exception, SystemExit) as error:
            raise UnreachableError(f"importing {module} raised {_named(error)}") from None
        if not callable(own):
            raise UnreachableError(f"{module} has no function {name}")
        yield read
    finally:
        sys.path.remove(place)


def _rows(returned: object) -> list[Row]:
    if isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Mapping):
        rows = list(islice(returned, ROW_LIMIT))
        if all(isinstance(row, Mapping) for row in rows):
            return rows
    raise SourceError("it should return a list of dicts, and [] for no rows")


def _named(error: BaseException) -> str:
    """Without the exception's text, which may hold a secret."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
