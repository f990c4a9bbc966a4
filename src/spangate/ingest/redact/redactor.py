"""Redact the rows of a table: screen all their strings at once, and read only those that may hold a secret."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.redact import columns
from spangate.ingest.redact.columns import Leaf
from spangate.ingest.redact.names import RUN_KEY_PREFIX, Names, Role
from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.prose import Prose
from spangate.ingest.redact.pseudonyms import PSEUDONYM, Pseudonyms
from spangate.ingest.redact.screen import Screen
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
_IS_SECRET = np.array([role.is_secret for role in Role])


class Redactor:
    """Safe to share between threads."""

    def __init__(self, settings: RedactionSettings, key: bytes) -> None:
        self._enabled = settings.enabled
        self._pseudonyms = Pseudonyms(key)
        self._names = Names(settings.keys, settings.exempt_keys)
        self._screen = Screen(settings)
        self._prose = Prose(self._names, [Pattern(source) for source in settings.patterns], self._pseudonyms)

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
        values = Values(self._names, self._screen, self._prose, self._pseudonyms)
        arrays = {name: _whole(rows[name]) for name in _COVERED[table]}
        leaves = {name: list(columns.leaves(array)) for name, array in arrays.items()}
        # One scan for all columns, because each call into Polars costs about 0.1 ms.
        candidates = self._screen.candidates(pa.concat_arrays([leaf.values for of in leaves.values() for leaf in of]))
        position = 0
        for name, old in leaves.items():
            new = []
            for leaf in old:
                start, position = position, position + len(leaf.values)
                new.append(self._leaf(name, leaf, candidates[start:position], values))
            if any(a.values is not b.values or a.keys is not b.keys for a, b in zip(old, new, strict=True)):
                index = rows.schema.get_field_index(name)
                rows = rows.set_column(index, rows.field(index), columns.rebuild(arrays[name], iter(new)))
        return rows

    def _leaf(self, column: str, leaf: Leaf, candidates: np.ndarray, values: Values) -> Leaf:
        texts, keys = leaf
        if not len(texts):
            return leaf
        roles = np.zeros(len(texts), np.int8)
        if keys is not None:
            encoded = keys.dictionary_encode()
            names, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
            # An outcome finds its run by these keys, so both sides must be judged by one name.
            prefix = RUN_KEY_PREFIX if column == "key" else ""
            roles = np.array([self._names.role(prefix + name) for name in names], np.int8)[indices]
            candidates = candidates | _IS_SECRET[roles]
            if (hidden_names := [values.redact(name, Role.PLAIN) for name in names]) != names:
                keys = pa.array(hidden_names, pa.string()).take(indices)
        if not candidates.any():
            return Leaf(texts, keys)
        mask = pa.array(candidates)
        old = texts.filter(mask).to_pylist()
        new = [
            text and values.redact(text, _ROLES[role])
            for text, role in zip(old, roles[candidates].tolist(), strict=True)
        ]
        if column in _JSON_COLUMNS:
            new = [_as_json(before, after) for before, after in zip(old, new, strict=True)]
        return Leaf(texts if new == old else pc.replace_with_mask(texts, mask, pa.array(new, pa.string())), keys)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _as_json(before: str, after: str) -> str:
    """A document that is one number or literal was read as text; it becomes a string, or stays as it was."""
    if before.lstrip().startswith(("{", "[", '"')):
        return after
    return f'"{after.strip()}"' if PSEUDONYM.fullmatch(after.strip()) else before if _is_scalar(before) else after


def _is_scalar(text: str) -> bool:
    return not text.strip(" \n0123456789.eE+-") or text.strip() in ("true", "false", "null")
