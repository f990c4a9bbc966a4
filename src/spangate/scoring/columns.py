"""One value for each run, held with each distinct value once, so that work follows the values and not the runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core.lazy import cached_property

FALSE, TRUE, UNKNOWN = 0, 1, 2
# Whole numbers are looked through for repeats only if their first thousand are mostly repeats.
_PEEKED, _FEW = 1000, 100


@dataclass(frozen=True, eq=False)
class Column:
    """Run number n has `values[codes[n]]`, or `values[n]` if there are no codes. A value may stand more than once."""

    values: pa.Array
    codes: np.ndarray | None = None

    @classmethod
    def of(cls, given: pa.ChunkedArray) -> "Column":
        if given.null_count == len(given):
            kind = given.type.value_type if pa.types.is_dictionary(given.type) else given.type
            return cls(pa.nulls(1, kind), np.zeros(len(given), np.uint8))
        if len(given) > _PEEKED and pa.types.is_map(given.type):
            return cls._of_maps(given.combine_chunks())
        if not (pa.types.is_dictionary(given.type) or _has_repeats(given)):
            return cls(given.combine_chunks())
        coded = pc.dictionary_encode(given).combine_chunks()
        values, codes = coded.dictionary, coded.indices
        if codes.null_count:
            values, codes = pa.concat_arrays([values, pa.nulls(1, values.type)]), codes.fill_null(len(values))
        return cls(values, _narrowed(codes.to_numpy(), len(values)))

    @classmethod
    def _of_maps(cls, maps: pa.MapArray) -> "Column":
        """Arrow cannot find equal maps. It can find equal bytes, so each map becomes the numbers of its texts."""
        texts = (pc.dictionary_encode(each, null_encoding="encode").indices for each in (maps.keys, maps.items))
        entries, offsets = (
            np.column_stack([each.to_numpy() for each in texts]),
            maps.offsets.to_numpy().astype(np.int64),
        )
        buffers = [None, pa.py_buffer(offsets * 2 * entries.itemsize), pa.py_buffer(entries.ravel())]
        spelt = pa.Array.from_buffers(pa.large_binary(), len(maps), buffers)
        coded = pc.dictionary_encode(
            pc.if_else(maps.is_null(), None, spelt) if maps.null_count else spelt, null_encoding="encode"
        )
        codes, examples = coded.indices.to_numpy(), np.zeros(len(coded.dictionary), np.intp)
        examples[codes] = np.arange(len(codes))
        return cls(maps.take(examples), _narrowed(codes, len(examples)))

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where in `values` each of these runs has its value. `rows` ascend."""
        if self.codes is None:
            return rows
        return self.codes if len(rows) == len(self.codes) else self.codes.take(rows)

    def expanded(self) -> pa.Array:
        return self.values if self.codes is None else self.values.take(self.codes)

    @cached_property
    def truths(self) -> np.ndarray:
        """For each of `values`, FALSE, TRUE or UNKNOWN."""
        truths: np.ndarray = self.values.cast(pa.uint8()).fill_null(UNKNOWN).to_numpy()
        return truths

    @cached_property
    def numbers(self) -> np.ndarray:
        """For each of `values`, a float that is NaN for NULL."""
        numbers: np.ndarray = self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers

    @cached_property
    def ranked(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct values in order, without NULL, and the place of each of `values` among them. NULL comes last."""
        ranks = pl.Series(self.values).rank("dense")
        distinct = len(ranks) - ranks.null_count() and int(ranks.max())  # type: ignore[arg-type]
        places = ranks.fill_null(distinct + 1).to_numpy() - 1
        sources = np.zeros(distinct + 1, np.uint32)
        sources[places] = np.arange(len(places))
        return self.values.take(sources[:distinct]), _narrowed(places, distinct + 1)


def renumbered(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers below `size` that occur, in order, and the place of each code among them."""
    if size > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(size, bool)
    occurs[codes] = True
    present = np.flatnonzero(occurs)
    if len(present) == size:
        return present, codes
    return present, _narrowed(np.cumsum(occurs) - 1, len(present)).take(codes)


def combinations(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct rows of some columns of codes, as one array a column, and the place of each row among them."""
    present, places = renumbered(codes[0], sizes[0])
    found = [present]
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        if size <= 1:
            found.append(np.zeros(len(found[0]), np.intp))
            continue
        pairs = max(len(found[0]), 1) * size
        present, places = renumbered(_narrowed(places, pairs + 1) * size + _narrowed(column, pairs + 1), pairs)
        found = [*(each[present // size] for each in found), present % size]
    return found, _narrowed(places, len(found[0]))


def _narrowed(codes: np.ndarray, size: int) -> np.ndarray:
    """In the smallest type that holds the numbers below `size`."""
    return codes.astype(np.min_scalar_type(max(size - 1, 0)) if size <= 1 << 32 else np.int64, copy=False)


def _has_repeats(values: pa.ChunkedArray) -> bool:
    if pa.types.is_integer(values.type):
        return bool(pc.count_distinct(values[:_PEEKED]).as_py() <= _FEW)
    return values.type in (pa.string(), pa.large_string(), pa.bool_())
