"""Find `key=value`, `Key: value` and `'key': 'value'` in text that is not JSON."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from spangate.redact import schemas
from spangate.redact.escapes import unescape
from spangate.redact.names import Names, Role
from spangate.redact.pseudonyms import PSEUDONYM, SCHEME

_KEY = re.compile(r"""(?<![\w.-])([\w.-]++)(\\*+["'])?[ \t]*+(?:=>|:=|=(?!=)|:(?!:|//))[ \t]*+""")
_EARLIER_WORD = re.compile(r"\w+ \Z")
_OPENING = re.compile(r"""[bu]?(\\*+)(["'])""")
_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'])""")
_AFTER_STRING = re.compile(r"[,}\])]++(?:\s|\Z)|\Z")
_BRACKET = re.compile(r"[\[\]{}]")
# Punctuation belongs to a value unless a space, the end or the next pair follows it.
_RUN = (
    rf"""(?:{PSEUDONYM.pattern}|[^\s"'\\,;&.)\]}}]|\\++(?![nrt"'])"""
    r"""|[,;&.)\]}]++(?![\s"'\\]|\Z|(?<=[,;&])[\w.-]{1,64}+=))++"""
)
_BARE = re.compile(rf"(?:{SCHEME})?{_RUN}")
_COOKIES = re.compile(rf"{_RUN}(?:; ?{_RUN})*+")


class Pair(NamedTuple):
    """Where a value stands. `quote` must go around its replacement to keep the syntax."""

    start: int
    end: int
    value: str
    role: Role
    quote: str = ""


def find(text: str, names: Names) -> Iterator[Pair]:
    position = 0
    while key := _KEY.search(text, position):
        position = key.end()
        role = _role(key, names)
        if role is Role.PLAIN:
            continue
        # A count or an id is one word; what else stands under such a name may hold more pairs.
        if not role.is_secret and role is not Role.EXEMPT:
            opening = _OPENING.match(text, position)
            start = opening.end() if opening else position
            word = _BARE.match(text, start, start + 40)
            if word and role.spares(word[0]):
                yield Pair(*word.span(), word[0], role)
        elif pair := _value(key, role):
            position = pair.end
            yield pair


def _role(key: re.Match[str], names: Names) -> Role:
    text, start, name = key.string, key.start(), key[1]
    role = names.role(name.lstrip("-"))
    if role is Role.PLAIN and text[start - 1 : start] == "\\":
        return names.role(name[1:])
    if role is Role.PLAIN and (earlier := _EARLIER_WORD.search(text, max(0, start - 24), start)):
        return names.role(earlier[0] + name)
    return role


def _value(key: re.Match[str], role: Role) -> Pair | None:
    text, start, key_quote = key.string, key.end(), key[2] or ""
    if opening := _OPENING.match(text, start):
        # In 'Enter your password: ', the quote closes a string.
        if not key_quote and _AFTER_STRING.match(text, opening.end()):
            return None
        depth = len(opening[1])
        end = _string_end(text, opening.end(), opening[2], depth)
        return Pair(opening.end(), end, unescape(text[opening.end() : end], depth.bit_length() + 1), role)
    if text.startswith(("{", "["), start) and not PSEUDONYM.match(text, start):
        if schemas.starts_at(text, start):
            return None
        end = _structure_end(text, start)
        return Pair(start, end, text[start:end], role, key_quote) if end - start > 2 else None
    bare = (_COOKIES if key[1].lower().endswith("cookie") else _BARE).match(text, start)
    if not bare:
        return None
    value = bare[0]
    if key_quote and not PSEUDONYM.match(value):
        value = re.split(r"[,\]}]", value, maxsplit=1)[0]
    in_query = text[key.start() - 1 : key.start()] in ("?", "&")
    return Pair(start, start + len(value), unquote(value) if in_query else value, role, key_quote)


def _string_end(text: str, start: int, quote: str, depth: int) -> int:
    """A string opened with `depth` backslashes writes one backslash of its own as 2 * depth + 2."""
    for match in _QUOTE.finditer(text, start):
        if match[2] == quote and len(match[1]) % (2 * depth + 2) == depth:
            return match.end() - depth - 1
    return len(text)


def _structure_end(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return bracket.end()
    return len(text)
