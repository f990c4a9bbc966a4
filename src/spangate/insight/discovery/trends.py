"""Whether a pattern has become more or less common among an agent's runs."""

import numpy as np

from spangate.reports.discovery import Trend
from spangate.stats import separation

_PERIODS = 12
# Where among the runs a change is looked for. A recent one matters most.
_CUTS = np.array([0.25, 0.5, 0.75, 0.9, 0.97])
# In nats. Chance reaches it at some cut less than once in a hundred times.
_LEAST_GAIN = 5
_LEAST_RATIO = 1.5
_LEAST_FOR_STEADY = 10


def trend(marks: np.ndarray, tasks: np.ndarray) -> Trend:
    """Both are in the order in which the runs started."""
    so_far, total = np.append(0, np.cumsum(marks)), int(marks.sum())
    cuts = (_CUTS * len(marks)).astype(np.int64)
    gains = separation.gain(total - so_far[cuts], len(marks) - cuts, total, len(marks))
    best = int(np.abs(gains).argmax())
    if abs(gains[best]) < _LEAST_GAIN * separation.design_effect(marks, tasks):
        return "steady" if total >= _LEAST_FOR_STEADY else "unclear"
    before, after = marks[: cuts[best]].mean(), marks[cuts[best] :].mean()
    if after > _LEAST_RATIO * before:
        return "rising" if before else "new"
    if before > _LEAST_RATIO * after:
        return "falling" if after else "gone"
    return "steady"


def periods(started: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equal stretches of some ascending times: when each begins, and the place of its first run, and then the end."""
    begins = np.unique(started[0] + (started[-1] - started[0]) // _PERIODS * np.arange(_PERIODS))
    return begins, np.append(np.searchsorted(started, begins), len(started))
