"""Tests that stay valid however often they are checked.

Each is the wealth of a gambler who bets against a hypothesis at odds that are fair if it is true. By Ville's
inequality, the chance that the wealth ever reaches 1/alpha is then at most alpha. Several odds ratios are averaged,
since the size of a regression is not known. Everything is in logarithms, with one row an observation.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

ODDS_RATIOS = np.array([1.25, 1.5, 2, 3, 5, 10])
RESTART_EVERY = 50
_RESTART_SHARE = 0.2
_FIRST_SLICES = 16
# From 1 to about a million, 1% apart.
_REPEATS = 1.01 ** np.arange(1400)


def above_limit(bad: np.ndarray, limit: float) -> np.ndarray:
    """Evidence, after each observation, that the rate is above `limit` or has become so.

    An observation is anywhere from 0 to 1, such as a conversation's share of bad runs.
    """
    return _with_restarts(_likelihood_ratios(bad, limit, ODDS_RATIOS))


def below_limit(bad: np.ndarray, limit: float | np.ndarray) -> np.ndarray:
    """Each observation may have a limit of its own."""
    return _mean(np.cumsum(_likelihood_ratios(bad, limit, 1 / ODDS_RATIOS), axis=1))


def above_margin(tallies: np.ndarray, margin: float) -> np.ndarray:
    """Evidence, after each block, that the canary's rate is more than `margin` above the baseline's."""
    return _with_restarts(_block_ratios(tallies, margin, worse=True))


def below_margin(tallies: np.ndarray, margin: float) -> np.ndarray:
    return _mean(np.cumsum(_block_ratios(tallies, margin, worse=False), axis=1))


def repeats_below_limit(bad: np.ndarray, limit: float, goal: float) -> float:
    """How many times over these observations take `below_limit` to `goal`. Infinite if they never do."""
    return _repeats(_likelihood_ratios(bad, limit, 1 / ODDS_RATIOS), goal)


def repeats_below_margin(tallies: np.ndarray, margin: float, goal: float) -> float:
    return _repeats(_block_ratios(tallies, margin, worse=False), goal)


def _repeats(factors: np.ndarray, goal: float) -> float:
    reached = _mean(factors.sum(axis=1)[:, None] * _REPEATS) >= goal
    return float(_REPEATS[reached.argmax()]) if reached.any() else np.inf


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


def tally(bad: np.ndarray, is_canary: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each block: the canary's runs and bad runs, then the baseline's."""
    counted = np.stack([is_canary, bad & is_canary, ~is_canary, bad & ~is_canary], axis=1)
    tallies: np.ndarray = np.diff(np.cumsum(counted, axis=0)[ends - 1], axis=0, prepend=0)
    return tallies


def stratified_tallies(
    bads: Sequence[np.ndarray], is_canary: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Cut each stratum into its own blocks, so that a different mix of strata does not count either.

    Returns where the blocks end, in order, and their tallies for each of `bads`.
    """
    order = np.argsort(strata, kind="stable")
    parts = [(rows, blocks(is_canary[rows])) for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)]
    parts = [part for part in parts if len(part[1])] or parts[:1]
    last_rows = np.concatenate([rows[ends - 1] for rows, ends in parts])
    by_time = np.argsort(last_rows)
    tallies = [np.concatenate([tally(bad[rows], is_canary[rows], ends) for rows, ends in parts]) for bad in bads]
    return last_rows[by_time] + 1, [each[by_time] for each in tallies]


def slice_share(number: int) -> float:
    """The share of an error rate for the slice that appeared after `number` others. All shares sum to 1."""
    return _FIRST_SLICES / ((number + _FIRST_SLICES) * (number + _FIRST_SLICES + 1))


def _likelihood_ratios(bad: np.ndarray, limit: float | np.ndarray, odds_ratios: np.ndarray) -> np.ndarray:
    """Linear in `bad` before the logarithm, so the bet is fair for any observation whose mean is `limit`."""
    tilts = odds_ratios[:, None] - 1
    ratios: np.ndarray = np.log1p(tilts * bad) - np.log1p(tilts * limit)
    return ratios


def _block_ratios(tallies: np.ndarray, margin: float, worse: bool) -> np.ndarray:
    # Most blocks are alike, so each kind is looked up once.
    size = int(tallies.max(initial=0)) + 1
    keys = np.ravel_multi_index(tallies.T, (size,) * 4) if size < 2**15 else np.arange(len(tallies))
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    ratios = [_block_ratio(*block, margin, worse) for block in tallies[firsts].tolist()]
    return np.array(ratios).reshape(-1, len(ODDS_RATIOS))[kinds].T


@lru_cache(maxsize=1 << 16)
def _block_ratio(runs: int, bad: int, others: int, others_bad: int, margin: float, worse: bool) -> np.ndarray:
    """Between equal releases, the canary's share of a block's bad runs is hypergeometric, whatever their rate.

    A margin m is brought to that case: forgiving each bad canary run, and faulting each good baseline run, with
    chance m / (1 + m) makes two rates equal exactly when they were m apart. The ratio is averaged over those draws.
    """
    chance = margin / (1 + margin)
    kept, kept_odds = _binomial(bad, 1 - chance)
    added, added_odds = _binomial(others - others_bad, chance)
    own, theirs = np.meshgrid(kept, others_bad + added, indexing="ij")
    odds_ratios = (ODDS_RATIOS if worse else 1 / ODDS_RATIOS)[:, None, None]
    # One side of a block is always a single run, which is bad with the block's own rate.
    single, tilt = (own, odds_ratios) if runs == 1 else (theirs, 1 / odds_ratios)
    ratios = tilt**single / (1 + (own + theirs) / (runs + others) * (tilt - 1))
    mean: np.ndarray = np.log(ratios @ added_odds @ kept_odds)
    return mean


def _binomial(trials: int, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """The counts that can occur, and the chance of each."""
    if chance in (0, 1):
        return np.array([int(trials * chance)]), np.ones(1)
    counts = np.arange(trials + 1)
    steps = np.log((trials - counts[:-1]) / counts[1:] * chance / (1 - chance))
    odds = np.exp(trials * np.log1p(-chance) + np.append(0, np.cumsum(steps)))
    return counts[odds > 1e-15], odds[odds > 1e-15]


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
