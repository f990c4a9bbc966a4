"""Which product wrote a row, and the requests that the rows of a file add up to."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from spangate.errors import MalformedError
from spangate.ingest.importers import cells, langfuse, langsmith, phoenix, spans
from spangate.ingest.importers.spans import Span
from spangate.ingest.otlp.from_json import Json

# The members of a page or a download that hold rows.
LISTS = ("data", "items", "runs", "traces", "observations", "scores", "spans")
_BAD_SHAPE = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)
_TEXT_FIELD = re.compile(r'"([\w.]+)"\s*:\s*"([\w:.-]{1,200})"')


class Product(Protocol):
    NO_STEPS: str

    def recognizes(self, row: Json) -> bool: ...

    def ids(self, row: Json) -> tuple[str, str] | None:
        """The ids of the trace and the span that a row becomes, if it may be a step."""

    def convert(self, row: Json, /) -> Iterator[Span | Json]:
        """The row's spans, and the rows that are nested in it."""


_PRODUCTS: tuple[Product, ...] = (langsmith, phoenix, langfuse)


@dataclass
class Seen:
    """The products whose rows were read, and whether any of those rows was a step. One load shares one."""

    has_steps: dict[Product, bool] = field(default_factory=dict)

    def problems(self) -> list[MalformedError]:
        return [MalformedError(product.NO_STEPS) for product, found in self.has_steps.items() if not found]


def product_of(row: Json) -> Product | None:
    return next((product for product in _PRODUCTS if product.recognizes(row)), None)


def is_export(document: Json, depth: int = 3) -> bool:
    if product_of(document):
        return True
    return depth > 0 and any(isinstance(row, dict) and is_export(row, depth - 1) for row in _members(document))


def is_empty_page(document: Json) -> bool:
    return any(document.get(name) == [] for name in LISTS) and not _members(document)


def convert(document: Any, seen: Seen) -> Iterator[Json | MalformedError]:
    """An OTLP `resourceSpans` entry for each span in a row or a page of rows, and an error for each bad row."""
    pending = [document]
    while pending:
        row = pending.pop()
        product = product_of(row) if isinstance(row, dict) else None
        if product is None:
            if isinstance(row, dict) and (members := _members(row)):
                pending += reversed(members)
            else:
                yield MalformedError(f"not a row of a Langfuse, Phoenix or LangSmith export: {_outline(row)}")
            continue
        nested = []
        try:
            for item in product.convert(row):
                if isinstance(item, Span):
                    yield spans.to_otlp(item)
                    # Scores may follow their traces in a command of their own.
                    if item.is_detail or item.attributes:
                        seen.has_steps[product] = item.is_detail or seen.has_steps.get(product, False)
                else:
                    nested.append(item)
        except _BAD_SHAPE as error:
            cause = str(error) if type(error) is ValueError else f"a field has the wrong type ({error!s:.200})"
            yield MalformedError(f"the row{_named(row)} cannot be read: {cause}")
            yield from missed(row)
        pending += reversed(nested)


def missed(row: Json) -> Iterator[Json]:
    """Keep the run of a row that was not loaded partial, if the row's ids can be made out."""
    for product in [found] if (found := product_of(row)) else ():
        with suppress(*_BAD_SHAPE):
            if ids := product.ids(row):
                yield spans.to_otlp(spans.awaiting(*ids))


def remains(damaged: bytes) -> Json:
    """The short text fields in JSON that is torn or damaged, which often include its ids. Of two, the first counts."""
    fields = dict(reversed(_TEXT_FIELD.findall(damaged[: 1 << 20].decode(errors="replace"))))
    if "span_id" in fields:
        return fields | {"context": fields, "span_kind": "", "start_time": ""}
    return {"start_time": ""} | fields


def _members(document: Json) -> list[Any]:
    # The UI's download of a Langfuse trace has it under "trace", with a copy of its observations that lacks content.
    trace = document.get("trace")
    rows = [row for name in LISTS if isinstance(document.get(name), list) for row in document[name]]
    if isinstance(trace, dict) and langfuse.recognizes(trace):
        whole = {"observations": document["observations"]} if document.get("observations") else {}
        return [trace | whole, *cells.items(document.get("scores"))]
    if isinstance(columns := document.get("columns"), list) and all(isinstance(row, list) for row in rows):
        # pandas, with orient="split".
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows]
    if isinstance(index := document.get("context.trace_id"), dict):
        # pandas' default: for each column, an object with a value for each row.
        return [{name: cells.mapping(column).get(key) for name, column in document.items()} for key in index]
    return rows


def _named(row: Json) -> str:
    name = row.get("context.span_id") or row.get("id") or row.get("run_id")
    return f" {name!r:.60}" if name else ""


def _outline(row: Any) -> str:
    return f"its fields are {list(row)[:8]!r:.200}" if isinstance(row, dict) else "it is not an object"
