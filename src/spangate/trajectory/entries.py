"""A column of attribute maps, laid flat so that one key can be read for every row at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.otlp.schema import TEXT
from spangate.trajectory import frames

_PAIRS = pa.list_(pa.struct([pa.field("key", TEXT, nullable=False), ("value", TEXT)]))


@dataclass(frozen=True)
class Prefixed:
    """The entries whose keys have a prefix. `names` are the distinct keys without it, and `keys` index them."""

    rows: np.ndarray
    keys: np.ndarray
    values: pl.Series
    names: list[str]


class Entries:
    """`sources` pairs maps with the row that each belongs to. Of a repeated key, the last source wins."""

    def __init__(
        self,
        rows: int,
        sources: Sequence[tuple[pa.Array | pa.ChunkedArray, np.ndarray]],
        rename: Callable[[str], str] = str,
    ) -> None:
        self._rows = rows
        owners, keys, values = [np.zeros(0, np.int64)], [], []
        for maps, row_of in sources:
            position = 0
            for chunk in maps.chunks if isinstance(maps, pa.ChunkedArray) else [maps]:
                lists = chunk.cast(_PAIRS)
                owners.append(row_of[pc.list_parent_indices(lists).to_numpy() + position])
                flat = lists.flatten()
                keys.append(flat.field(0))
                values.append(flat.field(1))
                position += len(chunk)
        self._owners = np.concatenate(owners)
        self._values = pa.chunked_array(values, TEXT).cast(pa.string_view()).combine_chunks()
        self._valid = self._values.is_valid().to_numpy(zero_copy_only=False)
        encoded = pa.chunked_array(keys, TEXT).combine_chunks().dictionary_encode()
        self._code: dict[str, int] = {}
        recoded = [self._code.setdefault(rename(name), len(self._code)) for name in encoded.dictionary.to_pylist()]
        self._given_keys = encoded
        codes = np.array(recoded, np.int64)[encoded.indices.to_numpy()]
        self._by_code = np.argsort(codes.astype(np.min_scalar_type(len(self._code))), kind="stable")
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=len(self._code)))])
        self._codes = codes

    @property
    def keys(self) -> list[str]:
        return list(self._code)

    def unquote_where(self, marker: str) -> None:
        """In the rows that have the key `marker`, read each JSON string as the text that it holds."""
        if marker in self._code:
            self._unquote(np.isin(self._owners, self._owners[self._of(marker)]))

    def unquote_under(self, prefix: str) -> None:
        """The same for the keys that came with `prefix`, in any row."""
        has_prefix = pc.starts_with(self._given_keys.dictionary, prefix).to_numpy(zero_copy_only=False)
        if has_prefix.any():
            self._unquote(has_prefix[self._given_keys.indices.to_numpy()])

    def _unquote(self, wanted: np.ndarray) -> None:
        values = pl.Series(self._values)
        quoted = pl.Series(wanted) & values.str.starts_with('"')
        plain = pl.coalesce(pl.when(quoted).then(values).str.json_path_match("$"), values)
        self._values = pl.select(plain).to_series().rechunk().to_arrow(compat_level=pl.CompatLevel.newest())

    def get(self, key: str, rows: np.ndarray | None = None) -> pa.Array | None:
        """The key's value in each of `rows`, or None if none of them has it."""
        if key not in self._code:
            return None
        entries = self._of(key)
        position = np.full(self._rows, -1, np.int32)
        position[self._owners[entries]] = entries
        if rows is not None:
            position = position[rows]
        return None if position.max(initial=-1) < 0 else self._take(position)

    def under(self, prefix: str) -> pl.DataFrame | None:
        """Every entry whose key starts with `prefix`: its `row`, the rest of its `key`, and its `value`."""
        if (found := self.prefixed(prefix, np.arange(self._rows))) is None:
            return None
        keys = frames.take_values(pl.Series("key", found.names), found.keys)
        return frames.of([pl.Series("row", found.rows), keys, found.values.alias("value")])

    def prefixed(self, prefix: str, rows: np.ndarray) -> Prefixed | None:
        """The entries of `rows` whose key starts with `prefix`, each with its place among `rows`."""
        codes = {name[len(prefix) :]: code for name, code in self._code.items() if name.startswith(prefix)}
        if not codes:
            return None
        key, place = np.full(len(self._code), -1), np.full(self._rows, -1)
        key[list(codes.values())], place[rows] = np.arange(len(codes)), np.arange(len(rows))
        entries = np.flatnonzero((key >= 0)[self._codes] & (place >= 0)[self._owners])
        if len(entries) == 0:
            return None
        values = pl.Series(self._take(entries))
        return Prefixed(place[self._owners[entries]], key[self._codes[entries]], values, list(codes))

    def _take(self, entries: np.ndarray) -> pa.Array:
        """NULL for a negative position. Arrow has no `take` for views, and one for strings would copy the text."""
        _, views, *texts = self._values.buffers()
        taken = np.frombuffer(views, "V16", offset=16 * self._values.offset).take(entries, mode="clip")
        valid = np.packbits((entries >= 0) & self._valid.take(entries), bitorder="little")
        return pa.Array.from_buffers(pa.string_view(), len(entries), [*map(pa.py_buffer, (valid, taken)), *texts])

    def _of(self, key: str) -> np.ndarray:
        code = self._code[key]
        return self._by_code[self._starts[code] : self._starts[code + 1]]
