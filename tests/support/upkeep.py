"""Ways to prune a store, to interrupt its upkeep, and to search all of its files."""

import contextlib

import pyarrow.parquet as pq
import pytest

from spangate.canary.canary import Declaration
from spangate.canary.registry import Registry
from spangate.core import clock
from spangate.maintenance.pruning import Pruner
from spangate.maintenance.settings import RetentionSettings, SamplingSettings
from spangate.store.table import Table
from tests.support.pipeline import query

DAY = 86_400_000_000


def pruner(store, retention=None, sampling=None, **options):
    return Pruner(store, RetentionSettings(**retention or {}), SamplingSettings(**sampling or {}), **options)


def later(days):
    return clock.now_us() + int(days * DAY)


def column(store, sql):
    return sorted(value for (value,) in query(store, sql))


def declare(store, contract, release="v1", name="canary", since="2020-01-01T00:00:00Z"):
    declaration = Declaration(contract=contract.name, release=release, since=since)
    return Registry(store).declare(name, declaration, {contract.name: contract})


def files_with(store, *words):
    """The files in which any word is found, in their bytes or in their decoded rows."""
    found = []
    for path in sorted(store.path.rglob("*")):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            text = path.read_bytes().decode("latin-1")
            text += str(pq.ParquetFile(path).read().to_pylist()) if path.suffix == ".parquet" else ""
            found += [str(path.relative_to(store.path))] if any(word in text for word in words) else []
    return found


class CrashError(Exception):
    pass


def crashes_at(number, work):
    """Run `work`, and stop it just before its commit of that number. Returns whether it got so far."""
    commit, left = Table.commit, [number]

    def failing(*arguments, **options):
        left[0] -= 1
        if left[0] < 0:
            raise CrashError
        commit(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(CrashError):
        patch.setattr(Table, "commit", failing)
        work()
    return left[0] < 0
