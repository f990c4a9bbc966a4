"""Take the strings out of nested Arrow columns, and put changed ones back."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_NESTED_IDS = ("trace_id", "span_id")


class Leaf(NamedTuple):
    """Strings, and the key of each if they are the values of a map."""

    values: pa.Array
    keys: pa.Array | None = None


def leaves(array: pa.Array) -> Iterator[Leaf]:
    if pa.types.is_string(array.type):
        yield Leaf(array)
    elif pa.types.is_map(array.type):
        entries = _children(array)
        yield Leaf(entries.field(1), entries.field(0))
    elif pa.types.is_list(array.type):
        yield from leaves(_children(array))
    elif pa.types.is_struct(array.type):
        for field in array.type:
            if field.name not in _NESTED_IDS:
                yield from leaves(array.field(field.name))


def rebuild(array: pa.Array, new: Iterator[Leaf]) -> pa.Array:
    """The array with other leaves, given in the order of `leaves`."""
    if pa.types.is_string(array.type):
        return next(new).values
    mask = array.is_null() if array.null_count else None
    if pa.types.is_map(array.type):
        values, keys = next(new)
        return pa.MapArray.from_arrays(_offsets(array), keys, values, type=array.type, mask=mask)
    if pa.types.is_list(array.type):
        return pa.ListArray.from_arrays(_offsets(array), rebuild(_children(array), new), type=array.type, mask=mask)
    if pa.types.is_struct(array.type):
        old = {field.name: array.field(field.name) for field in array.type}
        children = [child if name in _NESTED_IDS else rebuild(child, new) for name, child in old.items()]
        return pa.StructArray.from_arrays(children, fields=list(array.type), mask=mask)
    return array


def _children(array: pa.Array) -> pa.Array:
    offsets = array.offsets
    return array.values[offsets[0].as_py() : offsets[-1].as_py()]


def _offsets(array: pa.Array) -> pa.Array:
    return pc.subtract(array.offsets, array.offsets[0])
