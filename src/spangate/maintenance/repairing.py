"""Make damaged derived data again, as soon as a reader has met the damage."""

import logging
from collections.abc import Callable, Collection
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from spangate.maintenance import inspection, rebuilding
from spangate.store.damage import DERIVED, DamagedError
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Work = Callable[Concatenate[Store, _Arguments], _Result]
_RUNS = ("runs", "steps")


def repair(store: Store, tables: Collection[str] = DERIVED) -> bool:
    """Forget the damage that is gone, and derive again those of `tables` that have any. Returns whether it did."""
    left = {name: inspection.recheck(table) for name, table in store.tables.items()}
    if not store.writable or not (damaged := [name for name in tables if left[name]]):
        return False
    for error in (error for name in damaged for error in left[name]):
        _logger.warning("%s/%s is damaged: %s. It is being derived again", error.location, error.file, error.problem)
    if set(damaged) & set(_RUNS):
        dropped = rebuilding.rebuild(store)["dropped_scorings"]
    else:
        rebuilding.drop_scorings(store)
        dropped = True
    if dropped:
        _logger.warning("all scores and findings were dropped; a server or `spangate score` records them again")
    for name in DERIVED:
        inspection.recheck(store[name])
    return True


def repairs_runs(work: _Work[_Arguments, _Result]) -> _Work[_Arguments, _Result]:
    """For work that only reads `scores` and `findings`, and would answer wrongly if they were dropped."""
    return _tried_again(work, _RUNS)


def repairs_all(work: _Work[_Arguments, _Result]) -> _Work[_Arguments, _Result]:
    """For work that scores the runs that it is about."""
    return _tried_again(work, DERIVED)


def _tried_again(work: _Work[_Arguments, _Result], tables: Collection[str]) -> _Work[_Arguments, _Result]:
    @wraps(work)
    def repairing(store: Store, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        for _ in tables:
            try:
                return work(store, *arguments, **options)
            except DamagedError as error:
                # With none left, another thread or process has just repaired it.
                if not repair(store, tables) and error.file in {each.file for each in store.known_damage()}:
                    raise
        return work(store, *arguments, **options)

    return repairing
