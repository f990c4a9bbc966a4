from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pytest

from spangate.trajectory import statements

DOUBLED = "SELECT x::BIGINT * 2 FROM input"


def doubled(values):
    return statements.query(DOUBLED, pl.DataFrame({"x": values})).to_series().to_list()


def test_a_prepared_query_reads_the_rows_of_each_call():
    for values in ([None, 1], [2], [7, None, 10**15], list(range(5000)), ["3", "4"]):
        assert doubled(values) == [None if value is None else int(value) * 2 for value in values]


def test_a_query_that_failed_runs_again():
    with pytest.raises(duckdb.Error):
        doubled(["many"])
    assert doubled(["1"]) == [2]


def test_threads_that_run_one_query_each_get_their_own_rows():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(doubled, ([number] for number in range(40)))) == [[2 * number] for number in range(40)]


def test_long_texts_are_read_in_small_batches_and_in_order(monkeypatch):
    monkeypatch.setattr(statements, "_BATCH_BYTES", 500)
    texts = [None if number % 7 == 0 else "x" * number for number in range(100)]
    rows = pl.DataFrame({"text": texts, "parts": [[{"text": text}] for text in texts]})
    assert statements.query("SELECT text, parts FROM input", rows[3:]).equals(rows[3:])
