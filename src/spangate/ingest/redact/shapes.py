"""Secrets known by their shape.

Python's `re` can backtrack, so each repeat here is possessive or bounded, or starts only once in a run.
"""

import re
from collections.abc import Iterator

from spangate.ingest.redact import commands, vendors
from spangate.ingest.redact.patterns import Pattern

Span = tuple[int, int]

_TOKEN_OR_CARD = "|".join(
    (
        r"(?i-u:bearer)|eyJ[A-Za-z0-9_-]{8,}[.%\\]|PRIVATE KEY",
        r"(?:^|[^0-9]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2})[2-6][0-9]{3}(?:[0-9]{9}|[ -][0-9]{4,6}[ -][0-9]{4})",
    )
)
SUSPECT = f"@|%40|{_TOKEN_OR_CARD}|{vendors.SUSPECT}|{commands.SUSPECT}"

_JWT = re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]*+(?:\.[\w-]*+)?(?:\.[\w-]++\.[\w-]++)?", re.ASCII)
_BEARER = re.compile(r"\bbearer ++([\w~+/-]++(?:\.[\w~+/-]++)*+=*+)", re.ASCII | re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z][a-z]{0,19}(?:[-/][a-z]{1,19}){0,2}|[A-Z_]{1,19}|.{1,7}")
# Without its last line, a key was cut short, and what is left of it is still secret.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[^\"'-]++|-(?!----END))*+(?:-----END [A-Z0-9 ]*+-*+)?"
)
# A password may hold a slash, unless what follows the colon is a port, a placeholder for one, or a drive's path.
_USERINFO = re.compile(
    r"://(?:[^\s/:\"'\\]*+:(?=[^\s/@\"'\\]*+@)|(?<!file://)(?!\[)[^\s/:\"'\\]*+:(?!\d{1,5}\b|[$<{%*]|port\b))"
    r"([^\s@\"'\\]{0,1024}+@(?:[^\s/@\"'\\]*+@)*+)",
    re.IGNORECASE,
)

# Scripts that write no spaces are left out, or the sentence around an address would become part of it.
_LETTER = r"A-Za-z\u00c0-\u052f\u1e00-\u1eff"
_DOMAIN = re.compile(rf"@(?:[{_LETTER}0-9-]++\.){{1,16}}(?:xn--[a-z0-9-]++|[{_LETTER}]{{2,}}+)")
_LOCAL_REVERSED = re.compile(rf"(?:\.*+(?:[{_LETTER}0-9_+-]|'(?=[oOdD]\b)))++|\w++")
_LONGEST_LOCAL = 128
_IMAGE = re.compile(r"@[1-4]x\.(?:png|jpe?g|gif|svg|webp)")

# The match is a look-ahead, so that digits just before a card do not hide it.
_CARD = re.compile(
    r"(?=[2-6])(?<![A-Za-z0-9])(?<![0-9]\.)(?=([0-9]{13,19}+"
    r"|(?<![0-9a-fA-F]{4}-)[0-9]{4}([ -])(?:[0-9]{4}\2[0-9]{4}\2[0-9]{4}|[0-9]{6}\2[0-9]{4,5}+)(?!-[0-9a-fA-F]{4}))"
    r"(?![A-Za-z0-9]|\.[0-9])(\2[0-9]{3}\b)?)"
)
_ISSUERS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|(?:6011|64[4-9]\d|6[25]\d\d|352[89]|35[3-8]\d)\d{12,15}"  # Discover, UnionPay, JCB
)


def find(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from _addresses(text)
    yield from vendors.find(text)
    yield from commands.find(text)
    if not Pattern(_TOKEN_OR_CARD).occurs_in(text):
        return
    for pattern in (_JWT, _PRIVATE_KEY):
        yield from (match.span() for match in pattern.finditer(text))
    yield from (match.span(1) for match in _BEARER.finditer(text) if not _WORD.fullmatch(match[1]))
    for match in _CARD.finditer(text):
        if _is_card(match[1]):
            yield match.span(1)
        elif match[3] and _is_card(match[1] + match[3]):
            yield match.start(), match.end(3)


def url_passwords(text: str) -> Iterator[Span]:
    return ((match.start(1), match.end(1) - 1) for match in _USERINFO.finditer(text))


def _addresses(text: str) -> Iterator[Span]:
    before_hosts = {end for _, end in url_passwords(text)}
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        local = _LOCAL_REVERSED.match(text[max(0, at - _LONGEST_LOCAL) : at][::-1])
        if local and at not in before_hosts and not _IMAGE.fullmatch(domain[0]):
            yield at - local.end(), domain.end()


def _is_card(written: str) -> bool:
    digits = written.replace(" ", "").replace("-", "")
    luhn = (sum(divmod(int(digit) << (place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return bool(_ISSUERS.fullmatch(digits)) and sum(luhn) % 10 == 0
