"""Rewrite the strings and numbers of JSON in place.

Parsing and dumping would respell numbers, merge repeated keys, and fail on deep or truncated documents.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import dropwhile
from typing import NamedTuple

import orjson

from spangate.ingest.redact import commands, schemas, siblings
from spangate.ingest.redact.escapes import well_formed
from spangate.ingest.redact.names import SECRET_ROLES, Names, Role
from spangate.ingest.redact.pseudonyms import PSEUDONYM

_BODY = r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_END = r'"|(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z'
_NUMBER = r"-?[0-9]++(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
_OTHER = rf"[\s\[\]{{}},:]++|(?:{_NUMBER}|true|false|null|NaN|-?Infinity)(?=\s*+(?:[,\]}}]|\Z))"
_DOCUMENT = re.compile(rf'\s*+(?=[\[{{"])(?:"{_BODY}(?:{_END})|{_OTHER})*+')
_CLOSED_DOCUMENT = re.compile(rf'\s*+(?=[\[{{"])(?:"{_BODY}"|{_OTHER})*+')
_FIRST_OBJECT = re.compile(r'[\[ ]*+\{"')
_TOKEN = re.compile(rf'"({_BODY})({_END})(\s*+:)?|({_NUMBER})|[\[\]{{}}]')
_LOGPROB = re.compile(r'\s*+"(?:[^"\\]|\\.){0,64}+",\s*+"(?:logprob|bytes)"')
_DECODER = json.JSONDecoder(strict=False)


class _Place(NamedTuple):
    """An open object or array: the role that it stands under, and whether it holds or is a JSON Schema."""

    role: Role
    holds_schemas: bool = False
    is_schema: bool = False


# The containers that are open at some point of a document, from the first one that affects how its content is read.
Context = tuple[_Place, ...]
_ORDINARY = _Place(Role.PLAIN)


class Cut(NamedTuple):
    """A text, cut wherever one object follows another. A piece lacks the `{"` before it and the `}` after it."""

    head: str
    separator: str
    pieces: list[str]
    tail: str

    def join(self) -> str:
        return f"{self.head}{self.separator.join(self.pieces)}{self.tail}"


def cut(text: str) -> Cut | None:
    """Only a search for separators: the caller must check that the pieces are JSON."""
    head, end = _FIRST_OBJECT.match(text), text.rfind("}")
    if not head or end < 0 or text[end + 1 :].strip("]"):
        return None
    separator = separator_of(text)
    pieces = text[head.end() : end].split(separator)
    return Cut(head[0], separator, pieces, text[end:]) if len(pieces) > 1 else None


def separator_of(text: str) -> str:
    """What stands between two objects. A document has a space after every colon and comma, or after none."""
    return '}, {"' if text.startswith('": ', text.find('":')) else '},{"'


def enclose(piece: str) -> str:
    return f'{{"{piece}}}'


def piece_of(enclosed: str) -> str:
    return enclosed[2:-1]


def is_document(text: str, may_be_cut_short: bool = True) -> bool:
    """Whether the text is only JSON tokens. Its brackets need not match, and it may end inside a string."""
    return bool((_DOCUMENT if may_be_cut_short else _CLOSED_DOCUMENT).fullmatch(text))


def is_one_value(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True


def rewrite(
    text: str, role: Role, names: Names, redact: Callable[[str, Role], str], context: Context = ()
) -> tuple[str, Context]:
    """The text with `redact` applied to each key, string and number, and the context at its end."""
    places = [_Place(role), *context]
    place, name = places[-1], ""
    role = place.role
    named = {value.start: value.role for value in siblings.find(text, names)}
    passwords = commands.in_argument_lists(text)
    # This loop runs for every token, and a look-up in an enum is slow.
    plain, exempt = Role.PLAIN, Role.EXEMPT
    parts: list[str] = []
    copied = 0
    for token in _TOKEN.finditer(text):
        body, end, colon, number = token.groups()
        own = named.get(token.start(), role) if named and role is not exempt else role
        if body is not None:
            value = _decoded(body) if "\\" in body else body
            if colon:
                name, role = value, names.role(value) if place is _ORDINARY else _role(value, place, names)
                if name == "token" and not place.role.is_secret and _LOGPROB.match(text, token.end()):
                    role = place.role
                own = exempt if place.role is exempt else plain
            if passwords and own is not exempt and (start := _first_within(passwords, *token.span(1))):
                before, password = _decoded(text[token.start(1) : start]), _decoded(text[start : token.end(1)])
                hidden = redact(before, own) + redact(password, Role.SECRET)
            else:
                hidden = redact(value, own)
            if hidden == value:
                continue
            written = f"{json.dumps(hidden, ensure_ascii=body.isascii())[:-1]}{end}{colon or ''}"
        elif number:
            # Part of a number cannot be replaced, and digits inside a timestamp or a float are no secret.
            if not PSEUDONYM.fullmatch(hidden := redact(number, own)):
                continue
            written = f'"{hidden}"'
        else:
            if token[0] in "{[":
                is_ordinary = own is plain and name not in schemas.HOLDERS
                places.append(_ORDINARY if is_ordinary else _open(token, own, name, place))
            elif len(places) > 1:
                places.pop()
            place, name = places[-1], ""
            role = place.role
            continue
        parts += text[copied : token.start()], written
        copied = token.end()
    return "".join(parts) + text[copied:], tuple(dropwhile(_ORDINARY.__eq__, places))


def _decoded(body: str) -> str:
    return well_formed(_DECODER.decode(f'"{body}"'))


def _first_within(positions: list[int], start: int, end: int) -> int | None:
    index = bisect_left(positions, start)
    return positions[index] if index < len(positions) and positions[index] < end else None


def _open(bracket: re.Match[str], role: Role, name: str, outer: _Place) -> _Place:
    is_object = bracket[0] == "{"
    if role is Role.SECRET_UNLESS_OBJECT and is_object:
        role = Role.PLAIN
    may_be_schema = is_object and role in SECRET_ROLES
    is_schema = may_be_schema and (outer.holds_schemas or schemas.starts_at(bracket.string, bracket.start()))
    return _Place(role, name in schemas.HOLDERS, is_schema)


def _role(name: str, place: _Place, names: Names) -> Role:
    role = names.role(name)
    if place.role is Role.EXEMPT or role is Role.EXEMPT:
        return Role.EXEMPT
    if place.is_schema and name in schemas.KEYWORDS:
        return Role.PLAIN
    if place.role.is_secret and role is Role.SECRET_UNLESS_OBJECT:
        return Role.SECRET
    if place.role.is_secret and not role.is_secret:
        return Role.SECRET_OR_COUNT if role is Role.COUNT else place.role
    return role
