"""Rule out, cheaply, the text that holds no secret. Each test may pass too much, never too little."""

import re

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.redact import names, shapes
from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.settings import RedactionSettings

# Any ASCII character of a hint may be written as an escape.
_ESCAPED_HINTS = tuple(rf"\u00{digit}" for digit in "234567")
_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[Az]")


class Screen:
    def __init__(self, settings: RedactionSettings) -> None:
        own_keys = [names.hint_of(glob) for glob in settings.keys]
        # Lower-case words of three letters or more keep the engine on its SIMD search, twice as fast as its DFA.
        self._hints = "|".join((*names.HINTS, *shapes.HINTS, r"\\u00", *own_keys))
        own = list(settings.patterns)
        if own:
            # A user's pattern is meant for the decoded value, which escapes and JSON's quotes can hide.
            own.append(r'\\|%[0-7][0-9a-fA-F]|["\[]' if any(map(_ANCHOR.search, own)) else r"\\|%[0-7][0-9a-fA-F]")
        self._own = own
        suspect = [names.SUSPECT, shapes.SUSPECT, *map(re.escape, _ESCAPED_HINTS), *(f"(?i:{k})" for k in own_keys)]
        self._suspects = [Pattern(source) for source in ("|".join(suspect), *own)]

    def candidates(self, texts: pa.Array) -> np.ndarray:
        """A first, coarse test of many strings."""
        lower = pc.ascii_lower(texts)
        series = pl.Series(lower)
        tests = [series.str.contains(self._hints), series.str.contains(shapes.CARD_HINT)]
        if self._own:
            series = pl.Series(texts)
            tests += [series.str.contains(source) for source in self._own]
        hits = _hold_at_sign(lower)
        for test in tests:
            hits |= test.to_arrow().fill_null(False).to_numpy(zero_copy_only=False)
        return hits

    def suspects(self, text: str) -> bool:
        """A finer test of one."""
        return any(pattern.occurs_in(text) for pattern in self._suspects)


def _hold_at_sign(texts: pa.Array) -> np.ndarray:
    """A hint of one letter would slow the search for all the others."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    places = np.flatnonzero(np.frombuffer(data or b"", np.uint8) == ord("@"))
    return np.diff(np.searchsorted(places, edges)) > 0
