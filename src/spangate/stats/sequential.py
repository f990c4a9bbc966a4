"""Tests that stay valid however often they are checked.

Each is the wealth of a gambler who bets against a hypothesis at odds that are fair if it is true. By Ville's
inequality, the chance that the wealth ever reaches 1/alpha is then at most alpha. Several stakes are averaged,
since the size of a regression is not known. Everything is in logarithms, with one row an observation.
"""

import numpy as np

ODDS_RATIOS = np.array([1.25, 1.5, 2, 3, 5, 10])
STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.55, 0.8])
RESTART_EVERY = 50
_RESTART_SHARE = 0.2
_FIRST_SLICES = 16


def above_limit(bad: np.ndarray, limit: float) -> np.ndarray:
    """Evidence, after each observation, that the rate is above `limit` or has become so."""
    return _with_restarts(_likelihood_ratios(bad, limit, ODDS_RATIOS))


def below_limit(bad: np.ndarray, limit: float) -> np.ndarray:
    return _mean(np.cumsum(_likelihood_ratios(bad, limit, 1 / ODDS_RATIOS), axis=1))


def above_margin(differences: np.ndarray, margin: float) -> np.ndarray:
    """Evidence that differences, each between -1 and 1, have a mean above `margin` (Waudby-Smith and Ramdas)."""
    return _with_restarts(np.log1p(STAKES[:, None] * (differences - margin) / (1 + margin)))


def below_margin(differences: np.ndarray, margin: float) -> np.ndarray:
    return _mean(np.cumsum(np.log1p(STAKES[:, None] * (margin - differences) / max(1 - margin, 1e-9)), axis=1))


def blocks(is_canary: np.ndarray) -> np.ndarray:
    """Where each block ends: the shortest stretches, in time order, that hold a run of each release.

    Comparing within blocks keeps an outage that hits both, or a change of traffic shares, from counting.
    """
    changes = np.flatnonzero(is_canary[1:] != is_canary[:-1]) + 1
    ends, start = [], 0
    for change in changes.tolist():
        if change > start:
            start = change + 1
            ends.append(start)
    return np.array(ends, np.int64)


def differences(bad: np.ndarray, is_canary: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each block, the canary's rate minus the baseline's."""

    def sums(values: np.ndarray) -> np.ndarray:
        totals: np.ndarray = np.diff(np.cumsum(values)[ends - 1], prepend=0)
        return totals

    found: np.ndarray = sums(bad & is_canary) / sums(is_canary) - sums(bad & ~is_canary) / sums(~is_canary)
    return found


def slice_share(number: int) -> float:
    """The share of an error rate for the slice that appeared after `number` others. All shares sum to 1."""
    return _FIRST_SLICES / ((number + _FIRST_SLICES) * (number + _FIRST_SLICES + 1))


def _likelihood_ratios(bad: np.ndarray, limit: float, odds_ratios: np.ndarray) -> np.ndarray:
    ratios: np.ndarray = np.log(odds_ratios)[:, None] * bad - np.log1p(limit * (odds_ratios - 1))[:, None]
    return ratios


def _with_restarts(factors: np.ndarray) -> np.ndarray:
    """A good history would hide a late regression, so a fifth of the wealth joins later, a little at a time."""
    running = np.cumsum(factors, axis=1)
    count = running.shape[1]
    later = np.arange(1, (count - 1) // RESTART_EVERY + 1)
    joining = np.log(_RESTART_SHARE / (later * (later + 1))) - running[:, later * RESTART_EVERY - 1]
    first = np.full((len(running), 1), np.log(1 - _RESTART_SHARE))
    joined = np.logaddexp.accumulate(np.hstack([first, joining]), axis=1)
    return _mean(running + np.repeat(joined, RESTART_EVERY, axis=1)[:, :count])


def _mean(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=0)
    mean: np.ndarray = top + np.log(np.exp(logs - top).mean(axis=0))
    return mean
