"""Confidence bounds on a rate whose runs are repeats of tasks.

Repeats of one task are alike, so the task is the unit. The bound is Gaffke's (Learned-Miller and Thomas,
"A New Confidence Interval for the Mean of a Bounded Random Variable", arXiv 1905.06208): add one task at
rate 0, and take a low quantile of the mean under flat Dirichlet weights. With one run a task it is the
Clopper-Pearson bound, and it never falls when a task's rate rises.

Under uneven sampling a task has a weight of at most 1, which multiplies its Dirichlet weight. The added task has 1.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from spangate.stats.search import first

ALPHA = 0.05
# A number of tasks is enough when a release passes with this chance.
POWER = 0.8

# How many tasks have each rate, or rows of a rate, a number of tasks, and the weight of each of them.
Tasks = Mapping[float, float] | tuple[tuple[float, float, float], ...]

_LOG_STEP = 0.04
_GRID = np.exp(np.arange(-26, 16, _LOG_STEP))[:, None]
_MOST_TASKS = 10**9
_MOST_ROWS = 500
# In standard deviations. Beyond it a chance is below 1e-4, and the integrand oscillates too fast for the grid.
_FAR = 16
_NORMAL = NormalDist()
_POWER_DEVIATIONS = _NORMAL.inv_cdf(POWER)
# A bound is found to one part in `_STEPS`, by halving if `_MOST_AIMED` tries have not found it.
_STEPS, _MOST_AIMED = 1 << 34, 16


def lower_bound(tasks: Tasks, alpha: float = ALPHA) -> float:
    return _lower_bound(_rows(tasks), alpha)


@lru_cache(maxsize=4096)
def _lower_bound(tasks: Tasks, alpha: float) -> float:
    """The last of `_STEPS` even steps from 0 to 1 whose chance is below `alpha`."""
    table, low, high = _table(tasks), 0, _STEPS
    rates, counts, weights = table
    mean = rates @ (counts * weights) / (counts @ weights)
    spread = math.sqrt(((rates - mean) * weights) ** 2 @ counts) / (counts @ weights)
    # In standard deviations the chance is nearly a straight line, so the secant method takes about six integrals.
    last, aim = (mean * _STEPS, -_NORMAL.inv_cdf(alpha)), (mean + _NORMAL.inv_cdf(alpha) * spread) * _STEPS
    tries = 0
    while high - low > 1:
        tries += 1
        step = (
            min(max(round(aim), low + 1), high - 1) if low <= aim <= high and tries < _MOST_AIMED else (low + high) // 2
        )
        chance = _chance_below(step / _STEPS, table)
        low, high = (step, high) if chance < alpha else (low, step)
        aim = math.nan
        if 0 < chance < 1 and (off := _NORMAL.inv_cdf(chance) - _NORMAL.inv_cdf(alpha)) != last[1]:
            aim, last = step - off * (step - last[0]) / (off - last[1]), (step, off)
    return round(low / _STEPS, 9)


def upper_bound(tasks: Tasks, alpha: float = ALPHA) -> float:
    return round(1 - lower_bound(mirrored(tasks), alpha), 9)


def clears(tasks: Tasks, minimum: float, alpha: float = ALPHA) -> bool:
    """Whether the lower bound reaches `minimum`. It takes one integral, where finding the bound takes several."""
    return minimum <= 0 or _chance_below(minimum, _table(tasks)) <= alpha + 1e-9


def mirrored(tasks: Tasks) -> Tasks:
    """The rates of the opposite event."""
    return tuple((1 - rate, count, weight) for rate, count, weight in _rows(tasks))


def tasks_needed(tasks: Tasks, minimum: float, alpha: float = ALPHA) -> int | None:
    """About how many new tasks like these would clear `minimum` four times in five, or None if no number would."""
    rates, counts, weights = _table(tasks)[:, 1:]
    if (rates - minimum) @ (counts * weights) <= 1e-12:
        return None
    shares = counts / counts.sum()
    mean = rates @ (shares * weights) / (shares @ weights)
    deviation = math.sqrt(((rates - mean) * weights) ** 2 @ shares) / (shares @ weights)

    def enough(total: int) -> bool:
        # A new set of tasks may come out worse than this one, so the bound needs room for that.
        room = _POWER_DEVIATIONS * deviation / math.sqrt(total)
        return clears(tuple(zip(rates, shares * total, weights, strict=True)), minimum + room, alpha)

    return first(enough, 1, _MOST_TASKS)


def flawless_tasks_needed(minimum: float, alpha: float = ALPHA) -> int:
    return math.ceil(math.log(alpha) / math.log(minimum))


def _rows(tasks: Tasks) -> tuple[tuple[float, float, float], ...]:
    return tuple((rate, count, 1.0) for rate, count in sorted(tasks.items())) if isinstance(tasks, Mapping) else tasks


def _table(tasks: Tasks) -> np.ndarray:
    """The rates, the counts and the weights, starting with the added task."""
    rows = np.array(_rows(tasks), float).reshape(-1, 3)
    return np.vstack([(0.0, 1.0, 1.0), _merged(rows) if len(rows) > _MOST_ROWS else rows]).T


def _merged(rows: np.ndarray) -> np.ndarray:
    """Joins rows that are nearly alike, since each costs time. The mean and the total weight stay the same."""
    rates, counts, weights = rows.T
    _, cells = np.unique(np.round(np.log(weights) * 10) * 1000 + np.round(rates * 200), return_inverse=True)
    tasks, weight, hits = (np.bincount(cells, each) for each in (counts, counts * weights, counts * weights * rates))
    return np.column_stack([hits / weight, tasks, weight / tasks])


def _chance_below(limit: float, table: np.ndarray) -> float:
    """P(weighted mean <= limit), by inverting the characteristic function of a sum of gamma variables.

    This is Imhof's formula. On a logarithmic grid the trapezoid rule converges geometrically, and the
    cost depends on the number of distinct rates alone.
    """
    rates, counts, weights = table
    slopes = (rates - limit) * weights
    slopes /= math.sqrt(slopes**2 @ counts)
    if abs(deviations := slopes @ counts) > _FAR:
        return float(deviations < 0)
    scaled = _GRID * slopes
    angle, log_size = np.arctan(scaled) @ counts, np.log1p(scaled**2) @ counts / 2
    return float(0.5 - _LOG_STEP / math.pi * (np.sin(angle) @ np.exp(-log_size)))
