import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from spangate.contract.checks import Expect, StateCheck
from spangate.verify.effects import classify
from spangate.verify.source import SourceError
from spangate.verify.verifier import open_source

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def dsn():
    psycopg = pytest.importorskip("psycopg")
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is absent; apt-get install postgresql")
    # PostgreSQL refuses to run as root, and no other user can enter root's tmp_path.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [initdb.with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, timeout=120)

        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-c listen_addresses='' -k {folder} -p 5432", "start")
        try:
            dsn = f"host={folder} port=5432 user=test dbname=postgres"
            with psycopg.connect(dsn) as db:
                db.execute("CREATE TABLE refunds AS SELECT 'A-1' AS id, 7 AS number, 49.90 AS amount")
                db.execute("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM refunds RETURNING 1'")
            yield dsn
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture
def source(dsn, monkeypatch):
    monkeypatch.setenv("LEDGER", dsn)
    return lambda query, **more: open_source(StateCheck(postgres={"dsn_env": "LEDGER", "query": query}, **more), Path())


def test_keys_are_bound_and_an_error_spoils_no_later_run(source):
    with source("SELECT amount, ':x%'::text FROM refunds WHERE id = :order AND number = :n;") as read:
        assert read({"order": "' OR true --", "n": "7"}) == []
        with pytest.raises(SourceError, match="invalid input"):
            read({"order": "A-1", "n": "seven"})
        rows = read({"order": "A-1", "n": "7"})
    expect = Expect(fields={"amount": 49.9, "text": ":x%"})
    assert classify(expect, {}, rows).effect == "complete"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM refunds WHERE id = :order RETURNING id", "syntax error"),
        ("WITH d AS (DELETE FROM refunds WHERE id = :order RETURNING id) SELECT * FROM d", "data-modifying"),
        ("SELECT :order; COMMIT; DELETE FROM refunds", "multiple commands"),
        ("SELECT :order, wipe()", "read-only transaction"),
        ("SELECT :order, set_config('transaction_read_only', 'off', true), wipe()", "before any query"),
    ],
)
def test_a_write_is_refused(source, query, message):
    with source(query) as read, pytest.raises(SourceError, match=message):
        read({"order": "A-1"})
    with source("SELECT id FROM refunds WHERE id = :order") as read:
        assert read({"order": "A-1"})


def test_a_slow_query_is_stopped(source):
    with source("SELECT :order, pg_sleep(60)", timeout="200ms") as read, pytest.raises(SourceError, match="timeout"):
        read({"order": "A-1"})


def test_the_connection_string_is_never_shown(source, dsn, monkeypatch):
    monkeypatch.setenv("LEDGER", f"{dsn} hunter2")
    with pytest.raises(SourceError, match="cannot connect") as raised, source("SELECT :order"):
        pass
    assert "hunter2" not in str(raised.value)
