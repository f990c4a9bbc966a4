"""A connection for one query has only the views that it needs."""

import duckdb
import pytest

from spangate.app import operations
from tests.support.pipeline import query

VIEWS = "SELECT view_name FROM duckdb_views() WHERE NOT internal ORDER BY 1"


def test_each_view_can_be_read_alone(store):
    for (name,) in query(store, VIEWS):
        assert query(store, f"FROM {name}") == []


def test_other_views_are_left_out(store):
    with operations.connect(store, 'WITH runs AS (FROM main."Runs") FROM runs') as db:
        assert db.execute(VIEWS).fetchall() == [("runs",), ("stored_runs",)]


@pytest.mark.parametrize(
    "sql", ["SHOW TABLES", "SELECT table_name FROM information_schema.tables", f"SELECT 1; {VIEWS}"]
)
def test_the_catalog_is_whole(store, sql):
    assert ("findings",) in query(store, sql)


def test_a_mistyped_name_gets_a_suggestion(store):
    with pytest.raises(duckdb.CatalogException, match='Did you mean "findings"'):
        query(store, "SELECT steps FROM finding")
