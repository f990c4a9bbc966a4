"""Confidence bounds on a rate whose runs are repeats of tasks.

Repeats of one task are alike, so the task is the unit. The bound is Gaffke's (Learned-Miller and Thomas,
"A New Confidence Interval for the Mean of a Bounded Random Variable", arXiv 1905.06208): add one task at
rate 0, and take a low quantile of the mean under flat Dirichlet weights. With one run a task it is the
Clopper-Pearson bound, and it never falls when a task's rate rises.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

ALPHA = 0.05

# How many tasks have each rate.
Tasks = Mapping[float, float]

_LOG_STEP = 0.04
_GRID = np.exp(np.arange(-26, 16, _LOG_STEP))[:, None]
_MOST_TASKS = 10**9


def lower_bound(tasks: Tasks, alpha: float = ALPHA) -> float:
    return _lower_bound(tuple(sorted(tasks.items())), alpha)


@lru_cache(maxsize=4096)
def _lower_bound(tasks: tuple[tuple[float, float], ...], alpha: float) -> float:
    rates, weights = np.array([(0.0, 1.0), *tasks]).T
    if not rates.any():
        return 0.0
    mean = rates @ weights / weights.sum()
    spread = math.sqrt((rates - mean) ** 2 @ weights / weights.sum() / (weights.sum() + 1))
    # Cantelli's inequality brackets the quantile.
    low, high = max(0.0, mean - spread * math.sqrt(1 / alpha)), mean + spread * math.sqrt(alpha / (1 - alpha))
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_below(middle, rates, weights) < alpha else (low, middle)
    return round(float(low), 9)


def upper_bound(tasks: Tasks, alpha: float = ALPHA) -> float:
    return round(1 - lower_bound(mirrored(tasks), alpha), 9)


def mirrored(tasks: Tasks) -> Tasks:
    """The rates of the opposite event."""
    return {1 - rate: count for rate, count in tasks.items()}


def tasks_needed(tasks: Tasks, minimum: float, alpha: float = ALPHA) -> int | None:
    """How many tasks like these would lift the lower bound to `minimum`, or None if no number would."""
    have = sum(tasks.values())
    if have == 0 or sum(rate * count for rate, count in tasks.items()) <= minimum * have:
        return None

    def enough(total: int) -> bool:
        return lower_bound({rate: count * total / have for rate, count in tasks.items()}, alpha) >= minimum

    low, high = 0, 1
    while not enough(high):
        if high > _MOST_TASKS:
            return None
        low, high = high, high * 4
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def flawless_tasks_needed(minimum: float, alpha: float = ALPHA) -> int:
    return math.ceil(math.log(alpha) / math.log(minimum))


def _chance_below(limit: float, rates: np.ndarray, weights: np.ndarray) -> float:
    """P(weighted mean <= limit), by inverting the characteristic function of a sum of gamma variables.

    This is Imhof's formula. On a logarithmic grid the trapezoid rule converges geometrically, and the
    cost depends on the number of distinct rates alone.
    """
    slopes = rates - limit
    scaled = _GRID * (slopes / math.sqrt(slopes**2 @ weights))
    angle, log_size = np.arctan(scaled) @ weights, np.log1p(scaled**2) @ weights / 2
    return float(0.5 - _LOG_STEP / math.pi * (np.sin(angle) @ np.exp(-log_size)))
