"""Redact the rows of a table: each distinct string of a column once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.redact import columns, personal
from spangate.ingest.redact.columns import Leaf
from spangate.ingest.redact.names import RUN_KEY_PREFIX, Names, Role
from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.pseudonyms import PSEUDONYM, Pseudonyms
from spangate.ingest.redact.settings import RedactionSettings
from spangate.ingest.redact.values import Values

_ORIGIN = ("resource", "scope_name", "scope_version")
_COVERED = {
    "spans": ("name", "status_message", "trace_state", "attributes", "events", "links", *_ORIGIN),
    "logs": ("event_name", "body", "attributes", *_ORIGIN),
    "outcomes": ("key", "expected", "observed", "source"),
    "verdicts": ("reason",),
    "labels": ("note",),
}
_JSON_COLUMNS = ("expected", "observed")
_ROLES = tuple(Role)
_KEEP_NULL = pc.DictionaryEncodeOptions("encode")


class Redactor:
    """Safe to share between threads."""

    def __init__(self, settings: RedactionSettings, key: bytes) -> None:
        self._enabled = settings.enabled
        self._pseudonyms = Pseudonyms(key)
        self._names = Names([*settings.keys, *personal.PHONE_NAMES * settings.phone_numbers], settings.exempt_keys)
        optional = [personal.PHONE_NUMBERS] * settings.phone_numbers + [personal.IBANS] * settings.ibans
        self._values = Values(self._names, [*map(Pattern, settings.patterns), *optional], self._pseudonyms)

    def pseudonym(self, value: str) -> str:
        return self._pseudonyms.of(value)

    def texts(self, texts: list[str | None]) -> list[str | None]:
        """Prose or JSON that has no name of its own."""
        rows = self.rows("labels", pa.table({"note": pa.array(texts, pa.string())}))
        redacted: list[str | None] = rows["note"].to_pylist()
        return redacted

    def rows(self, table: str, rows: pa.Table) -> pa.Table:
        if not self._enabled or not rows.num_rows:
            return rows
        for name in _COVERED[table]:
            array = _whole(rows[name])
            old = list(columns.leaves(array))
            new = [self._leaf(name, leaf) for leaf in old]
            if any(a.values is not b.values or a.keys is not b.keys for a, b in zip(old, new, strict=True)):
                index = rows.schema.get_field_index(name)
                rows = rows.set_column(index, rows.field(index), columns.rebuild(array, iter(new)))
        return rows

    def _leaf(self, column: str, leaf: Leaf) -> Leaf:
        texts, keys = leaf
        if keys is None or not len(keys):
            return Leaf(self._texts(column, texts, 0), keys)
        names, indices = _distinct(keys)
        # An outcome finds its run by these keys, so both sides must be judged by one name.
        prefix = RUN_KEY_PREFIX if column == "key" else ""
        roles = np.array([self._names.role(prefix + name) for name in names])[indices]
        if (hidden_names := [self._values.redact(name, Role.PLAIN) for name in names]) != names:
            keys = pa.array(hidden_names, pa.string()).take(indices)
        return Leaf(self._texts(column, texts, roles), keys)

    def _texts(self, column: str, texts: pa.Array, roles: np.ndarray | int) -> pa.Array:
        """The same array if nothing in it is to be hidden."""
        if texts.null_count == len(texts):
            return texts
        distinct, indices = _distinct(texts)
        # One number for each pair of a text and a role.
        cases = indices.astype(np.int64) * len(_ROLES) + roles
        redact, changed = self._values.redact, {}
        for case in set(cases.tolist()):
            index, role = divmod(case, len(_ROLES))
            if (text := distinct[index]) and (hidden := redact(text, _ROLES[role])) != text:
                changed[case] = _as_json(text, hidden) if column in _JSON_COLUMNS else hidden
        if not changed:
            return texts
        new = [changed.get(case) for case in cases.tolist()]
        return pc.coalesce(pa.array(new, pa.string()), texts)


def _distinct(texts: pa.Array) -> tuple[list[str], np.ndarray]:
    encoded = pc.dictionary_encode(texts, options=_KEEP_NULL)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _as_json(before: str, after: str) -> str:
    """A document that is one number or literal was read as text; it becomes a string, or stays as it was."""
    if before.lstrip().startswith(("{", "[", '"')):
        return after
    return f'"{after.strip()}"' if PSEUDONYM.fullmatch(after.strip()) else before if _is_scalar(before) else after


def _is_scalar(text: str) -> bool:
    return not text.strip(" \n0123456789.eE+-") or text.strip() in ("true", "false", "null")
