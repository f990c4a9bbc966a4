"""Aggregate rows by an integer key, with NumPy. `frames.py` says why this is not a Polars `group_by`."""

import numpy as np
import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.ancestors import NONE


class Groups:
    """The rows of each of the distinct `keys`, in the order of their `rank`. A row whose key is NONE is in no group.

    Each aggregate has one value a group, in the order of the keys.
    """

    def __init__(self, keys: np.ndarray, rank: np.ndarray | None = None) -> None:
        order = np.argsort(keys, kind="stable") if rank is None else np.lexsort((rank, keys))
        self._rows = order[keys[order] != NONE]
        is_first = opens(keys[self._rows])
        self.first_rows = self._rows[is_first]
        self.keys = keys[self.first_rows]
        # The place of each row's group among `keys`, or NONE.
        self.of_row = np.full(len(keys), NONE)
        self.of_row[self._rows] = is_first.cumsum() - 1

    def __len__(self) -> int:
        return len(self.keys)

    def count(self, mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_row[mask] + 1, minlength=len(self) + 1)[1:]

    def any(self, mask: np.ndarray) -> np.ndarray:
        return self.count(mask) > 0

    def spread(self, of_groups: np.ndarray) -> np.ndarray:
        """Each row's group's value. It is zero, or False, for a row in no group."""
        values: np.ndarray = np.concatenate([of_groups, np.zeros(1, of_groups.dtype)])[self.of_row]
        return values

    def any_beside(self, mask: np.ndarray) -> np.ndarray:
        """For each row, whether a row of its group is in `mask`."""
        return self.spread(self.any(mask))

    def first_in(self, mask: np.ndarray) -> np.ndarray:
        """Each group's first row that is in `mask`, or NONE."""
        rows = self._rows[mask[self._rows]]
        rows = rows[opens(self.of_row[rows])]
        first = np.full(len(self), NONE)
        first[self.of_row[rows]] = rows
        return first

    def first(self, values: pl.Series, among: np.ndarray | None = None) -> pl.Series:
        """The first value that is not NULL."""
        if not frames.has_values(values):
            return frames.null(values.name, values.dtype, len(self))
        known = frames.is_known(values)
        return frames.take_values(values, self.first_in(known if among is None else known & among))

    def min(self, values: pl.Series, among: np.ndarray | None = None) -> pl.Series:
        return self._extreme(np.minimum, values, among)

    def max(self, values: pl.Series, among: np.ndarray | None = None) -> pl.Series:
        return self._extreme(np.maximum, values, among)

    def _extreme(self, choose: np.ufunc, values: pl.Series, among: np.ndarray | None) -> pl.Series:
        """Of integers or times. NULL for a group that has none."""
        mask = frames.is_known(values) if among is None else frames.is_known(values) & among
        if not mask.any():
            return frames.null(values.name, values.dtype, len(self))
        numbers, first = frames.numbers(values), self.first_in(mask)
        found, rows = numbers[first], np.flatnonzero(mask & (self.of_row != NONE))
        choose.at(found, self.of_row[rows], numbers[rows])
        return frames.only(pl.Series(values.name, found), first != NONE).cast(values.dtype)


def opens(keys: np.ndarray) -> np.ndarray:
    """Which of the sorted `keys` differ from the one before."""
    differs = np.ones(len(keys), bool)
    differs[1:] = keys[1:] != keys[:-1]
    return differs


def combined(*keys: np.ndarray) -> np.ndarray:
    """One key for each distinct combination of small integers, which sorts as they do. NONE is a value like another."""
    found: np.ndarray = keys[0] + 1
    for more in keys[1:]:
        found = found * (more.max(initial=0) + 2) + more + 1
    return found


def latest_before(groups: np.ndarray, times: pl.Series, of_others: np.ndarray, others: pl.Series) -> np.ndarray:
    """For each of `times`, the place of the last of the `others` in its group that is not later, or NONE.

    A NULL time matches nothing.
    """
    every = np.concatenate([np.where(frames.is_known(others), of_others, NONE), groups])
    # The sort is stable, so of equal times the others come first.
    order = np.lexsort((np.concatenate([frames.numbers(others), frames.numbers(times)]), every))
    last = np.maximum.accumulate(np.where(order < len(others), np.arange(len(order)), NONE))
    found = np.empty(len(order), np.int64)
    found[order] = np.where((last != NONE) & (every[order[last]] == every[order]), order[last], NONE)
    return np.where(frames.is_known(times), found[len(others) :], NONE)
