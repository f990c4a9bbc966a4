"""Merge the small files of the result cache, and drop the rows that no stored run has any more.

A file is deleted at once, since its readers find their rows again by stamp. Only these functions take the `results`
lock, so that a merge cannot bring back what an erasure drops. It may be taken under `derive`, and not the other way.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from spangate.store import result_cache
from spangate.store.result_cache import UNREADABLE, VERSION_COLUMNS, ResultFile
from spangate.store.store import Store

_FAN_IN = 8
_ENOUGH_ROWS = 8**4 * 2
# Results of rules that are no longer in use go after this long, unless they are among the latest few.
_UNUSED_S = 7 * 86_400
_ALWAYS_KEPT = 8
# A file that cannot be read may be half written, unless it is this old.
_ABANDONED_S = 300


def merge(store: Store) -> None:
    """Files merge with others of about their size, so that a row is rewritten only a few times."""
    for alike in _by_kind(store.results.files()):
        tiers = defaultdict(list)
        for file in alike:
            if file.rows < _ENOUGH_ROWS:
                tiers[max(file.rows.bit_length() - 5, 0) // 3].append(file)
        for tier, files in tiers.items():
            most = _FAN_IN if tier else _FAN_IN**3
            for start in range(0, len(files) - _FAN_IN + 1, most):
                with store.lock("results"):
                    _rewrite(store, files[start : start + most])


def sweep(store: Store, erasing: bool = False) -> None:
    """Keep only the latest result of each run as it is now. `erasing` also deletes all that may quote another run."""
    with store.lock("results"):
        _sweep(store, erasing)


def _sweep(store: Store, erasing: bool) -> None:
    cache = store.results
    # Before the runs, so that every result listed is of a run that was already stored.
    on_disk, files = cache.folder.files(""), cache.files()
    kinds = sorted(_by_kind(files), key=lambda alike: _written(alike[-1]), reverse=True)
    unused = [file for alike in kinds[_ALWAYS_KEPT:] if _written(alike[-1]) < time.time() - _UNUSED_S for file in alike]
    going = {file.name for file in files if erasing and file.looks_back} | {file.name for file in unused}
    unreadable = on_disk.keys() - {file.name for file in files}
    going |= {name for name in unreadable if erasing or on_disk[name] < time.time() - _ABANDONED_S}
    for name in going:
        cache.discard(name)
    if kinds := _by_kind(file for file in files if file.name not in going):
        runs = store["runs"]
        stored = (result_cache.versions(runs.read(name, VERSION_COLUMNS)) for name in runs.snapshot().files)
        current = np.concatenate([np.zeros(0, np.uint64), *stored])
        for alike in kinds:
            _keep_current(store, alike, current)


def clear(store: Store) -> None:
    with store.lock("results"):
        for name in store.results.folder.files(""):
            store.results.discard(name)


def _keep_current(store: Store, files: Sequence[ResultFile], current: np.ndarray) -> None:
    versions = {}
    for file in files:
        try:
            versions[file] = file.read(["version"])[0].to_numpy()
        except UNREADABLE:
            store.results.discard(file.name)
    runs = result_cache.positions(np.concatenate([current[:0], *versions.values()]), current)
    rows, last = np.arange(len(runs)), np.zeros(len(current) + 1, np.intp)
    np.maximum.at(last, runs, rows)
    kept = (runs >= 0) & (last[runs] == rows)
    masks = np.split(kept, np.cumsum([len(each) for each in versions.values()]))
    for file, mask in zip(versions, masks, strict=False):
        if not mask.all():
            _rewrite(store, [file], mask)


def _rewrite(store: Store, files: Sequence[ResultFile], keep: np.ndarray | None = None) -> None:
    """If one of the files is damaged, or the copy cannot be written, their rows are worked out again when needed."""
    last = files[-1]
    try:
        rows = pa.concat_tables(file.read() for file in files)
    except FileNotFoundError:
        # Another process has just merged or swept them.
        return
    except UNREADABLE:
        pass
    else:
        rows = rows if keep is None else rows.filter(keep)
        if rows.num_rows:
            groups = {group: last.schema(group) for group in last.groups}
            data = result_cache.encode(rows, groups, max(file.newest for file in files), last.looks_back)
            store.results.add(last.key, data, f"{last.name.split('-')[1]}-{uuid.uuid4().hex[:8]}.parquet")
    for file in files:
        store.results.discard(file.name)


def _by_kind(files: Iterable[ResultFile]) -> list[list[ResultFile]]:
    kinds = defaultdict(list)
    for file in files:
        kinds[file.key, file.groups].append(file)
    return list(kinds.values())


def _written(file: ResultFile) -> float:
    """When its latest row was worked out. A copy keeps that in its name."""
    return int(file.name.split("-")[1], 16) / 1e9
