"""Passwords that only the command, the statement or the address around them gives away."""

import re
from collections.abc import Iterator

from spangate.ingest.redact.patterns import Pattern

# Words are set apart by spaces, by a continued line, or by the commas of an argument list.
_GAP = r"(?:[\"'],\s{0,40}[\"']|(?:[ \t]|\\?\n){1,40}+)"
_QUOTE, _USER = r"(?P<quote>[\"'])?", r"[^\s:\"']{0,128}+:"
# What comes just before the password, for each program. Elsewhere `-p` is a port, and `-u` a user or an order.
_OPTIONS = {
    "curl": rf"(?:-[A-Za-z]{{0,6}}[uU]|--(?:proxy-)?user=?){_GAP}?{_QUOTE}{_USER}",
    "(?:mysql|mariadb)(?:-?(?:dump|admin|import|check))?": rf"-p(?![\"'][,\]]){_QUOTE}",
    "sshpass|mongo(?:sh|dump|restore|export|import)?|(?:docker|podman|az|oc|registry) login": rf"-p{_GAP}?{_QUOTE}",
    "redis-cli|valkey-cli": rf"-a{_GAP}{_QUOTE}",
    "sqlcmd": rf"-P{_GAP}?{_QUOTE}",
    "ldap(?:search|add|modify|delete|whoami)": rf"-w{_GAP}{_QUOTE}",
}
_LONGEST_COMMAND = 2000
_PROGRAM = re.compile(rf"(?<![\w.-])(?:{'|'.join(f'({name})' for name in _OPTIONS)})(?={_GAP})")
_END_OF_COMMAND = re.compile(r"(?<!\\)\n(?![ \t]++-)|\s(?:&&|\|\|?)\s|;\s")
# A shell variable is no secret.
_SECRET = r"(?!\$[A-Z_{(])(?P<secret>(?(quote)(?:(?!(?P=quote)).)++|[^\s\"']++))"
_PASSWORDS = [re.compile(_GAP + option + _SECRET) for option in _OPTIONS.values()]
_SQL = re.compile(
    r"\b(?:password|identified(?:\s++with\s++\w++)?\s++by)(?:\s++|\s*+\(\s*+)[EN]?"
    r"(?:'((?:[^'\s]|'')(?:[^'\n]|''){0,255}+)'|\"([^\"\s]{1,256}+)\")(?!\w)",
    re.IGNORECASE,
)
# A signature is always a credential. `key` often names a ticket or a file, so its value must look like one.
_QUERY = re.compile(
    r"(?:[?&]|&amp;)(?i:(?:sig|signature)=([\w+/=-]{6,}+)"
    r"|(?:key|code|appid)=(?=[\w=-]{0,64}[0-9])(?=[\w=-]{0,64}[a-z])([\w=-]{16,}+)(?![./]\w))"
)
# The screen reads JSON as it is written, where a line break or a tab is an escape.
_SPACE = r"(?:\s|\\+[nrt])"
SUSPECT = (
    rf"""(?:{"|".join(_OPTIONS)})[\s"'\\]|(?i-u:password(?:{_SPACE}|\()+[EN]?\\*["']"""
    rf"|identified{_SPACE}+(?:with|by){_SPACE}"
    r"|(?:[?&;]|%3F|%26)(?:sig|signature|key|code|appid)(?:=|%3D))"
)


def find(text: str) -> Iterator[tuple[int, int]]:
    if not Pattern(SUSPECT).occurs_in(text):
        return
    searched = [0] * len(_PASSWORDS)
    for program in _PROGRAM.finditer(text):
        kind = (program.lastindex or 1) - 1
        if program.start() < searched[kind]:
            continue
        end = _END_OF_COMMAND.search(text, program.end(), program.end() + _LONGEST_COMMAND)
        searched[kind] = end.start() if end else program.end() + _LONGEST_COMMAND
        for option in _PASSWORDS[kind].finditer(text, program.end(), searched[kind]):
            yield option.span("secret")
    for pattern in (_SQL, _QUERY):
        yield from (match.span(match.lastindex or 0) for match in pattern.finditer(text))
