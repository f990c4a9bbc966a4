"""Regular expressions that run on Rust's engine, which never backtracks."""

import secrets
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate

import polars as pl
from pydantic_core import SchemaError, SchemaValidator, core_schema


class Pattern:
    """Pydantic and Polars embed the same engine. One tests a string in 1 µs; only the other finds matches."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.occurs_in: Callable[[str], bool] = _compiled(source).isinstance_python

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self.occurs_in(text):
            # Polars reports no offsets, so each match is fenced with a mark that the text cannot hold.
            mark = f"<{secrets.token_hex(8)}>"
            # Without the group, Polars takes a plain word for a literal and does not expand ${0}.
            fenced = pl.Series([text]).str.replace_all(f"(?:){self.source}", f"{mark}${{0}}{mark}").item()
            edges = list(accumulate(map(len, fenced.split(mark))))
            yield from zip(edges[::2], edges[1::2], strict=False)


@lru_cache(maxsize=64)
def _compiled(source: str) -> SchemaValidator:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=source, regex_engine="rust-regex"))
    except SchemaError as error:
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise ValueError(f"the pattern {source!r} is not valid in Rust's regex syntax: {cause}") from None
