"""Sentences for people: Pydantic's errors in plain words, with a suggestion where there is one."""

import difflib
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from spangate.errors import MalformedError

Model = TypeVar("Model", bound=BaseModel)

_PHRASES = {
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "string_type": "should be text",
    "string_too_short": "should not be empty",
    "too_short": "should not be empty",
    "bool_type": "should be true or false",
    "recursion_loop": "is nested too deeply",
}


def suggest(word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(str(word).lower()[:100], choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(choices[:30])}" if choices else "there is none to choose from"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """To the second, such as "2 h 30 min", so that a limit reads as it was set."""
    if seconds < 60:
        return f"{seconds:.3g} s"
    parts, left = [], round(seconds)
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        number, left = divmod(left, size)
        parts += [f"{number:,} {unit}"] * (number > 0)
    return " ".join(parts)


def listed(names: Iterable[str], most: int = 5) -> str:
    """A few names for a sentence, such as "a, b and 3 more"."""
    *first, last = [name[:80] for name in names] or [""]
    if len(first) >= most:
        first, last = first[:most], f"{len(first) + 1 - most:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def validated(model: type[Model], value: Any, place: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = "; ".join(explain(model, detail) for detail in error.errors()[:10])
        raise MalformedError(f"{place}: {problems}") from None


def explain(model: type[BaseModel], error: ErrorDetails) -> str:
    path, kind, value = error["loc"], error["type"], error["input"]
    if kind in ("extra_forbidden", "invalid_key"):
        known = _fields(_annotation(model, path[:-1]))
        return at(path[:-1], f"unknown key {path[-1]!r:.80}; {suggest(path[-1], known)}")
    if kind == "missing":
        return at(path[:-1], f"needs the key {path[-1]!r}")
    if kind == "literal_error":
        choices = [str(c) for t in _members(_annotation(model, path)) for c in typing.get_args(t)]
        return at(path, f"{value!r:.80} is not allowed; {suggest(value, choices)}")
    if kind == "value_error":
        return at(path, str(error["ctx"]["error"]))
    phrase = _PHRASES.get(kind) or error["msg"].removeprefix("Input ")
    return at(path, phrase if isinstance(value, dict | list) or value == "" else f"{phrase}, not {value!r:.80}")


def at(path: Sequence[int | str], message: str) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[:8]).lstrip(".")
    return f"{place}: {message}" if place else message


def _members(annotation: Any) -> list[Any]:
    origin = typing.get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _members(annotation.model_fields["root"].annotation)
    if origin is Annotated:
        return _members(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for option in typing.get_args(annotation) for member in _members(option)]
    return [annotation]


def _fields(annotation: Any) -> dict[str, Any]:
    return {
        field.alias or name: field.annotation
        for member in _members(annotation)
        if isinstance(member, type) and issubclass(member, BaseModel)
        for name, field in member.model_fields.items()
    }


def _annotation(annotation: Any, path: Sequence[int | str]) -> Any:
    for part in path:
        items = [typing.get_args(m)[-1] for m in _members(annotation) if typing.get_origin(m) in (list, dict)]
        annotation = _fields(annotation).get(str(part)) or (items[0] if items else None)
    return annotation
