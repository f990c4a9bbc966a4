"""Passwords that only the command, the statement or the address around them gives away."""

import re
from collections.abc import Iterator

from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.pseudonyms import PSEUDONYM

# Words are set apart by spaces, by a continued line, or by the punctuation of an argument list.
_GAP = r"(?:(?:[\"'],|\[)\s{0,40}[\"']|(?:[ \t]|\\?\r?\n){1,40}+)"
# A shell variable is no secret.
_VALUE = r"(?!\$[A-Z_{(])(?P<secret>(?(quote)(?:(?!(?P=quote)).)++|[^\s\"']++))"
_QUOTE = r"(?P<quote>[\"'])?"
_SECRET = _QUOTE + _VALUE
_USER = rf"(?:{PSEUDONYM.pattern}|[^\s:\"']){{0,128}}+"
_CURL_USER = rf"(?:-[A-Za-z]{{0,6}}[uU]|--(?:proxy-)?user=?){_GAP}?"
_LOGIN = r"""(?:docker|podman|az|oc|registry)(?: |\\*["'], ?\\*["'])login"""
# The arguments that hold a password, for each program. Elsewhere `-p` is a port, and `-u` a user or an order.
_OPTIONS = {
    "curl": (
        rf"{_CURL_USER}{_QUOTE}{_USER}:{_VALUE}",
        rf"{_CURL_USER}[\"']?{_USER}[\"']?:(?=[\"'][^\s,\]}}]){_SECRET}",
        # Many APIs take their key as the user, with no password.
        rf"{_CURL_USER}[\"']?(?P<secret>[\w-]{{12,}}+):(?=[\"']?(?:[\s,\]]|\Z))",
        rf"(?:-b|--cookie){_GAP}{_QUOTE}(?=[\w.-]{{1,64}}+=){_VALUE}",
    ),
    "(?:mysql|mariadb)(?:-?(?:dump|import|check|sh|pump|binlog))?": (rf"-p(?![\"'][,\]]){_SECRET}",),
    "(?:mysql|mariadb-)admin": (rf"-p(?![\"'][,\]]){_SECRET}", rf"password{_GAP}{_SECRET}"),
    f"sshpass|mongo(?:sh|dump|restore|export|import)?|{_LOGIN}": (rf"-p{_GAP}?{_SECRET}",),
    "redis-cli|valkey-cli": (rf"(?:-a|--pass|(?i:auth)){_GAP}{_SECRET}",),
    "sqlcmd|unzip": (rf"-P{_GAP}?{_SECRET}",),
    "ldap(?:search|add|modify|delete|whoami)": (rf"-w{_GAP}{_SECRET}",),
    "openssl": (rf"{_QUOTE}pass:{_VALUE}",),
    "keytool|jarsigner": (rf"-(?:src|dest)?(?:store|key)pass{_GAP}{_SECRET}",),
    "sqlplus|expdp|impdp": (r"\w{1,128}+/(?!\$)(?P<secret>[^\s\"'@]++)",),
    "ConvertTo-SecureString": (rf"(?=[\"']){_SECRET}",),
}
_PROGRAMS = "|".join(_OPTIONS)
_PROGRAM = re.compile(rf"(?<![\w.-])(?:{'|'.join(f'({name})' for name in _OPTIONS)})(?:\.exe)?(?={_GAP})")
_PASSWORDS = [[re.compile(_GAP + option) for option in options] for options in _OPTIONS.values()]
_LONGEST_COMMAND = 2000
_END_OF_COMMAND = r"(?<!\\)(?<!\\\r)\n(?![ \t]++[-\"'])|\s(?:&&|\|\|?)\s|;\s"
_COMMAND = re.compile(rf"""(?:(?<=[ =])(?:'[^']*+'|"[^"]*+")|(?!{_END_OF_COMMAND}).)*+""", re.DOTALL)
_STARTS_LIST = Pattern(rf'(?:{_PROGRAMS})(?:\.exe)?"\s*,')
_LIST = re.compile(rf'{_STARTS_LIST.source}\s*+(?:"arg[sv]"\s*+:\s*+\[\s*+)?(?:"(?:[^"\\]++|\\.)*+"[\s,]*+)++')

