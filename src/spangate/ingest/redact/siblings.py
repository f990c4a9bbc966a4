"""Find secrets that are named by the value next to them, in JSON or in a repr."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spangate.ingest.redact.names import Names, Role

_Q = r"""\\{0,15}+["']"""
_GAP = r"(?:\s|\\{1,15}+n)*+"
_NAME = rf"b?{_Q}(?P<name>[\w.-]{{1,128}}+){_Q}"
_SCALAR = r"""(?:b?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\\{1,15}+"[^"]*+")|[\w.+-]++)"""
_COLON, _COMMA = f"{_GAP}:{_GAP}", f"{_GAP},{_GAP}"
_OTHER_FIELDS = rf"(?:{_Q}\w++{_Q}{_COLON}{_SCALAR}{_COMMA}){{0,4}}?"
_NAME_FIELD = rf"(?i:name|key){_Q}{_COLON}{_NAME}"
_VALUE_FIELD = rf"(?i:value)(?P<quote>{_Q}){_COLON}(?P<value>)"
_FIELDS = (
    re.compile(rf"""["'](?={_NAME_FIELD}{_COMMA}{_OTHER_FIELDS}{_Q}{_VALUE_FIELD})"""),
    re.compile(rf"""["'](?={_VALUE_FIELD}{_SCALAR}{_COMMA}{_OTHER_FIELDS}{_Q}{_NAME_FIELD})"""),
)
# Only a pair within a list counts: `"required": ["password", "user"]` is two names.
_TUPLE = re.compile(rf"[\[(,](?={_GAP}[\[(]{_GAP}{_NAME}{_COMMA}(?P<value>){_SCALAR}{_GAP}[\])])")
# The same without quotes around `name`, as in a Kubernetes manifest, XML's attributes or the AWS CLI.
_BARE_FIELDS = re.compile(
    rf"\b(?i:name|key)(?:=|: )(?:{_Q})?(?P<name>[\w.-]{{1,128}}+)(?:{_Q})?(?:[\s,]|\\{{1,15}}+[nr])++"
    r"(?i:value)(?:=|: )(?P<quote>)(?P<value>)"
)
# Other calls, such as `select("password", "user")`, may take two names.
_CALL = re.compile(
    rf"\b(?:get|set|put|add|append|define|header)(?:env|default|Header|RequestHeader|Property|_header)?"
    rf"\({_GAP}{_NAME}{_COMMA}(?P<value>)(?=b?{_Q})"
)
_ARGUMENT = re.compile(rf"""["'](?P<name>--?[\w.-]++){_Q}{_COMMA}(?=b?{_Q}(?!--))""")


class Named(NamedTuple):
    """Where a value starts, at its opening quote if it has one."""

    start: int
    role: Role
    quote: str = '"'


def find(text: str, names: Names) -> Iterator[Named]:
    if not names.suspect.occurs_in(text):
        return
    for pattern in (*_FIELDS, _BARE_FIELDS, _CALL, _TUPLE):
        for match in pattern.finditer(text):
            if (role := names.role(match["name"])).is_secret:
                yield Named(match.start("value"), role, match.groupdict().get("quote", '"'))
    for match in _ARGUMENT.finditer(text):
        if (role := names.of_flag(match["name"])).is_secret:
            yield Named(match.end(), role)
