"""How the store writes and reads one Parquet file."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spangate.errors import SpangateError
from spangate.store import checksums
from spangate.store.folder import Handle

# A lookup reads whole row groups, so they are kept small.
_GROUP_BYTES = 8 << 20
_LARGE_ROW_BYTES = 2048
_DISTINCT = {"span_id", "outcome_id", "start_time", "end_time", "start_unix_nano", "end_unix_nano"}
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_FILTERED_ON = ["run_id", "trace_id", "start_time", "release", "contract", "contract_hash", "revision"]
# The footer's own sizes are those after dictionary encoding, which says little about memory.
_DECODED_BYTES = b"spangate.decoded_bytes"


class Group(NamedTuple):
    """A row group. `bytes` is its size in memory."""

    rows: int
    bytes: int


class WrongColumnsError(SpangateError, ValueError):
    """The file is not this table's, or a later spangate wrote it."""


def write(sink: Handle, name: str, schema: pa.Schema, pieces: Iterable[pa.Table]) -> list[Group]:
    """Write a file with its checksums, holding its compressed bytes and about one row group at a time."""
    times = [field.name for field in schema if field.name in _DISTINCT and field.type != pa.string()]
    written: list[Group] = []
    unsealed = pa.BufferOutputStream()
    with pq.ParquetWriter(
        unsealed,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=[leaf for leaf in leaves(schema) if leaf not in _DISTINCT],
        dictionary_pagesize_limit=256 << 10,
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        write_statistics=[name for name in _FILTERED_ON if name in schema.names],
        store_schema=False,
    ) as writer:
        for rows, size in _row_groups(pieces):
            writer.write_table(rows, row_group_size=rows.num_rows)
            written.append(Group(rows.num_rows, size))
        sizes = " ".join(str(group.bytes) for group in written)
        writer.add_key_value_metadata({_DECODED_BYTES: sizes, checksums.FOOTER_KEY: "crc32"})
    with pa.output_stream(sink, compression=None) as file:
        for piece in checksums.sealed(unsealed.getvalue(), name):
            file.write(piece)
    return written


def grouped(pieces: Sequence[pa.Table], column: str) -> Sequence[pa.Table]:
    """The rows, with each moved up behind the earlier ones that have its key, if they are large enough to gain.

    A conversation's spans repeat each other. Side by side they take half the space, and less time to compress.
    """
    if sum(piece.get_total_buffer_size() - _LARGE_ROW_BYTES * piece.num_rows for piece in pieces) <= 0:
        return pieces
    rows = pa.concat_tables(pieces)
    keys = pc.dictionary_encode(rows[column].combine_chunks(), "encode").indices.to_numpy()
    return pieces if (keys[1:] >= keys[:-1]).all() else [rows.take(np.argsort(keys, kind="stable"))]


def read(
    source: Handle,
    schema: pa.Schema,
    groups: Sequence[int] | None = None,
    columns: Sequence[str] | None = None,
    required: Collection[str] = (),
    coded: Collection[str] = (),
    remote: bool = False,
) -> pa.Table:
    """A column or nested field that was added after the file was written is NULL.

    The columns of text in `coded` come as dictionaries, which is several times faster where values repeat.
    A `remote` file is read in few requests, on other threads.
    """
    with _opened(source, [name for name in coded if columns is None or name in columns], remote) as file:
        chosen = range(file.num_row_groups) if groups is None else groups
        rows = file.read_row_groups(chosen, columns, use_threads=False)
        wanted = schema if columns is None else pa.schema([schema.field(name) for name in dict.fromkeys(columns)])
        if rows.column_names != wanted.names:
            _check_columns(file.schema_arrow.names, schema, required)
    return conform(rows, with_dictionaries(wanted, coded))


def _opened(source: Handle, coded: list[str], remote: bool) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(source, read_dictionary=coded, pre_buffer=remote)
    except KeyError:
        # The file is older than one of the columns.
        return pq.ParquetFile(source, pre_buffer=remote)


def with_dictionaries(schema: pa.Schema, coded: Collection[str]) -> pa.Schema:
    return pa.schema(f.with_type(_DICTIONARY) if f.name in coded else f for f in schema) if coded else schema


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """The rows in the schema's columns and types, with NULL for the columns and nested fields that they lack."""
    names = rows.column_names
    if names != schema.names:
        _check_columns(names, schema)
        columns = [rows[f.name] if f.name in names else pa.nulls(rows.num_rows, f.type) for f in schema]
        rows = pa.table(columns, schema.names)
    return rows if rows.schema.equals(schema) else rows.cast(schema)


def _check_columns(names: Sequence[str], schema: pa.Schema, required: Collection[str] = ()) -> None:
    if unknown := set(names) - set(schema.names):
        raise WrongColumnsError(f"a file has the column {min(unknown)}, which its table does not")
    if missing := set(required) - set(names):
        raise WrongColumnsError(f"a file lacks the column {min(missing)}")


def groups(source: Handle) -> list[Group]:
    metadata = pq.read_metadata(source)
    found = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    sizes = [int(size) for size in (metadata.metadata or {}).get(_DECODED_BYTES, b"").split()]
    if len(sizes) != len(found):
        # An earlier spangate wrote it, and it too filled every group but the last.
        sizes = [max(group.total_byte_size, _GROUP_BYTES * (n < len(found))) for n, group in enumerate(found, 1)]
    return [Group(group.num_rows, size) for group, size in zip(found, sizes, strict=True)]


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, int]]:
    held: list[pa.Table] = []
    size = 0
    for piece in pieces:
        piece_bytes = piece.nbytes
        step = max(1, piece.num_rows * _GROUP_BYTES // max(piece_bytes, 1))
        for start in range(0, piece.num_rows, step):
            held.append(piece.slice(start, step))
            size += piece_bytes if step >= piece.num_rows else held[-1].nbytes
            if size >= _GROUP_BYTES * 0.9:
                yield pa.concat_tables(held), size
                held, size = [], 0
    if held:
        yield pa.concat_tables(held), size


def leaves(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    """The paths of the columns as Parquet stores them, with one for each nested field."""
    for field in fields:
        path, type_ = prefix + field.name, field.type
        if pa.types.is_map(type_):
            yield from (f"{path}.key_value.key", f"{path}.key_value.value")
        elif pa.types.is_list(type_):
            yield from leaves([type_.value_field.with_name("element")], f"{path}.list.")
        elif pa.types.is_struct(type_):
            yield from leaves(type_, f"{path}.")
        else:
            yield path