_LITERAL = r"""(?:[EN]?'((?:[^'\s]|'')(?:[^'\n]|''|'(?=\w)){0,255}+)'|"([^"\s]{1,256}+)"|\$\$([^$\n]{1,256}+)\$\$)"""
# The last group that matches is the secret.
_STATEMENTS = (
    rf"(?i:\b(?:password(?:\s++for\s++\S{{1,128}}+\s*+=)?|identified(?:\s++with\s++\w++)?\s++by)"
    rf"(?:\s++|\s*+\(\s*+){_LITERAL}(?!\w))|,\s{{0,40}}+SECRET\s++{_LITERAL}",
    r"(?i)\b(?:create|alter)\s++user\s++\S{1,128}+\s++identified\s++by\s++(?!(?:password|random|values)\b)([\w#]++)(?!')",
    # A signature is always a credential. `key` often names a ticket or a file, so its value must look like one.
    r"(?:[?&]|&amp;)(?i:(?:sig|signature|hmac|jwt|pass|pw)=((?:[\w+/=~-]|\.(?=\w)){6,}+)"
    r"|(?:key|code|appid)=(?=[\w=-]{0,64}[0-9]|(?-i:[a-z]{0,8}+[A-Z]){6})"
    r"(?=[\w=-]{0,64}[a-z])([\w=-]{16,}+)(?![./]\w))",
    # The addresses of Go's MySQL driver and of Oracle's, which have no `://`.
    r"(?<![^\s\"'=(])\w{1,64}+:([^\s@\"']{1,128}+)@(?:tcp|unix)\(|jdbc:oracle:\w{1,8}+:\w{1,128}+/([^\s@\"']{1,128}+)@",
    # A line of .netrc, and a password that is piped to a login.
    r"\bmachine\s++\S{1,256}+\s++login\s++\S{1,128}+\s++password\s++([^\s\"']++)",
    r"\becho (?:-n )?[\"']?+(?!\$)([^\s\"']{1,256}+)[\"']? ?\|[^|\n]{0,200}?--password-stdin",
)
# The screen reads JSON as it is written, where a line break or a tab is an escape.
_SPACE = r"(?:\s|\\+[nrt])"
SUSPECT = (
    rf"""(?:{_PROGRAMS})(?:\.exe)?[\s"'\\]|(?i-u:password(?:{_SPACE}|\()+(?:[EN]?\\*["']|\$\$)"""
    rf"|identified{_SPACE}+(?:with|by){_SPACE}|set{_SPACE}+password"
    r"|(?:[?&;]|%3F|%26)(?:sig|signature|hmac|jwt|pass|pw|key|code|appid)(?:=|%3D))"
    rf"|SECRET{_SPACE}|@(?:tcp|unix)\(|jdbc:oracle|login{_SPACE}+\S+{_SPACE}+password|--password-stdin"
)


def find(text: str) -> Iterator[tuple[int, int]]:
    if Pattern(SUSPECT).occurs_in(text):
        yield from _in_commands(text, 0, len(text))
        for pattern in _STATEMENTS:
            yield from (match.span(match.lastindex or 0) for match in re.finditer(pattern, text))


def in_argument_lists(document: str) -> list[int]:
    """Where passwords start in JSON such as `["mysql", "-pX"]`, whose strings say nothing one by one."""
    lists = _LIST.finditer(document) if _STARTS_LIST.occurs_in(document) else ()
    return sorted(start for found in lists for start, _ in _in_commands(document, *found.span()))


def _in_commands(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    searched = [0] * len(_PASSWORDS)
    for program in _PROGRAM.finditer(text, start, end):
        kind = (program.lastindex or 1) - 1
        if program.start() < searched[kind]:
            continue
        command = _COMMAND.match(text, program.end(), min(end, program.end() + _LONGEST_COMMAND))
        searched[kind] = (command or program).end()
        for pattern in _PASSWORDS[kind]:
            yield from (option.span("secret") for option in pattern.finditer(text, program.end(), searched[kind]))
