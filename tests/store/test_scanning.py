import io
from unittest import mock

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSystemHandler, PyFileSystem

from spangate.store.s3 import scanning

SCHEMA = pa.schema({"n": pa.int64(), "added_later": pa.string()})


def query(sql, *names):
    """Each file holds 0 to 99, but those named "bad" cannot be opened."""
    pq.write_table(pa.table({"n": range(100)}), file := io.BytesIO(), row_group_size=30)

    def opened(name):
        if name == "bad":
            raise OSError("bad is out of reach")
        return pa.BufferReader(file.getvalue())

    handler = mock.Mock(FileSystemHandler, open_input_file=opened, normalize_path=str, get_type_name=lambda: "mock")
    files, parquet = PyFileSystem(handler), ds.ParquetFileFormat()
    with duckdb.connect() as db:
        db.register("t", scanning.Dataset([parquet.make_fragment(n, files) for n in names], SCHEMA, parquet, files))
        return db.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT count(*) FROM t", [(500,)]),
        ("SELECT sum(n), count(added_later) FROM t WHERE n >= 95", [(5 * 485, 0)]),
        ("SELECT count(*) FROM t WHERE added_later IS NULL", [(500,)]),
        ("SELECT count(*) FROM t WHERE added_later = 'x' OR n > 100", [(0,)]),
        ("FROM t LIMIT 1", [(0, None)]),
    ],
)
def test_columns_and_filters(sql, rows):
    assert query(sql, *"abcde") == rows


def test_a_file_that_cannot_be_read_is_an_error_every_time():
    """Arrow's own scanner hangs on some of these."""
    for sound in range(30):
        with pytest.raises(Exception, match="bad is out of reach"):
            query("SELECT sum(n) FROM t", *"a" * (sound % 6), "bad")
