"""Rule out, in one pass of Rust's regex engine, the text that holds no secret. It may suspect too much."""

import re
from collections.abc import Callable

from spangate.ingest.redact import shapes
from spangate.ingest.redact.names import Names
from spangate.ingest.redact.patterns import Pattern

Screen = Callable[[str], bool]

_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[Az]")
_ESCAPE = r"\\|%[0-7][0-9a-fA-F]"


def create(names: Names, own: list[Pattern]) -> Screen:
    """A test of whether a text may hold a secret name, a known shape, or a match of the user's `own` patterns."""
    # Any ASCII character of a name or a shape may be written as an escape.
    sources = [names.suspect.source, shapes.SUSPECT, r"\\u00[2-7]"]
    if not own:
        return Pattern("|".join(sources)).occurs_in
    # A user's pattern is meant for the decoded value, which escapes and JSON's quotes can hide.
    sources.append(rf'{_ESCAPE}|["\[]' if any(_ANCHOR.search(pattern.source) for pattern in own) else _ESCAPE)
    tests = [pattern.occurs_in for pattern in (Pattern("|".join(sources)), *own)]
    return lambda text: any(test(text) for test in tests)
