"""A query's rows as a Parquet file."""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq


def write(rows: pa.RecordBatchReader, sink: IO[bytes]) -> None:
    with pq.ParquetWriter(sink, rows.schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)
