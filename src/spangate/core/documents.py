"""YAML files that people write, read so that every error can name its line and column."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from spangate.core.messages import Model, at, count, explain
from spangate.errors import MalformedError, TooLargeError

MAX_BYTES = 1 << 20
# Counted with aliases expanded, since a few lines of them can stand for billions of values.
MAX_VALUES = 100_000
MAX_DEPTH = 50

_logger = logging.getLogger(__name__)
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201d\u201c]", re.DOTALL)
_INVISIBLE = re.compile("^\xa0|\xa0$|[\u200b\ufeff]")
_BACKSPACE = re.compile(r"(?<!\\)(\\\\)*\\b")
_NUMBER_SIGN = re.compile(r" (#[A-Za-z-]{0,8}\d[\w-]*)")

Problem = tuple[Sequence[str | int], str]
Checker = Callable[[dict[str, Any]], Iterable[Problem]]


def read(path: Path, model: type[Model], check: Checker) -> Model:
    with path.open("rb") as file:
        return parse(file.read(MAX_BYTES + 1), str(path), model, check)


def parse(source: bytes, name: str, model: type[Model], check: Checker) -> Model:
    """Raises one error that lists every problem: those of the model's own keys, and those `check` finds."""
    root, data = _load(source, name)
    found = [*_repeated_keys(root), *_misleading_text(root, name)]
    found += [(_locate(root, path), at(path, message)) for path, message in check(data)]
    try:
        loaded = model.model_validate(data)
    except ValidationError as error:
        for detail in error.errors():
            node = _locate(root, detail["loc"], key=detail["type"] == "extra_forbidden")
            found.append((node, explain(model, detail)))
    if not found:
        return loaded
    places = sorted({(node.start_mark.line + 1, node.start_mark.column + 1, text) for node, text in found})
    lines = [f"{name}:{line}:{column}: {text}" for line, column, text in places]
    raise MalformedError("\n".join([f"{name} has {count(len(lines), 'error')}:", *lines]))


def _load(source: bytes, name: str) -> tuple[Node, dict[str, Any]]:
    if len(source) > MAX_BYTES:
        raise TooLargeError(f"{name} is larger than {MAX_BYTES >> 20} MiB")
    try:
        root = _yaml().compose(source)
        if root is None:
            raise MalformedError(f"{name}:1:1: the file is empty, and should hold a mapping of keys to values")
        if not isinstance(root, MappingNode):
            raise MalformedError(f"{name}:1:1: the file should hold a mapping of keys to values")
        _check_size(root, name)
        return root, _yaml().load(source)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        cause = ", ".join(filter(None, [error.context, error.problem])) + _unseen_cause(source, mark.line)
        raise MalformedError(f"{name}:{mark.line + 1}:{mark.column + 1}: invalid YAML: {cause}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise MalformedError(f"{name}: invalid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise TooLargeError(f"{name} is nested more than {MAX_DEPTH} deep") from None


def _unseen_cause(source: bytes, line: int) -> str:
    """What an editor does not show, on the line of an error or the one before it."""
    near = b"\n".join(source.splitlines()[max(line - 1, 0) : line + 1])
    if "\xa0".encode() in near:
        return "; there is a no-break space on this line or the one before, so type a plain space in its place"
    return "; indent with spaces, not tabs" if re.search(rb"(?m)^ *\t", near) else ""


class _WrittenFloat(float):
    """Where a model takes a number as text, it gets what was written: version 1.10 is not 1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


def _float(constructor: Any, node: ScalarNode) -> float:
    value = _WrittenFloat(constructor.construct_yaml_float(node))
    value.text = node.value
    return float(value) if repr(value) == value.text else value


def _int(constructor: Any, node: ScalarNode) -> Any:
    """Digits with a zero in front are an id or a postcode."""
    return node.value if re.fullmatch(r"0\d+", node.value) else constructor.construct_yaml_int(node)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.allow_duplicate_keys = True
    # A date stays text: it may be a version, or an argument in a test.
    yaml.constructor.yaml_constructors = {
        **yaml.constructor.yaml_constructors,
        "tag:yaml.org,2002:timestamp": lambda _, node: node.value,
        "tag:yaml.org,2002:float": _float,
        "tag:yaml.org,2002:int": _int,
    }
    return yaml


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, SequenceNode) else []


def _check_size(root: Node, name: str) -> None:
    pending = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise TooLargeError(f"{name} is nested more than {MAX_DEPTH} deep")
        pending += [(child, depth + 1) for child in _children(node)]
    raise TooLargeError(f"{name} holds more than {MAX_VALUES:,} values, counting each use of an alias")


def _repeated_keys(node: Node) -> Iterator[tuple[Node, str]]:
    if isinstance(node, MappingNode):
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, ScalarNode)):
            if key.value in seen:
                yield key, f"the key {key.value!r} appears twice; keep one"
            seen.add(key.value)
    for child in _children(node):
        yield from _repeated_keys(child)


def _misleading_text(node: Node, name: str) -> Iterator[tuple[Node, str]]:
    """Valid YAML that does not say what it seems to. A name or a pattern written so would never match."""
    if isinstance(node, ScalarNode):
        start, end = node.start_mark, node.end_mark
        if node.style == '"' and _BACKSPACE.search(end.buffer, start.pointer, end.pointer):
            yield node, r"in double quotes \b is a backspace; put a pattern in single quotes, or write \\b"
        elif node.style is None and _CURLY_QUOTED.fullmatch(node.value):
            yield node, "curly quotes would be part of the text; use straight ones in their place, or around them"
        elif node.style is None and (unseen := _INVISIBLE.search(node.value)):
            yield node, f"{node.value!r:.80} has the invisible character U+{ord(unseen[0]):04X}; take it out"
        elif node.style is None and " " in node.value and (cut := _NUMBER_SIGN.match(end.buffer, end.pointer)):
            _logger.warning("%s:%d: %r starts a comment; to keep it, quote the text", name, end.line + 1, cut[1])
    for child in _children(node):
        yield from _misleading_text(child, name)


def _locate(node: Node, path: Sequence[str | int], key: bool = False) -> Node:
    """The value at `path`, or its key. Where the path leads nowhere, the last node on the way."""
    for depth, part in enumerate(path, 1):
        if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
        elif isinstance(node, MappingNode) and (pairs := [p for p in node.value if p[0].value == str(part)]):
            node = pairs[0][0 if key and depth == len(path) else 1]
    return node
