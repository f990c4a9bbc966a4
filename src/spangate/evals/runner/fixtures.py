"""The user's sandbox object: making one, calling it and reading its state."""

import asyncio
import copy
import inspect
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from pydantic_core import to_jsonable_python

from spangate.errors import SpangateError
from spangate.evals.expectations import State
from spangate.evals.runner.importing import described


class SandboxError(SpangateError):
    """The fixture is at fault, and not the agent."""


class Fixture:
    """Use it from one thread, as an SQLite connection demands."""

    def __init__(self, factory: Callable[..., Any], state: Mapping[str, Any], methods: Sequence[str]) -> None:
        self._stack, self._loop = ExitStack(), asyncio.Runner()
        self._stack.callback(self._loop.close)
        try:
            made = self._awaited(factory(copy.deepcopy(dict(state))))
            if isinstance(made, AbstractContextManager):
                entered = self._stack.enter_context(made)
                made = made if entered is None else entered
            elif hasattr(made, "close") and "close" not in methods:
                self._stack.callback(lambda: self._awaited(made.close()))
        except (Exception, SystemExit) as error:
            raise SandboxError(f"making the sandbox raised {described(error)}") from None
        self._made = made
        for name in ("snapshot", *methods):
            if not callable(getattr(made, name, None)):
                self.close()
                raise SandboxError(f"the sandbox has no method {name}")

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        """Gives a copy, as JSON has it, so that a fault which edits a result leaves the state alone."""
        result = self._awaited(getattr(self._made, method)(**copy.deepcopy(dict(arguments))))
        try:
            return to_jsonable_python(result, bytes_mode="base64", inf_nan_mode="strings", fallback=_as_dict)
        except ValueError as error:
            raise SandboxError(f"the sandbox's {method}() returned what JSON cannot hold: {error}") from None

    def snapshot(self) -> State:
        try:
            state = self.call("snapshot", {})
        except SandboxError:
            raise
        except (Exception, SystemExit) as error:
            raise SandboxError(f"the sandbox's snapshot() raised {described(error)}") from None
        if not isinstance(state, dict) or not all(map(_is_table, state.values())):
            raise SandboxError(
                "the sandbox's snapshot() should return a dict that holds a list of dicts for each table"
            )
        return state

    def close(self) -> None:
        try:
            self._stack.close()
        except (Exception, SystemExit) as error:
            raise SandboxError(f"closing the sandbox raised {described(error)}") from None

    def _awaited(self, value: Any) -> Any:
        return self._loop.run(value) if inspect.iscoroutine(value) else value


def _as_dict(value: Any) -> dict[Any, Any]:
    """Never an object's text, which would hide a change inside it."""
    if isinstance(value, Mapping | sqlite3.Row):
        return dict(value)
    raise ValueError(f"an object of the class {type(value).__name__}")


def _is_table(rows: Any) -> bool:
    return isinstance(rows, list) and all(isinstance(row, dict) for row in rows)


def with_changes(base: State, before: State, after: State) -> State:
    """`base`, with the rows that went between `before` and `after` taken out, and those that came put in."""
    changed = {}
    for table in {*base, *after}:
        rows, old, new = (
            Counter(json.dumps(row, sort_keys=True) for row in state.get(table, [])) for state in (base, before, after)
        )
        # A row that the agent had already changed is not in `base`, and must stay a change.
        came = new - old if not (old - new) - rows else Counter[str]()
        changed[table] = [json.loads(row) for row in (rows - (old - new) + came).elements()]
    return changed
