"""Let the read-only check see into a PIVOT, which DuckDB gives no syntax tree for unless its values are listed."""

from dataclasses import dataclass

import duckdb

# What ends the ON clause of `PIVOT source ON column, column USING ...`.
_ENDINGS = {b"using", b"group", b"order", b"limit", b"offset", b"union", b"except", b"intersect", b")", b";"}
_VALUES = b"\nIN (NULL) "


@dataclass
class _Parentheses:
    after_pivot: bool = False
    in_columns: bool = False
    has_values: bool = False


def with_values_listed(query: str) -> str:
    """To check, not to run. It only adds `IN (NULL)` between tokens, so all that the query calls is still in it."""
    text, places, nesting = query.encode(), [], [_Parentheses()]
    starts = [start for start, _ in duckdb.tokenize(query)]
    for start, end in zip([*starts, len(text)], [*starts[1:], len(text), len(text)], strict=False):
        word, here = text[start:end].strip().lower() or b";", nesting[-1]
        if here.in_columns and (word == b"," or word in _ENDINGS):
            places += [] if here.has_values else [start]
            here.in_columns, here.has_values = word == b",", False
        elif here.in_columns and word == b"in":
            here.has_values = True
        elif word in (b"pivot", b"pivot_wider"):
            here.after_pivot = True
        elif here.after_pivot and word == b"on":
            here.after_pivot, here.in_columns = False, True
        if word == b"(":
            nesting.append(_Parentheses())
        elif word == b")" and len(nesting) > 1:
            nesting.pop()
    return _VALUES.join(text[a:b] for a, b in zip([0, *places], [*places, None], strict=True)).decode()
