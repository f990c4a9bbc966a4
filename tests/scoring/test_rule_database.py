import duckdb
import pytest

from spangate.scoring import rule_database

THREADS = "SELECT current_setting('threads')"


def test_a_borrower_sees_nothing_of_the_last():
    with rule_database.session(str.upper) as db:
        db.execute("CREATE TEMP TABLE mine AS SELECT pseudonym('a')")
        assert db.execute("FROM mine").fetchall() == [("A",)]
    with rule_database.session() as db:
        assert db.execute("SELECT pseudonym('a')").fetchall() == [(None,)]
        with pytest.raises(duckdb.CatalogException):
            db.execute("FROM mine")


def test_two_borrowers_have_a_database_each():
    with rule_database.session(str.upper) as first, rule_database.session(str.lower) as second:
        assert [db.execute("SELECT pseudonym('Ab')").fetchall() for db in (first, second)] == [[("AB",)], [("ab",)]]


def test_worker_threads_end_with_the_large_batch_that_needed_them():
    with rule_database.session(steps=10**6) as db:
        assert db.execute(THREADS).fetchall() == duckdb.connect().execute(THREADS).fetchall()
    with rule_database.session() as db:
        assert db.execute(THREADS).fetchall() == [(1,)]
