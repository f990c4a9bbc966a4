"""Find `key=value`, `Key: value`, `'key': 'value'`, `--key value` and `<key>value</key>` in text that is not JSON."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from spangate.ingest.redact import schemas, siblings
from spangate.ingest.redact.escapes import unescape
from spangate.ingest.redact.names import Names, Role
from spangate.ingest.redact.pseudonyms import PSEUDONYM, SCHEME

# In a repr, a line break is written out.
_BREAK = r"(?:\r?\n|(?:\\++r)?\\++n)"
_NEW_LINE = rf"(?:\\++(?=\r?\n))?{_BREAK}[ \t]*+"
# Markdown's emphasis closes before the colon or just after it. A subscript's bracket, or a line, may end before `=`.
_KEY = re.compile(
    r"""(?<![\w.-])([\w.-]++)(?:(\\*+["'])|[*`]{1,3}+)?[ \t]*+"""
    rf"(?:(?:\]|%5[Dd]|{_NEW_LINE})[ \t]*+(?==))?"
    r"(?:=>|:=|=(?!=)|:(?!:|//)(?:[*_`]{1,3}+(?=\s))?)[ \t]*+"
)
_FLAG = re.compile(
    r"(?:--(?<![\w-]--)|-(?<=\S -)(?=(?i:pass|api|token|secret|access|auth|client))"
    r"|ENV (?<!\wENV )|config(?:ure)? set )([\w.-]++)"
    rf"(?:[ \t]*+{_NEW_LINE}(?!-)|[ \t]++(?!{_NEW_LINE}))(?!--|[<>|=:])"
)
_SETTER = re.compile(r"""\b(?:set|with)_?(\w{1,64}+)\((?=\\*+["'])""")
# A name at the end of a line often has no value, so the next line must be a string, or one word with a digit.
_NEXT_LINE = re.compile(
    rf"""(?:\([ \t]*+)?{_NEW_LINE}(?=(\\*+["'])(?![\s,:)\]}}])[^"'\\\n]{{1,256}}+\1(?![ \t]*+:)"""
    rf"""|(?=[^\s\\]{{0,64}}[0-9])[^\s\\"'=:(]{{4,256}}+=*+[ \t]*+(?:{_BREAK}|["']|\Z))"""
)
_ELEMENT = re.compile(
    r"<((?:[\w.-]++:)?([\w.-]++))(?:\s[^<>]*+)?>\s*+"
    r"(?:<!\[CDATA\[((?:(?!\]\]>|<!\[CDATA\[).)*+)\]\]>\s*+|([^<]*+))</\1>",
    re.DOTALL,
)
# YAML's tag or anchor.
_PROPERTY = r"(?:!!?|&)[\w-]{1,32}+ "
# A constructor, a declared type, or SQL's mark of a Unicode string.
_BEFORE_STRING = re.compile(
    r"(?:(?:[\w.]{1,64}+\((?:\w{1,32}+=)?){1,3}+"
    rf"|&?[A-Za-z][\w.\[\]]{{0,40}}+(?: \| \w{{1,16}}+)? = |{_PROPERTY}|[NE])"
    r"""(?=[bu]?\\*+["'])"""
)
_TRIPLE_QUOTED = re.compile(r"""((\\{0,15}+["'])\2\2)(.+?)(?:\1|\Z)""", re.DOTALL)
_EMPHASIS = re.compile(r"(\*\*|`)([^\s*`]++)\1(?!\w)")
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
_BARE = re.compile(rf"(?:{SCHEME}|{_PROPERTY})?{_RUN}")
# An unknown scheme cannot be told from a token with a word after it, so both words go.
_AUTHORIZATION = re.compile(
    rf"(?:{SCHEME}|[A-Za-z][A-Za-z-]{{1,23}}+ ++(?=[\w+/.-]{{0,15}}[0-9]|[\w+/.-]{{16}}))?{_RUN}"
)
_LINE = re.compile(rf"{_BREAK}([ \t]*+)((?:[^\r\n\\\"']|\\++(?![nr\\\"'])|\\*+[\"'](?![,}}\])]|\Z))*+)")
_BLOCK = re.compile(rf"([|>][+-]?[1-9]?[+-]?)?[ \t]*+(?:#[^\n\\]{{0,200}}+)?(?={_BREAK})")
_YAML_KEY = re.compile(r"""(?:\A|\n|\\n|["'])([ \t-]*+)[\w.-]++[ \t]*+:[ \t]*+\Z""")
_NESTED_KEY = re.compile(r"(?:- )?[\w.-]++:(?:\s|\Z)")
_COOKIES = re.compile(rf"{_RUN}(?:; ?{_RUN})*+")


class Pair(NamedTuple):
    """Where a value stands. `quote` must go around its replacement to keep the syntax."""

    start: int
    end: int
    value: str
    role: Role
    quote: str = ""


class _Lead(NamedTuple):
    """What names the value at `start`. `end` is known only for an element."""

    start: int
    role: Role
    name: str = ""
    quote: str = ""
    in_query: bool = False
    end: int | None = None


def find(text: str, names: Names) -> Iterator[Pair]:
    position = 0
    for lead in sorted(_leads(text, names), key=lambda lead: lead.start):
        if lead.start < position:
            continue
        # A count, an id or a label is one word; what else stands under such a name may hold more pairs.
        if not lead.role.is_secret and lead.role is not Role.EXEMPT:
            opening = _OPENING.match(text, lead.start)
            start = opening.end() if opening else lead.start
            word = _BARE.match(text, start, start + 128)
            if word and lead.role.spares(word[0]):
                yield Pair(*word.span(), word[0], lead.role)
        elif pair := _value(text, lead):
            position = pair.end + 1
            yield pair


def _leads(text: str, names: Names) -> Iterator[_Lead]:
    for key in _KEY.finditer(text):
        if (role := _role(key, names)) is not Role.PLAIN:
            in_query = text[key.start() - 1 : key.start()] in ("?", "&")
            yield _Lead(key.end(), role, key[1].lower(), key[2] or "", in_query)
    for flag in _FLAG.finditer(text):
        if (role := names.of_flag(flag[1])).is_secret:
            yield _Lead(flag.end(), role)
    for setter in _SETTER.finditer(text):
        if (role := names.role(setter[1])).is_secret:
            yield _Lead(setter.end(), role)
    for element in _ELEMENT.finditer(text):
        if (role := names.role(element[2])).is_secret:
            group = 4 if element[3] is None else 3
            start = element.start(group)
            yield _Lead(start, role, end=start + len(element[group].rstrip()))
    for named in siblings.find(text, names):
        yield _Lead(named.start, named.role, quote=named.quote)


def _role(key: re.Match[str], names: Names) -> Role:
    text, start, name = key.string, key.start(), key[1]
    role = names.role(name.lstrip("-"))
    if role is Role.PLAIN and text[start - 1 : start] == "\\":
        return names.role(name[1:])
    if role is Role.PLAIN and (earlier := _EARLIER_WORD.search(text, max(0, start - 24), start)):
        return names.role(earlier[0] + name)
    return role


def _value(text: str, lead: _Lead) -> Pair | None:
    start, role, key_quote = lead.start, lead.role, lead.quote
    if lead.end is not None:
        return Pair(start, lead.end, text[start : lead.end], role)
    if (block := _BLOCK.match(text, start)) and (below := _lines_below(text, block)):
        return Pair(*below, text[slice(*below)], role)
    if next_line := _NEXT_LINE.match(text, start):
        start = next_line.end()
    if emphasis := _EMPHASIS.match(text, start):
        return Pair(*emphasis.span(2), emphasis[2], role)
    if before := _BEFORE_STRING.match(text, start):
        start = before.end()
    if triple := _TRIPLE_QUOTED.match(text, start):
        return Pair(*triple.span(3), triple[3], role)
    if opening := _OPENING.match(text, start):
        # In 'Enter your password: ', the quote closes a string.
        if not key_quote and _AFTER_STRING.match(text, opening.end()):
            return None
        depth = len(opening[1])
        end = _string_end(text, opening.end(), opening[2], depth)
        return Pair(opening.end(), end, unescape(text[opening.end() : end], depth.bit_length() + 1), role)
    if text.startswith(("{", "["), start) and not PSEUDONYM.match(text, start):
        if schemas.starts_at(text, start) or (role is Role.SECRET_UNLESS_OBJECT and text[start] == "{"):
            return None
        end = _structure_end(text, start)
        return Pair(start, end, text[start:end], role, key_quote) if end - start > 2 else None
    return _bare(text, lead._replace(start=start))


def _lines_below(text: str, block: re.Match[str]) -> tuple[int, int] | None:
    """Where a YAML value stands that starts on the line after its key. A nested mapping has names of its own."""
    before = max(0, block.start() - 256)
    key = _YAML_KEY.search(text[before : block.start()])
    if not (key or block[1]):
        return None
    indent, position, start, end = len(key[1]) if key else 0, block.end(), None, 0
    while line := _LINE.match(text, position):
        if line[2]:
            is_deeper = len(line[1]) > indent or (len(line[1]) == indent and line[2].startswith("- "))
            if not is_deeper or (not block[1] and _NESTED_KEY.match(line[2])):
                break
            start, end = start or line.start(2), line.end(2)
        position = line.end()
    return (start, end) if start else None


def _bare(text: str, lead: _Lead) -> Pair | None:
    start, role, key_quote = lead.start, lead.role, lead.quote
    pattern = _AUTHORIZATION if lead.name.endswith("authorization") else _BARE
    bare = (_COOKIES if lead.name.endswith("cookie") else pattern).match(text, start)
    if not bare:
        return None
    value = bare[0]
    if key_quote and not PSEUDONYM.match(value):
        value = re.split(r"[,\]}]", value, maxsplit=1)[0]
    return Pair(start, start + len(value), unquote(value) if lead.in_query else value, role, key_quote)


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
