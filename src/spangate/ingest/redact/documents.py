"""Rewrite the strings and numbers of JSON in place.

Parsing and dumping would respell numbers, merge repeated keys, and fail on deep or truncated documents.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from spangate.ingest.redact import schemas, siblings
from spangate.ingest.redact.escapes import well_formed
from spangate.ingest.redact.names import Names, Role
from spangate.ingest.redact.pseudonyms import PSEUDONYM

_BODY = r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_END = r'"|(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z'
_NUMBER = r"-?[0-9]++(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
_DOCUMENT = re.compile(
    rf'\s*+(?=[\[{{"])(?:"{_BODY}(?:{_END})|[\s\[\]{{}},:]++'
    rf"|(?:{_NUMBER}|true|false|null|NaN|-?Infinity)(?=\s*+(?:[,\]}}]|\Z)))*+"
)
_TOKEN = re.compile(rf'"({_BODY})({_END})(\s*+:)?|({_NUMBER})|[\[\]{{}}]')
_LOGPROB = re.compile(r'\s*+"(?:[^"\\]|\\.){0,64}+",\s*+"(?:logprob|bytes)"')
_DECODER = json.JSONDecoder(strict=False)


class _Place(NamedTuple):
    """An open object or array: the role and the key that it stands under."""

    role: Role
    name: str = ""
    is_schema: bool = False


def is_document(text: str) -> bool:
    """Whether the text is only JSON tokens. It may be cut short, or hold several documents."""
    return bool(_DOCUMENT.fullmatch(text))


def rewrite(text: str, role: Role, names: Names, redact: Callable[[str, Role], str]) -> str:
    places = [_Place(role)]
    name = ""
    named = {value.start: value.role for value in siblings.find(text, names)}

    def replace(token: re.Match[str]) -> str:
        nonlocal role, name
        written, (body, end, colon, number) = token[0], token.groups()
        own = role if role is Role.EXEMPT else named.get(token.start(), role)
        if number:
            hidden = redact(number, own)
            # Part of a number cannot be replaced, and digits inside a timestamp or a float are no secret.
            return f'"{hidden}"' if PSEUDONYM.fullmatch(hidden) else written
        if body is None:
            if written in "{[":
                if own is Role.SECRET_UNLESS_OBJECT and written == "{":
                    own = Role.PLAIN
                is_schema = own.is_secret and written == "{"
                is_schema = is_schema and (places[-1].name in schemas.HOLDERS or schemas.starts_at(text, token.start()))
                places.append(_Place(own, name, is_schema))
            elif len(places) > 1:
                places.pop()
            role, name = places[-1].role, ""
            return written
        value = well_formed(_DECODER.decode(f'"{body}"')) if "\\" in body else body
        if colon:
            name, role = value, _role(value, places[-1], names)
            if name == "token" and not places[-1].role.is_secret and _LOGPROB.match(text, token.end()):
                role = places[-1].role
            hidden = value if places[-1].role is Role.EXEMPT else redact(value, Role.PLAIN)
        else:
            hidden = redact(value, own)
        if hidden == value:
            return written
        return f"{json.dumps(hidden, ensure_ascii=body.isascii())[:-1]}{end}{colon or ''}"

    return _TOKEN.sub(replace, text)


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
