"""Redact text that is not JSON."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spangate.ingest.redact import pairs, shapes
from spangate.ingest.redact.escapes import Unescaped
from spangate.ingest.redact.names import Names
from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.pseudonyms import PSEUDONYM, Pseudonyms
from spangate.ingest.redact.shapes import Span

_AFTER_QUOTED_KEY = re.compile(r"""(\\*["']): ?\Z""")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class Prose:
    def __init__(self, names: Names, patterns: Sequence[Pattern], pseudonyms: Pseudonyms) -> None:
        self._names, self._patterns, self._pseudonyms = names, patterns, pseudonyms

    def redact(self, text: str) -> str:
        edits: list[_Edit] = []
        spared: list[Span] = []
        # Finding pairs is slow, and most text is here only for an address. A user's pattern may also match a count.
        names_matter = self._patterns or self._names.suspect.occurs_in(text) or self._names.sparing.occurs_in(text)
        for start, end, value, role, quote in pairs.find(text, self._names) if names_matter else ():
            if role.spares(value):
                spared.append((start, end))
            elif (hidden := self._pseudonyms.of_credential(value)) != value:
                edits.append(_Edit(start, end, quote + hidden + quote))
        for start, end, value in self._shapes(text):
            before = bisect_right(spared, (start, len(text)))
            if start < end and not (before and end <= spared[before - 1][1]):
                key = value.isdigit() and _AFTER_QUOTED_KEY.search(text, max(0, start - 20), start)
                quote = key[1] if key and text[end : end + 1] in ",}\n" else ""
                edits.append(_Edit(start, end, quote + self._pseudonyms.of(value) + quote))
        return self._apply(text, edits)

    def _shapes(self, text: str) -> Iterator[tuple[int, int, str]]:
        view = Unescaped(text)
        for start, end in (*shapes.url_passwords(view.text), *shapes.find(view.text), *self._own(view.text)):
            yield view.original(start), view.original(end), view.text[start:end]
        if view.text != text:
            # An escaped slash or space would end a URL's password, and a user's pattern may name a backslash.
            for start, end in (*shapes.url_passwords(text), *self._own(text)):
                yield start, end, text[start:end]

    def _own(self, text: str) -> Iterator[Span]:
        """The matches of the user's patterns, less the pseudonyms that they reach into."""
        matches = [span for pattern in self._patterns for span in pattern.spans(text)]
        taken = [match.span() for match in PSEUDONYM.finditer(text)] if matches else []
        for start, end in matches:
            index = bisect_right(taken, start, key=lambda span: span[1])
            while index < len(taken) and taken[index][0] < end:
                yield start, taken[index][0]
                start, index = taken[index][1], index + 1
            yield start, end

    def _apply(self, text: str, edits: list[_Edit]) -> str:
        """Of two edits that overlap, the outer wins; if neither holds the other, they become one."""
        groups: list[tuple[_Edit, int]] = []
        for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if groups and edit.start < groups[-1][1]:
                groups[-1] = groups[-1][0], max(groups[-1][1], edit.end)
            else:
                groups.append((edit, edit.end))
        parts: list[str] = []
        position = 0
        for first, end in groups:
            hidden = first.text if first.end == end else self._pseudonyms.of(text[first.start : end])
            parts += text[position : first.start], hidden
            position = end
        return "".join(parts) + text[position:]
