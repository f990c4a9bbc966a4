from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from polars.testing import assert_frame_equal

import spangate
from tests.support import stepped
from tests.support.pipeline import ingest, post
from tests.support.sinks import run

TOKEN = "a token that only reads"
VALUES = [
    "it's \0 ?",
    2**40,
    0.1,
    float("inf"),
    None,
    True,
    b"\xff",
    ["a", "b"],
    {"a": 1},
    Decimal("1.10"),
]
VALUES += [datetime(2026, 1, 31, 12, tzinfo=UTC), date(2026, 1, 31)]


def test_a_servers_address_gives_the_frames_that_its_store_does(store):
    ingest(store, run("first").request())
    with (
        stepped.running(store.path) as server,
        spangate.open(server.http) as remote,
        spangate.open(store.path) as local,
    ):
        assert_frame_equal(remote.table("steps"), local.table("steps"))
        for query in [
            ("FROM runs WHERE start_time > $since", {"since": datetime(2020, 1, 1, tzinfo=UTC)}),
            ("SELECT start_time + ? AS later FROM runs", [timedelta(days=1, microseconds=1)]),
            ("FROM runs WHERE run_id = ?", ("none",)),
            ("SELECT " + ", ".join(f"? AS v{number}" for number in range(len(VALUES))), VALUES),
        ]:
            assert_frame_equal(remote.sql(*query), local.sql(*query))
        post(server, run("second").request()).raise_for_status()
        server.step()
        assert remote.table("runs").height == 2
        for attempt, words in [
            (lambda: remote.table("run"), "runs"),
            (lambda: remote.sql("SELECT ?, ?", [1]), "(?i)parameter"),
            (lambda: remote.sql("SELECT ?", [object()]), "type object"),
            (lambda: remote.sql("SELECT ?", [{"$date": "soon"}]), "cannot be read"),
            (lambda: remote.sql("SELECT ?", [[1, {"a": 1}]]), "Error"),
            (lambda: remote.sql("DROP VIEW runs"), "one SELECT"),
            (lambda: remote.connection, "use sql"),
        ]:
            with pytest.raises(spangate.SpangateError, match=words):
                attempt()


def test_a_server_with_tokens_needs_one(store, monkeypatch):
    monkeypatch.setenv("SPANGATE_ACCESS_READ_TOKEN", TOKEN)
    with stepped.running(store.path) as server:
        with pytest.raises(spangate.SpangateError, match="token"):
            spangate.open(server.http)
        monkeypatch.setenv("SPANGATE_TOKEN", TOKEN)
        with spangate.open(server.http) as remote:
            assert remote.table("runs").is_empty()
