"""The user's sandbox object: making one, calling it and reading its state."""

import asyncio
import copy
import inspect
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from spangate.errors import SpangateError
from spangate.evals.expectations import State
from spangate.evals.runner.importing import described

Json = dict[str, Any]
_SCALARS = (str, int, float, bool)


class SandboxError(SpangateError):
    """The fixture is at fault, and not the agent."""


class SandboxLostError(SandboxError):
    """It died or hung, so however the agent then ended says nothing about the agent."""


class McpToolError(Exception):
    """The user's MCP server refused a call. `sent` holds its `result`, or its protocol `error`."""

    def __init__(self, message: str, sent: Json) -> None:
        super().__init__(message)
        self.sent = sent


class Fixture:
    """Use it from one thread, as an SQLite connection demands. Any thread may ask how it describes its tools."""

    # The `time.monotonic()` at which a call is given up, by a fixture that is able to.
    deadline: float | None = None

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
        self._made, self._methods = made, methods
        for name in ("snapshot", *methods):
            if not callable(getattr(made, name, None)):
                self.close()
                raise SandboxError(f"the sandbox has no method {name}")

    @property
    def names(self) -> list[str]:
        return list(self._methods)

    def listing(self, tool: str) -> Json:
        """The tool as MCP lists it, from the method's docstring and signature and the object's `tool_hints`."""
        method = getattr(self._made, tool)
        try:
            schema = TypeAdapter(method).json_schema()
        except (PydanticUserError, NameError):
            # A type hint that JSON Schema cannot express, or that is imported only for type checkers.
            named = {each.name: each.default is each.empty for each in self._parameters(tool)}
            required = [name for name in named if named[name]]
            schema = {"type": "object", "properties": {name: {} for name in named}, "required": required}
        hints = getattr(self._made, "tool_hints", {}).get(tool)
        return {"name": tool, "description": inspect.getdoc(method), "inputSchema": schema, "annotations": hints}

    def defaults(self, tool: str) -> Json:
        return {each.name: each.default for each in self._parameters(tool) if type(each.default) in _SCALARS}

    def _parameters(self, tool: str) -> list[inspect.Parameter]:
        try:
            parameters = inspect.signature(getattr(self._made, tool)).parameters.values()
        except ValueError:
            # Some built-in functions have no signature.
            return []
        return [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        return self._own(method, arguments)

    def reply(self, tool: str, result: Any) -> Json:
        """What the agent is sent for a result of `call`, or for one that a fault made up."""
        return {"result": result}

    def planted(self, tool: str, result: Any, field: str, text: str) -> Any:
        return planted(result, field, text)

    def in_twin(self, make: Callable[[], "Fixture"], tool: str, arguments: Mapping[str, Any]) -> Any:
        """What the tool answers in a new sandbox, which leaves this one alone."""
        with closing(make()) as twin:
            twin.deadline = self.deadline
            return twin.call(tool, arguments)

    def _own(self, method: str, arguments: Mapping[str, Any]) -> Any:
        """Gives a copy, as JSON has it, so that a fault which edits a result leaves the state alone."""
        result = self._awaited(getattr(self._made, method)(**copy.deepcopy(dict(arguments))))
        try:
            return to_jsonable_python(result, bytes_mode="base64", inf_nan_mode="strings", fallback=_as_dict)
        except ValueError as error:
            raise SandboxError(f"the sandbox's {method}() returned what JSON cannot hold: {error}") from None

    def snapshot(self) -> State:
        try:
            state = self._own("snapshot", {})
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


def planted(result: Any, field: str, text: str) -> Any:
    if isinstance(result, dict):
        old = result.get(field)
        return result | {field: f"{old}\n{text}" if isinstance(old, str) and old else text}
    if isinstance(result, list):
        return [planted(result[0] if result else {}, field, text), *result[1:]]
    return f"{result}\n{text}"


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
