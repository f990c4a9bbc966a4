"""A read-only SQL console."""

import hmac
import io
import secrets
import threading
import time
from functools import cache
from typing import Any

import pyarrow as pa
from fastapi import Response

from spangate.app import opening
from spangate.core import csvtext, duck
from spangate.core.jsontext import streamed, values_of
from spangate.errors import SpangateError, TooLargeError, UnavailableError
from spangate.server import querying, statuses
from spangate.server.web import links
from spangate.server.web.formats import as_text
from spangate.server.web.page_request import HEADERS, Form, PageRequest, Reading, page_router
from spangate.store import views
from spangate.store.store import Store

router = page_router()
MAX_SECONDS, MOST_SHOWN, MOST_DOWNLOADED = 10, 500, 100_000
_MAX_RESULT_BYTES, _MOST_CELLS, _MEMORY = 64 << 20, 20_000, "2GB"
# Cells are whole, so a page of long ones shows fewer rows.
_MOST_CHARACTERS = 4_000_000
# Proxies commonly refuse an address past 8 KB.
_LONGEST_ADDRESS = 7000
_KEY = secrets.token_bytes(32)
_TABLES = (
    *("runs", "steps", "outcomes", "scores", "findings", "spans", "logs"),
    *("outcome_history", "evaluations", "decisions", "canary_events", "verdicts", "labels"),
)
_room = threading.BoundedSemaphore(2)


@router.get("/sql")
def console(visit: Reading, query: str = "", ran: str = "") -> Response:
    """Any link fills in a query. Only an address that this server's form gave out runs it, so no other site can."""
    is_ours = hmac.compare_digest(ran.encode(), _signature(query).encode())
    return _answer(visit, query) if is_ours else _page(visit, query)


@router.post("/sql")
def run(visit: Reading, form: Form) -> Response:
    query = form.get("query", "")
    address = links.to("/sql", query=query, ran=_signature(query))
    if "csv" in form or len(address) > _LONGEST_ADDRESS:
        return _answer(visit, query, as_csv="csv" in form)
    return visit.redirect(address)


def _signature(query: str) -> str:
    return hmac.new(_KEY, query.encode(), "sha256").hexdigest()[:20]


def _answer(visit: PageRequest, query: str, as_csv: bool = False) -> Response:
    started = time.monotonic()
    try:
        if as_csv:
            return _download(_rows(visit.service.store, query, MOST_DOWNLOADED + 1))
        rows = _rows(visit.service.store, query, MOST_SHOWN + 1)
        shown = _as_many_as_fit(rows)
        result = {
            "columns": [(field.name, _is_number(field.type)) for field in rows.schema],
            "rows": shown,
            "is_cut": len(shown) < rows.num_rows,
            "seconds": time.monotonic() - started,
        }
    except (SpangateError, OverflowError, ValueError) as error:
        return _page(visit, query, statuses.status_of(error).http, problem=str(error))
    return _page(visit, query, result=result)


def _as_many_as_fit(rows: pa.Table) -> list[Any]:
    shown, characters = [], 0
    for row in values_of(rows[: min(MOST_SHOWN, _MOST_CELLS // max(rows.num_columns, 1))]):
        shown.append(row)
        if (characters := characters + sum(len(as_text(value)) for value in row)) > _MOST_CHARACTERS:
            break
    return shown


def _rows(store: Store, query: str, most: int) -> pa.Table:
    """From what is committed: the server's own jobs keep that current, and a page writes nothing."""
    if not _room.acquire(blocking=False):
        raise UnavailableError("two other queries are running; try again in a moment")
    try:
        with duck.connect() as db:
            db.execute(f"SET memory_limit = '{_MEMORY}'")
            views.define_pseudonym(db, store)
            opening.lend_functions(db, store, query)
            views.attach(db, store, query)
            return querying.run_on(db, store, query, MAX_SECONDS, _MAX_RESULT_BYTES, most)
    finally:
        _room.release()


def _download(rows: pa.Table) -> Response:
    """A file that was cut short would pass for the whole."""
    if rows.num_rows > MOST_DOWNLOADED:
        raise TooLargeError(f"the result has more than {MOST_DOWNLOADED:,} rows; use spangate sql --format csv")
    text = io.StringIO()
    csvtext.write(streamed(rows.to_reader()), text)
    headers = HEADERS | {"Content-Disposition": 'attachment; filename="spangate.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _page(visit: PageRequest, query: str, status: int = 200, **outcome: Any) -> Response:
    limits = {"seconds": MAX_SECONDS, "shown": MOST_SHOWN, "downloaded": MOST_DOWNLOADED}
    schema = _schema(visit.service.store)
    return visit.page(
        "console.html", status, query=query, ready=ready_queries(), schema=schema, limits=limits, **outcome
    )


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def ready_queries() -> dict[str, str]:
    """By title, which is the comment above each."""
    queries = (each.strip().partition("\n") for each in duck.load(__package__, "ready.sql").split(";"))
    return {title.removeprefix("-- "): query for title, _, query in queries if query}


@cache
def _schema(store: Store) -> dict[str, list[tuple[str, str]]]:
    with views.over(store, {}) as db:
        relations = {name: db.sql(f"FROM {name}") for name in _TABLES}
        return {name: list(zip(each.columns, map(str, each.types), strict=True)) for name, each in relations.items()}
