"""`results/`: immutable Parquet files of what was worked out about runs. Any of them may be deleted at any time.

A file's name starts with its key, a digest of the question that it answers. Each row has a `stamp`, a hash of all the
data that its answer came from. So nothing is ever updated or invalidated: after a change, the stamp is not found.
A file holds some groups of columns, and a reader can take each group from a different file.
"""

import base64
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from spangate.core import threads
from spangate.core.lazy import cached_property
from spangate.errors import UnavailableError
from spangate.store import checksums
from spangate.store.folder import Folder, Handle
from spangate.store.table import new_file_name

# The columns of `runs` that tell one state of a run from all others.
VERSION_COLUMNS = ["run_id", "revision", "last_received_at", "sampled_at"]
UNREADABLE = (OSError, pa.ArrowException, KeyError, ValueError)
_GROUP_ROWS = 16_384
_HEADER = "spangate"
_ATTEMPTS = 5
_STRETCH = 64


def hashes(rows: pa.Table | pl.DataFrame) -> np.ndarray:
    return pl.DataFrame(rows).hash_rows().to_numpy()


def versions(runs: pa.Table) -> np.ndarray:
    """A hash for each stored run, which changes whenever the run or its steps do."""
    return hashes(runs.select(VERSION_COLUMNS))


def positions(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each wanted hash, a place where `among` has it, or -1.

    Both mostly have long stretches in the same order. So a few are looked up, and the others first sought beside them.
    """
    if len(wanted) <= _STRETCH**2 or len(among) == 0:
        return _joined(wanted, among)
    guesses = (_joined(wanted[::_STRETCH], among)[:, None] + np.arange(_STRETCH, dtype=np.int32)).ravel()
    found: np.ndarray = guesses[: len(wanted)].clip(0, len(among) - 1)
    if len(others := np.flatnonzero(among[found] != wanted)):
        found[others] = _joined(wanted[others], among)
    return found


def _joined(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    found = np.full(len(wanted), -1, np.int32)
    if len(wanted) and len(among):
        left, right = (pl.DataFrame({"hash": each}).with_row_index() for each in (wanted, among))
        pairs = left.join(right, "hash")
        found[pairs["index"].to_numpy()] = pairs["index_right"].to_numpy()
    return found


def encode(rows: pa.Table, groups: Mapping[str, pa.Schema], newest: int, looks_back: bool = False) -> bytes:
    """`rows` have a `stamp`, their run's `version` and the groups' columns. `newest` is their highest revision.

    `looks_back` says that a row may quote the other runs of its conversation.
    """
    schemas = {name: base64.b64encode(schema.serialize()).decode() for name, schema in groups.items()}
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        rows.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=[field.name for field in rows.schema if field.type == pa.string()],
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.write_table(rows, _GROUP_ROWS)
        writer.add_key_value_metadata({_HEADER: json.dumps([schemas, newest, looks_back])})
    return b"".join(checksums.sealed(sink.getvalue()))


class ResultFile:
    def __init__(self, name: str, source: Callable[[], Handle], remote: bool = False) -> None:
        self.name, self._source, self._remote = name, source, remote
        self._metadata = metadata = pq.read_metadata(self._checked())
        self.rows: int = metadata.num_rows
        self._schemas, self.newest, self.looks_back = json.loads((metadata.metadata or {})[_HEADER.encode()])
        self.groups = frozenset(self._schemas)

    @classmethod
    def in_memory(cls, data: bytes) -> "ResultFile":
        return cls("", partial(pa.BufferReader, data))

    @property
    def key(self) -> str:
        return self.name.partition("-")[0]

    def schema(self, group: str) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self._schemas[group])))

    @cached_property
    def stamps(self) -> np.ndarray:
        stamps: np.ndarray = self.read(["stamp"])[0].to_numpy()
        return stamps

    def read(
        self, columns: Sequence[str] | None = None, rows: np.ndarray | None = None, dictionaries: Sequence[str] = ()
    ) -> pa.Table:
        """`rows` ascend, without repeats."""
        with pq.ParquetFile(
            self._checked(), metadata=self._metadata, read_dictionary=dictionaries, pre_buffer=self._remote
        ) as file:
            if rows is None or len(rows) == self.rows:
                return file.read(columns, use_threads=False)
            groups, places = np.unique(rows // _GROUP_ROWS, return_inverse=True)
            found = file.read_row_groups(groups.tolist(), columns, use_threads=False)
        return found.take(places * _GROUP_ROWS + rows % _GROUP_ROWS)

    def _checked(self) -> pa.NativeFile:
        return checksums.checked(self._source(), required=True)


class ResultCache:
    """Safe to share between threads and processes, and needs no lock on the store."""

    def __init__(self, store_folder: Folder) -> None:
        self._parent, self.folder = store_folder, store_folder.child("results")
        self._guard = threading.Lock()
        # None for a file that is damaged.
        self._opened: dict[str, ResultFile | None] = {}

    def files(self, key: str = "") -> list[ResultFile]:
        """The readable files of one key, or of all, oldest first."""
        try:
            names = sorted(name for name in self.folder.names() if name.endswith(".parquet"))
        except OSError:
            names = []
        with self._guard:
            self._opened = {name: self._opened[name] for name in names if name in self._opened}
            for name in names:
                if name.startswith(key) and name not in self._opened:
                    self._opened[name] = self._open(name)
            return [file for name in names if name.startswith(key) and (file := self._opened[name])]

    def add(self, key: str, data: bytes, name: str | None = None) -> str | None:
        """Returns the file's name, or None if the store is read-only or full."""
        name = f"{key}-{name or new_file_name()}"
        with suppress(OSError, UnavailableError):
            if self._parent.writable:
                try:
                    self.folder.write(name, data)
                except FileNotFoundError:
                    self.folder.create()
                    self.folder.write(name, data)
                return name
        return None

    def discard(self, name: str) -> None:
        """For a file that turned out to be gone or damaged."""
        with self._guard:
            self._opened[name] = None
        with suppress(OSError):
            if name and self._parent.writable:
                self.folder.delete(name)

    def undeleted(self) -> list[str]:
        """The files that are discarded or damaged, and still there."""
        self.files()
        with self._guard:
            return [name for name, file in self._opened.items() if file is None]

    def _open(self, name: str) -> ResultFile | None:
        try:
            return ResultFile(name, partial(self.folder.source, name), self.folder.is_remote)
        except UNREADABLE:
            return None


class _LostFileError(Exception):
    def __init__(self, file: ResultFile) -> None:
        self.file = file


class _Places:
    """Where some files have each of some stamps."""

    def __init__(self, files: Sequence[ResultFile], stamps: np.ndarray) -> None:
        stored = [np.zeros(0, np.uint64)]
        for file in files:
            try:
                stored.append(file.stamps)
            except UNREADABLE:
                raise _LostFileError(file) from None
        starts = np.cumsum([len(each) for each in stored])
        rows = positions(stamps, np.concatenate(stored))
        self.missing = rows < 0
        used = np.zeros(starts[-1] + 1, bool)
        used[rows] = True
        own = (np.flatnonzero(used[start:end]).astype(np.int32) for start, end in pairwise(starts))
        self.rows = {file: found for file, found in zip(files, own, strict=True) if len(found)}
        order = (np.cumsum(used, dtype=np.int32) - 1)[rows]
        self._order = None if np.array_equal(order, np.arange(len(order))) else order

    def read(self, columns: Sequence[str], dictionaries: Sequence[str]) -> pa.Table:
        def piece(file: ResultFile) -> pa.Table:
            try:
                return file.read(columns, self.rows[file], dictionaries)
            except UNREADABLE:
                raise _LostFileError(file) from None

        found = pa.concat_tables(threads.mapped(piece, list(self.rows)))
        return found if self._order is None else found.unify_dictionaries().take(self._order)


# Works out some groups for the runs that a mask chooses, and adds them to the cache. It returns what it could not add.
Fill = Callable[[np.ndarray, list[str]], Iterable[bytes]]


class CachedRows:
    """The results of one or more runs, in the order of their stamps. `oldest` is their lowest revision.

    What is missing is filled in at once, and again if a file goes before its columns are read.
    """

    def __init__(
        self, cache: ResultCache, key: str, groups: Sequence[str], stamps: np.ndarray, oldest: int, fill: Fill
    ) -> None:
        self._cache, self._key, self._groups = cache, key, groups
        self._stamps, self._oldest, self._fill = stamps, oldest, fill
        self._unsaved: list[ResultFile] = []
        self._places = self._find_or_fill()
        schemas = {group: next(iter(self._places[group].rows)).schema(group) for group in groups}
        self._group_of = {name: group for group, schema in schemas.items() for name in schema.names}
        self.schema = pa.unify_schemas(list(schemas.values()))

    def read(self, names: Sequence[str], dictionaries: Collection[str] = ()) -> pa.Table:
        """The columns as they were stored. Those of `dictionaries` must be text."""
        for _ in range(_ATTEMPTS):
            together = defaultdict(list)
            for name in names:
                together[self._places[self._group_of[name]]].append(name)
            try:
                tables = [places.read(own, [n for n in own if n in dictionaries]) for places, own in together.items()]
                return pa.table({name: rows[name] for rows in tables for name in rows.column_names}).select(names)
            except _LostFileError as lost:
                self._cache.discard(lost.file.name)
                self._places = self._find_or_fill()
        raise self._unavailable()

    def _find_or_fill(self) -> dict[str, _Places]:
        fills = 0
        while fills < _ATTEMPTS:
            try:
                found = self._find()
            except _LostFileError as lost:
                self._cache.discard(lost.file.name)
                continue
            if not (lacking := [group for group, places in found.items() if places.missing.any()]):
                return found
            missing = np.any([found[group].missing for group in lacking], axis=0)
            try:
                self._unsaved += map(ResultFile.in_memory, self._fill(missing, lacking))
            except FileNotFoundError as error:
                raise UnavailableError(
                    f"runs were erased while they were being read, or a file is lost: {error}"
                ) from None
            fills += 1
        raise self._unavailable()

    def _find(self) -> dict[str, _Places]:
        files = [file for file in self._cache.files(self._key) if file.newest >= self._oldest] + self._unsaved
        holders = {group: tuple(file for file in files if group in file.groups) for group in self._groups}
        places = {some: _Places(some, self._stamps) for some in set(holders.values())}
        return {group: places[some] for group, some in holders.items()}

    def _unavailable(self) -> UnavailableError:
        return UnavailableError(f"the files in {self._cache.folder.location} keep vanishing; try again")
