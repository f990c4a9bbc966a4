"""Phone numbers and IBANs. They are options, since many agents' business is in them."""

import re
from collections.abc import Callable, Iterator

from spangate.ingest.redact.patterns import Pattern

# A number without a country code or punctuation is known only by its name.
PHONE_NAMES = ("phone", "*[_-]phone", "*phone_number", "*phonenumber", "telephone", "tel", "msisdn", "mobile_number")


class _Checked(Pattern):
    """`hint` screens text. `exact` finds candidates, and `length_of` says how much of each is one, if any."""

    def __init__(self, hint: str, exact: str, length_of: Callable[[str], int]) -> None:
        super().__init__(hint)
        self._exact, self._length_of = re.compile(exact, re.ASCII), length_of

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._exact.finditer(text) if self.occurs_in(text) else ():
            if length := self._length_of(match[0]):
                yield match.start(), match.start() + length


def _phone_length(written: str) -> int:
    """E.164 allows 15 digits."""
    return len(written) if 9 <= sum(map(str.isdigit, written)) <= 15 else 0


def _iban_length(written: str) -> int:
    """By ISO 13616's check digits. A word in capitals may follow, so groups are dropped from the end until they fit."""
    while len(compact := written.replace(" ", "")) >= 15:
        if int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4])) % 97 == 1:
            return len(written)
        written = written.rpartition(" ")[0]
    return 0


PHONE_NUMBERS = _Checked(
    r"\+[1-9][0-9 ().-]{8}|[0-9]{3}[ .-][0-9]{4}",
    # With a country code, or as North America writes one.
    r"(?<![\w+.:-])(?:\+[1-9]\d{0,2}(?:[ -]?\(?\d{1,4}\)?){2,6}"
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4})"
    r"(?!\w|[.-]\d)",
    _phone_length,
)
IBANS = _Checked(
    r"[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4} ?[A-Z0-9]{4}",
    r"\b[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)\b",
    _iban_length,
)
