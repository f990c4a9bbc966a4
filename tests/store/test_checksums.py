"""The seal of a Parquet file, and the checksum of a JSON file."""

import io
import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spangate.store import checksums, parquet
from spangate.store.checksums import ChecksumError

SCHEMA = pa.schema([("run_id", pa.string()), ("text", pa.string())])


def written(tmp_path, rows):
    chance = random.Random(rows)
    table = pa.table([[f"r{n}" for n in range(rows)], [chance.randbytes(500).hex() for _ in range(rows)]], SCHEMA)
    parquet.write(tmp_path / "a", "a", SCHEMA, [table])
    return table, (tmp_path / "a").read_bytes()


def read(data, columns=None, name="a"):
    return parquet.read(checksums.checked(pa.BufferReader(data), name), SCHEMA, columns=columns)


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


@pytest.mark.parametrize("rows", [0, 3, 2000])
def test_other_readers_pass_over_the_seal(tmp_path, rows):
    table, data = written(tmp_path, rows)
    assert read(data) == table == pq.read_table(tmp_path / "a")
    assert pl.read_parquet(tmp_path / "a").rows() == duckdb.read_parquet(str(tmp_path / "a")).fetchall()


def test_every_bit_of_a_file_is_covered(tmp_path):
    _, data = written(tmp_path, 1)
    for bit in range(8 * len(data)):
        with pytest.raises((ChecksumError, OSError, pa.ArrowInvalid)):
            read(flipped(data, bit))


def test_a_file_that_is_cut_short_partly_zeroed_or_renamed_is_refused(tmp_path):
    _, data = written(tmp_path, 3)
    seal = data.index(b"SPANGATE")
    for damaged in (b"", data[:7], data[:-1], data[9:], data[: seal - 99] + bytes(107) + data[seal + 8 :]):
        with pytest.raises(ChecksumError):
            read(damaged)
    with pytest.raises(ChecksumError):
        read(data, name="b")


def test_of_a_large_file_only_the_blocks_that_are_read_are_checked(tmp_path):
    table, data = written(tmp_path, 2000)
    damaged = flipped(data, 4 * len(data))
    assert read(damaged, ["run_id"]) == table.select(["run_id"])
    for attempt in (lambda: read(damaged), lambda: checksums.verify(pa.BufferReader(damaged), "a")):
        with pytest.raises(ChecksumError):
            attempt()
    chance, file = random.Random(0), checksums.checked(pa.BufferReader(data), "a")
    for _ in range(200):
        start, size = chance.randrange(len(data)), chance.choice([0, 1, 5000, 1 << 17, 400_000])
        assert file.read_at(size, start) == data[start : start + size]


def test_a_file_without_a_seal_is_read_and_reported():
    pq.write_table(table := pa.table([["r"], ["t"]], SCHEMA), sink := io.BytesIO())
    assert read(sink.getvalue()) == table
    assert checksums.verify(pa.BufferReader(sink.getvalue()), "a") is False


def test_every_bit_of_a_json_file_is_covered():
    data = checksums.seal_json(plain := b'{"format": 2}')
    assert checksums.unseal_json(data) == checksums.unseal_json(plain) == plain
    for damaged in (b"", data[:-1], *(flipped(data, bit) for bit in range(8 * len(data)))):
        with pytest.raises(ChecksumError):
            checksums.unseal_json(damaged)
