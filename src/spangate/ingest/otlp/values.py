"""Columns of protobuf AnyValues as text: scalars as they read, arrays and maps as JSON.

A call of an Arrow kernel costs as much as a few spans, so steps that have nothing to do are skipped.
"""

import binascii
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.otlp import nested
from spangate.ingest.otlp.schema import ATTRIBUTES, TEXT


def text(raw: pa.Array) -> pa.Array:
    """Bytes as UTF-8, with U+FFFD for what is not."""
    try:
        (decoded := raw.view(TEXT)).validate(full=True)
    except pa.ArrowInvalid:
        return pa.array([b if b is None else b.decode(errors="replace") for b in raw.to_pylist()], TEXT)
    return decoded


def edges(array: pa.Array) -> np.ndarray:
    """Where each string or list starts, and where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def hex_text(raw: pa.Array) -> pa.Array:
    digits = binascii.hexlify(raw.buffers()[2])
    return pa.StringArray.from_buffers(len(raw), pa.py_buffer(edges(raw) * 2), pa.py_buffer(digits))


def children(lists: pa.ListArray) -> tuple[pa.Array, np.ndarray]:
    """The items of lists that are not a slice, and the list that holds each."""
    offsets = lists.offsets.to_numpy()
    return lists.values, np.arange(len(lists)).repeat(offsets[1:] - offsets[:-1])


def attributes(lists: pa.ListArray) -> tuple[pa.MapArray, np.ndarray]:
    """KeyValue lists as maps, and how many values of each were too deep or broken to read."""
    entries, owners = children(lists)
    keys, values, offsets = text(entries.field("key")), entries.field("value"), lists.offsets
    if (keep := _last_of_each(keys, owners)) is not None:
        keys, values, owners = keys.take(keep), values.take(keep), owners[keep]
        offsets = pa.array(np.searchsorted(owners, np.arange(len(lists) + 1)), pa.int32())
    rendered, lost = any_text(values)
    maps = pa.MapArray.from_arrays(offsets, keys, rendered, ATTRIBUTES)
    return maps, np.bincount(owners[lost], minlength=len(lists))


def any_text(values: pa.StructArray) -> tuple[pa.Array, np.ndarray]:
    """Each value as text, and which of them could not be read."""
    forms = dict(zip(values.type.names, values.flatten(), strict=True))
    parts, lost = [text(forms["string_value"])], np.zeros(len(values), bool)
    for form, column in forms.items():
        if column.null_count == len(column):
            continue
        if form in ("int_value", "bool_value"):
            parts.append(column.cast(TEXT))
        elif form in ("double_value", "bytes_value"):
            parts.append(_each_distinct(column, _scalar_text))
        elif form in nested.FORMS:
            parts.append(_each_distinct(column, partial(nested.Renderer().render, form)))
            if parts[-1].null_count > column.null_count:
                lost |= pc.and_(column.is_valid(), parts[-1].is_null()).to_numpy(zero_copy_only=False)
    return pc.coalesce(*parts) if parts[1:] else parts[0], lost


def _last_of_each(keys: pa.Array, owners: np.ndarray) -> np.ndarray | None:
    """The entries to keep if an owner repeats a key, and otherwise None."""
    pairs = owners << 32 | keys.dictionary_encode().indices.to_numpy()
    in_order = np.sort(pairs)
    if not (in_order[1:] == in_order[:-1]).any():
        return None
    return np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])


def _each_distinct(column: pa.Array, render: Callable[[Any], str | bytes | None]) -> pa.Array:
    distinct = column.dictionary_encode()
    return pa.array([render(value) for value in distinct.dictionary.to_pylist()], TEXT).take(distinct.indices)


def _scalar_text(value: float | bytes) -> str | bytes:
    plain = nested.scalar(value)
    return plain if isinstance(plain, str) else orjson.dumps(plain)
