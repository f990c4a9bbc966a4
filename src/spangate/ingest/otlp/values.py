"""Columns of protobuf AnyValues as text: scalars as they read, arrays and maps as JSON."""

import binascii

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.otlp import wire
from spangate.ingest.otlp.schema import MAX_VALUE_DEPTH, TEXT

_NON_FINITE = {"inf": "Infinity", "-inf": "-Infinity"}


def text(raw: pa.Array) -> pa.Array:
    """Bytes as UTF-8, with U+FFFD for what is not."""
    try:
        return raw.cast(TEXT)
    except pa.ArrowInvalid:
        return pa.array([b if b is None else b.decode(errors="replace") for b in raw.to_pylist()], TEXT)


def hex_text(raw: pa.Array) -> pa.Array:
    _, offsets, data = raw.buffers()
    ends = np.frombuffer(offsets, np.int32)[raw.offset : raw.offset + len(raw) + 1] * 2
    return pa.StringArray.from_buffers(len(raw), pa.py_buffer(ends), pa.py_buffer(binascii.hexlify(data)))


def offsets_of(owners: np.ndarray, rows: int) -> pa.Array:
    """List offsets for items that are sorted by the row that owns them."""
    return pa.array(np.searchsorted(owners, np.arange(rows + 1)), pa.int32())


def attributes(lists: pa.ListArray) -> tuple[pa.MapArray, np.ndarray]:
    """KeyValue lists as maps, and how many values of each were too deep or broken to read."""
    owners, keys, values = _entries(lists)
    rendered, lost = any_text(values)
    maps = pa.MapArray.from_arrays(offsets_of(owners, len(lists)), keys, rendered)
    return maps, np.bincount(owners[lost], minlength=len(lists))


def any_text(values: pa.StructArray) -> tuple[pa.Array, np.ndarray]:
    """Each value as text, and which of them could not be read."""
    forms = _forms(values)
    nested = _nested(forms, depth=1)
    parts = [text(forms["string_value"]), *_scalars(forms).values(), *nested]
    rendered = pc.coalesce(*(part for i, part in enumerate(parts) if i == 0 or _any(part)))
    return rendered, pc.and_(_is_nested(forms), rendered.is_null()).to_numpy(zero_copy_only=False)


def _entries(lists: pa.ListArray) -> tuple[np.ndarray, pa.Array, pa.StructArray]:
    """Owner, key and value of every entry. Of a repeated key the last is kept."""
    owners = pc.list_parent_indices(lists).to_numpy()
    entries = lists.flatten()
    keys, values = text(entries.field("key")), entries.field("value")
    codes = keys.dictionary_encode().indices.to_numpy()
    pairs = pl.Series(owners.astype(np.int64) << 32 | codes)
    if pairs.n_unique() == len(pairs):
        return owners, keys, values
    keep = pairs.is_last_distinct().to_numpy()
    return owners[keep], keys.filter(keep), values.filter(keep)


def _forms(values: pa.StructArray) -> dict[str, pa.Array]:
    return dict(zip(values.type.names, values.flatten(), strict=True))


def _any(values: pa.Array) -> bool:
    return bool(values.null_count < len(values))


def _is_nested(forms: dict[str, pa.Array]) -> pa.Array:
    return pc.or_(forms["array_value"].is_valid(), forms["kvlist_value"].is_valid())


def _scalars(forms: dict[str, pa.Array]) -> dict[str, pa.Array]:
    found = {name: forms[name].cast(TEXT) for name in ("int_value", "bool_value") if _any(forms[name])}
    if _any(forms["double_value"]):
        doubles = pl.Series(forms["double_value"]).cast(pl.String).replace(_NON_FINITE)
        found["double_value"] = doubles.to_arrow().cast(TEXT)
    if _any(forms["bytes_value"]):
        found["bytes_value"] = pl.Series(forms["bytes_value"]).bin.encode("base64").to_arrow().cast(TEXT)
    return found


def _nested(forms: dict[str, pa.Array], depth: int) -> list[pa.Array]:
    """The JSON of arrays and of maps, each distinct one decoded once. NULL where unreadable."""
    found = []
    for name, message in (("array_value", wire.ARRAY), ("kvlist_value", wire.KVLIST)):
        if depth > MAX_VALUE_DEPTH or not _any(forms[name]):
            continue
        distinct = forms[name].dictionary_encode()
        payloads = distinct.dictionary.to_pylist()
        valid = [wire.is_valid(message, payload) for payload in payloads]
        readable = [payload if ok else b"" for payload, ok in zip(payloads, valid, strict=True)]
        lists = wire.decode(message, readable).field("values")
        if message == wire.ARRAY:
            owners, items = pc.list_parent_indices(lists).to_numpy(), _json(lists.flatten(), depth)
        else:
            owners, keys, values = _entries(lists)
            items = pc.binary_join_element_wise(_quote(keys), _json(values, depth), ":")
        inner = pc.binary_join(pa.ListArray.from_arrays(offsets_of(owners, len(lists)), items), ",")
        left, right = ("[", "]") if message == wire.ARRAY else ("{", "}")
        whole = pc.binary_join_element_wise(left, inner, right, "")
        found.append(pc.if_else(pa.array(valid), whole, None).take(distinct.indices))
    return found


def _json(values: pa.StructArray, depth: int) -> pa.Array:
    forms = _forms(values)
    scalars = _scalars(forms)
    if "bytes_value" in scalars:
        scalars["bytes_value"] = _quote(scalars["bytes_value"])
    if "double_value" in scalars:
        doubles = scalars["double_value"]
        scalars["double_value"] = pc.if_else(pc.is_finite(forms["double_value"]), doubles, _quote(doubles))
    empty = pc.if_else(_is_nested(forms), None, "null")
    return pc.coalesce(_quote(text(forms["string_value"])), *scalars.values(), *_nested(forms, depth + 1), empty)


def _quote(strings: pa.Array) -> pa.Array:
    encoded = pl.DataFrame({"s": strings}).select(
        pl.when(pl.col("s").is_not_null()).then(
            pl.struct("s").struct.json_encode().str.strip_prefix('{"s":').str.strip_suffix("}")
        )
    )
    return encoded.to_series().rechunk().to_arrow().cast(TEXT)
