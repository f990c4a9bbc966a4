"""A table of scored runs, whose columns are read on first use, and SQL expressions over them."""

import copy
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import duckdb
import numpy as np
import orjson
import pyarrow as pa

from spangate.contract.expressions import enclosed
from spangate.core import duck
from spangate.errors import SpangateError
from spangate.scoring.columns import Column, combinations

# Nearly every run has its own value of these, so looking for repeats would only cost time.
DISTINCT = ("run_id", "given_run_id", "trace_ids", "keys", "request_hash")
# Up to this many runs, starting a query costs more than its rows do.
_FEW_RUNS, _FEW_TEXTS = 4096, 200
_TEXT, _WORD = re.compile(r"'[^']*'"), re.compile(r"\w+")
# Signs that an expression may read columns that it does not name.
_WHOLE_ROW = re.compile(r"\brun\b(?!\.\w)|\bcolumns\b|#")


class RunTable:
    """`read` gives the named columns, always in one order of rows. It is asked for each column at most once.

    It may give a column in its type in `schema`, as a dictionary, or as `pack` left it. Safe to share between threads.
    """

    def __init__(self, schema: pa.Schema, num_rows: int, read: Callable[[list[str]], pa.Table]) -> None:
        self.schema, self.num_rows, self._read = schema, num_rows, read
        self.column_names: list[str] = schema.names
        self._words = {name: set(_WORD.findall(name.lower())) for name in self.column_names}
        self._loaded: dict[str, Column] = {}
        self._computed: dict[str, Column] = {}
        self._guard = threading.RLock()

    @classmethod
    def of(cls, runs: "pa.Table | RunTable") -> "RunTable":
        return runs if isinstance(runs, RunTable) else cls(runs.schema, runs.num_rows, runs.select)

    def __len__(self) -> int:
        return self.num_rows

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.select([name])[0]

    def select(self, names: Iterable[str]) -> pa.Table:
        return pa.table({name: column.expanded() for name, column in self.load(names).items()})

    def with_column(self, name: str, values: pa.Array | pa.ChunkedArray) -> "RunTable":
        """A copy with one column added or replaced."""
        fields = [*(field for field in self.schema if field.name != name), pa.field(name, values.type)]
        table = RunTable(pa.schema(fields), self.num_rows, self._read)
        table._loaded = self._loaded | {name: Column.of(pa.table({name: values})[0])}
        return table

    def sharing_columns(self) -> "RunTable":
        """A copy that shares the columns, those that are read later too, and none of the computed expressions."""
        table = copy.copy(self)
        table._computed = {}
        return table

    def load(self, names: Iterable[str]) -> dict[str, Column]:
        """Reads all that are new in one pass over the files."""
        names = list(dict.fromkeys(names))
        with self._guard:
            if missing := [name for name in names if name not in self._loaded]:
                given = self._read(missing)
                self._loaded |= {name: _column(given[name], self.schema.field(name)) for name in missing}
            return {name: self._loaded[name] for name in names}

    def compute(self, expressions: Sequence[str]) -> list[Column]:
        """Each SQL expression is computed once, for all the runs. Asking for several together saves queries."""
        with self._guard:
            if missing := [sql for sql in dict.fromkeys(expressions) if sql not in self._computed]:
                inputs = {sql: self._inputs(sql) for sql in missing}
                loaded = self.load(name for names in inputs.values() for name in names)
                self._computed |= {sql: loaded[sql] for sql in missing if sql in loaded}
                batches = defaultdict(list)
                for sql in (sql for sql in missing if sql not in loaded):
                    batches[tuple(loaded) if self.num_rows <= _FEW_RUNS else inputs[sql]].append(sql)
                for names, batch in batches.items():
                    self._computed |= zip(batch, self._evaluate(batch, names), strict=True)
            return [self._computed[sql] for sql in expressions]

    def _inputs(self, expression: str) -> tuple[str, ...]:
        """The columns that an expression seems to read. If it reads another, `_evaluate` finds that out."""
        code = _TEXT.sub("", expression).lower()
        words = set(_WORD.findall(code))
        everything = _WHOLE_ROW.search(code)
        return tuple(name for name, own in self._words.items() if everything or own <= words)

    def _evaluate(self, expressions: list[str], names: Sequence[str]) -> list[Column]:
        try:
            return self._query(expressions, self.load(names))
        except duckdb.Error as error:
            if len(expressions) > 1:
                return [self._evaluate([each], self._inputs(each))[0] for each in expressions]
            if isinstance(error, duckdb.BinderException) and len(names) < len(self.column_names):
                return self._evaluate(expressions, self.column_names)
            raise SpangateError(f"{expressions[0]!r} fails on a run: {duck.first_line(error)}") from None

    def _query(self, expressions: list[str], inputs: dict[str, Column]) -> list[Column]:
        """Where every input has codes, the query sees each combination of their values only once."""
        inputs = inputs or {"no column": Column(pa.nulls(1, pa.bool_()), np.zeros(self.num_rows, np.uint8))}
        codes = [each.codes for each in inputs.values() if each.codes is not None]
        if self.num_rows <= _FEW_RUNS or len(codes) < len(inputs):
            places, arrays = None, [each.expanded() for each in inputs.values()]
        else:
            found, places = combinations(codes, [len(each.values) for each in inputs.values()])
            arrays = [each.values.take(own) for each, own in zip(inputs.values(), found, strict=True)]
        with duck.scratch() as db:
            db.register("run", pa.table(arrays, list(inputs)))
            selected = (f"{enclosed(sql)} AS value_{number}" for number, sql in enumerate(expressions))
            results = duck.fetch(db, f"SELECT {', '.join(selected)} FROM run").columns
        if places is None and self.num_rows > _FEW_RUNS:
            return [Column.of(each) for each in results]
        return [Column(each.combine_chunks(), places) for each in results]


def pack(runs: pa.Table) -> pa.Table:
    """Turns lists and maps into JSON text. Most runs have the same few, and Parquet stores repeats of a text once."""
    nested = [field.name for field in runs.schema if pa.types.is_nested(field.type) and field.name not in DISTINCT]
    if not nested:
        return runs
    with duck.scratch() as db:
        db.register("runs", runs.select(nested))
        texts = duck.fetch(db, "SELECT to_json(COLUMNS(*))::VARCHAR FROM runs").columns
    return pa.table(dict(zip(runs.column_names, runs.columns, strict=True)) | dict(zip(nested, texts, strict=True)))


def _column(given: pa.ChunkedArray, field: pa.Field) -> Column:
    if field.name in DISTINCT:
        return Column(given.cast(field.type).combine_chunks())
    column = Column.of(given)
    is_packed = pa.types.is_nested(field.type) and not pa.types.is_nested(column.values.type)
    return Column((_unpacked(column.values, field) if is_packed else column.values).cast(field.type), column.codes)


def _unpacked(texts: pa.Array, field: pa.Field) -> pa.Array:
    if len(texts) <= _FEW_TEXTS:
        # That spares a query. NaN is not JSON, and only DuckDB reads it.
        with suppress(orjson.JSONDecodeError):
            return pa.array([text and orjson.loads(text) for text in texts.to_pylist()], field.type)
    sql_type = duck.column_types(pa.schema([field]))[field.name]
    with duck.scratch() as db:
        db.register("packed", pa.table({"text": texts}))
        return duck.fetch(db, f"SELECT text::JSON::{sql_type} FROM packed")[0].combine_chunks()
