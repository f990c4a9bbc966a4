import sqlite3
import threading
from contextlib import closing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from spangate.contract.checks import StateCheck
from spangate.verify.source import BYTE_LIMIT, SourceError
from spangate.verify.verifier import open_source


def read(order="A-1", **check):
    with open_source(StateCheck(**check), Path()) as reader:
        return reader({"order": order})


def from_sqlite(query, order="A-1", **more):
    with closing(sqlite3.connect("ledger.db")) as db:
        db.executescript("CREATE TABLE IF NOT EXISTS refunds AS SELECT 'A-1' AS id")
    return read(order, sqlite={"path": "ledger.db", "query": query}, **more)


def test_sqlite_binds_keys():
    query = "SELECT refunds.id FROM refunds, json_each('[1]') WHERE refunds.id = :order"
    assert from_sqlite(query) == [{"id": "A-1"}]
    assert from_sqlite(query, "' OR 1=1 --") == []


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM refunds WHERE id = :order RETURNING id",
        "SELECT :order; DELETE FROM refunds",
        "ATTACH :order AS other",
        "VACUUM INTO :order",
    ],
)
def test_sqlite_refuses_to_write(query):
    with pytest.raises(SourceError):
        from_sqlite(query)
    assert from_sqlite("SELECT id FROM refunds WHERE id = :order")
    assert not Path("A-1").exists()


def test_sqlite_stops_an_endless_query():
    with pytest.raises(SourceError, match="took more"):
        from_sqlite(
            "WITH RECURSIVE n(i) AS (SELECT :order UNION ALL SELECT i FROM n) SELECT count(*) FROM n", timeout="50ms"
        )


@pytest.fixture
def api(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(server.reply[0])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(server.reply[1])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/refunds/{{order}}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_http_encodes_keys_and_sends_headers(api, monkeypatch):
    monkeypatch.setenv("AUTH", "Bearer abc")
    api.reply = 200, b'{"data": [{"amount": 0.10}]}'
    http = {"url": api.url, "items": "data", "headers_env": {"Authorization": "AUTH"}}
    assert read("a/b?c=#", http=http) == [{"amount": Decimal("0.1")}]
    for hostile in ("..", ".", "../all"):
        with pytest.raises(SourceError, match="another resource"):
            read(hostile, http=http)
    assert api.seen == [("/refunds/a%2Fb%3Fc%3D%23", "Bearer abc")]


@pytest.mark.parametrize(
    ("status", "body"),
    [(302, "[]"), (404, "[]"), (500, "[]"), (200, "<html>"), (200, "null"), (200, '{"data": []}'), (200, "large")],
)
def test_an_unclear_answer_is_an_error(api, status, body):
    api.reply = status, b"[]".ljust(BYTE_LIMIT + 1) if body == "large" else body.encode()
    with pytest.raises(SourceError):
        read(http={"url": api.url})
    assert len(api.seen) == 1


def test_404_can_mean_no_rows(api):
    api.reply = 404, b""
    assert read(http={"url": api.url, "empty_on_404": True}) == []


def test_python_functions():
    Path("own_ledger.py").write_text(
        "import threading\n"
        "release = threading.Event()\n"
        "def rows(order): return [{'id': order}]\n"
        "def nothing(order): pass\n"
        "def exits(order): raise SystemExit('hunter2')\n"
        "def hangs(order): release.wait()\n"
    )
    assert read(python={"function": "own_ledger:rows", "keys": "order"}) == [{"id": "A-1"}]
    for name, message in [("nothing", "list of dicts"), ("exits", r"SystemExit at own_ledger.py:5$")]:
        with pytest.raises(SourceError, match=message):
            read(python={"function": f"own_ledger:{name}", "keys": "order"})
    with pytest.raises(SourceError, match="took more"):
        read(python={"function": "own_ledger:hangs", "keys": "order"}, timeout="10ms")
    __import__("own_ledger").release.set()
