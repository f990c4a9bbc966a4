import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from spangate.contract.checks import StateCheck
from spangate.verify import from_http
from spangate.verify.source import SourceError

ROWS = [{"id": number} for number in range(5)]


@pytest.fixture
def read(monkeypatch):
    """Reads a ledger of five rows, two a page. `envelope` gives the rest of an answer from the next row's place."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = {name: int(value) for name, value in httpx.URL(self.path).params.items()}
            start = asked.get("at") or 2 * asked.get("page", 0) or asked.get("after", -1) + 1
            answer = server.envelope(start + 2 if start + 2 < len(ROWS) else None)
            self.send_response(200)
            if link := answer.pop("header", None):
                self.send_header("Link", f'<{link}>; rel="next"')
            if total := answer.pop("count_header", None):
                self.send_header("X-Total-Count", total)
            self.end_headers()
            self.wfile.write(json.dumps({"data": ROWS[start : start + 2]} | answer).encode())

        def log_message(self, *_):
            pass

    def read(envelope, pages=None, query=""):
        server.envelope = envelope
        url = f"http://127.0.0.1:{server.server_port}/refunds/{{order}}{query}"
        check = StateCheck.model_validate({"http": {"url": url, "items": "data", "pages": pages}})
        with from_http.reader(check.http, check, Path()) as reader:
            return reader({"order": "A"})

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        read.port = server.server_port
        yield read
        server.shutdown()


@pytest.mark.parametrize(
    ("envelope", "pages", "query"),
    [
        (lambda at: {"header": at and f"?at={at}"}, None, ""),
        (lambda at: {"links": {"next": at and f"/refunds/A?at={at}"}}, {"next": "links.next"}, ""),
        (lambda at: {"@odata.nextLink": f"?at={at}"} if at else {}, {"next": "@odata.nextLink"}, ""),
        (lambda at: {"next_cursor": at or ""}, {"next": "next_cursor", "parameter": "at"}, ""),
        (lambda at: {"cursor": at or 4, "has_more": bool(at)}, {"next": "cursor", "parameter": "at"}, ""),
        (lambda at: {"has_more": bool(at)}, {"after": "id", "parameter": "after"}, ""),
        (lambda at: {}, {"count": "pages", "parameter": "page"}, "?page=0"),
        (lambda at: {"total_count": 5}, {"count": "rows", "parameter": "at"}, "?at=0"),
    ],
)
def test_every_page_is_read(read, envelope, pages, query):
    assert read(envelope, pages, query) == ROWS


@pytest.mark.parametrize("pages", [None, {"next": "misspelt"}])
@pytest.mark.parametrize(
    "envelope",
    [
        *({"has_more": True}, {"nextPageToken": "x"}, {"meta": {"total_count": 5}}, {"paging": {"next": "/2"}}),
        *({"meta": {"pageInfo": {"hasNextPage": True}}}, {"isLast": False}, {"next": "/2", "meta": {"next": None}}),
    ],
)
def test_pages_that_were_not_read_leave_the_run_unverified(read, envelope, pages):
    with pytest.raises(SourceError, match="further pages"):
        read(lambda _: dict(envelope), pages)


@pytest.mark.parametrize(
    ("envelope", "pages"),
    [({"total_pages": 3}, None), ({"count_header": "5"}, None), ({"header": "?at=2"}, {"next": "misspelt"})],
)
def test_a_header_or_a_number_of_pages_also_tells_of_more(read, envelope, pages):
    with pytest.raises(SourceError, match="further pages"):
        read(lambda _: dict(envelope), pages)


def test_pages_that_lead_in_a_circle_make_no_duplicates(read):
    with pytest.raises(SourceError, match="already read"):
        read(lambda at: {"header": f"?at={at or 2}"})


def test_a_whole_answer_needs_no_pages(read):
    assert read(lambda _: {"has_more": False, "next": "/2", "total": 49}) == ROWS[:2]


def test_a_parameter_that_the_api_ignores_makes_no_duplicates(read):
    with pytest.raises(SourceError, match="two pages are the same"):
        read(lambda _: {}, {"count": "pages", "parameter": "p"}, "?p=1")


def test_a_page_on_another_host_is_not_asked_for(read):
    with pytest.raises(SourceError, match="another host"):
        read(lambda _: {"header": f"https://127.0.0.1:{read.port}/next"})


def test_counted_pages_need_their_start(read):
    with pytest.raises(ValueError, match="ask for the first page"):
        read(dict, {"count": "pages", "parameter": "page"})
