"""Short conjunctions of yes-or-no features that separate failed runs from the others, and a test on other runs.

The search is sequential covering with a beam, as in CN2 (Clark and Niblett, 1989). Repeats of a task are alike, so
both the search and the test discount them.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

# The chance that any proposal is confirmed by luck is the sum, 5%. The first is the likeliest to be real.
ALPHAS = (0.025, 0.0125, 0.00625, 0.00625)
_LONGEST, _BEAM = 3, 8
# In nats. Less would not be confirmed on as many runs again.
_LEAST_GAIN = 1.5


def packed(marks: np.ndarray) -> np.ndarray:
    """64 runs to a word."""
    return np.packbits(np.pad(marks, (0, -len(marks) % 64))).view(np.uint64)


def unpacked(words: np.ndarray, size: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), count=size).view(bool)


def gain(hits: np.ndarray, size: np.ndarray, all_hits: int, all_size: int) -> np.ndarray:
    """The log-likelihood ratio of a group with a rate of its own against one rate for all. Negative if it is lower."""

    def fit(some: np.ndarray, of: np.ndarray) -> np.ndarray:
        return np.asarray(sum(part * np.log(np.maximum(part, 1) / np.maximum(of, 1)) for part in (some, of - some)))

    ratio = fit(hits, size) + fit(all_hits - hits, all_size - size) - fit(np.array(all_hits), np.array(all_size))
    return np.asarray(ratio * np.sign(hits * all_size - all_hits * size))


def design_effect(marks: np.ndarray, tasks: np.ndarray) -> float:
    """How many of these runs tell as much as one independent run. `tasks` are small numbers."""
    centred = marks - marks.mean()
    spread = _squares(centred)
    return max(1.0, _squares(np.bincount(tasks, centred)) / spread) if spread else 1.0


def propose(features: np.ndarray, failed: np.ndarray, tasks: np.ndarray, seen: np.ndarray) -> Iterator[list[int]]:
    """Rows of the `packed` features, from the `seen` runs alone. Each is the best on the runs that the earlier leave.

    Of features that are as good, the first is taken.
    """
    if not (len(features) and seen.any()):
        return
    repeats, left, failures = design_effect(failed[seen], tasks[seen]), packed(seen), packed(failed)
    for _ in ALPHAS:
        if not (best := _best(features, failures, left, repeats)):
            return
        yield best
        left = left & ~np.bitwise_and.reduce(features[best])


def is_confirmed(meets: np.ndarray, failed: np.ndarray, tasks: np.ndarray, alpha: float) -> bool:
    """A one-sided score test, with the larger of the variances for independent runs and for whole tasks."""
    if not (meets & failed).any():
        return False
    x, y = meets - meets.mean(), failed - failed.mean()
    by_task = np.bincount(tasks, x * y)
    variance = max(_squares(by_task), _squares(x) * _squares(y) / len(x))
    return bool(by_task.sum() > NormalDist().inv_cdf(1 - alpha) * math.sqrt(variance))


def _squares(values: np.ndarray) -> float:
    return float(np.square(values).sum())


def _best(features: np.ndarray, failures: np.ndarray, left: np.ndarray, repeats: float) -> list[int]:
    def ones(words: np.ndarray) -> np.ndarray:
        return np.asarray(np.bitwise_count(words).sum(axis=-1, dtype=np.int64))

    totals = int(ones(left & failures)), int(ones(left))
    # A further feature must gain what it takes to name one.
    price = math.log(len(features) + 1)
    best: list[int] = []
    beam, most = [(best, left)], _LEAST_GAIN
    for length in range(_LONGEST):
        narrowed = (features & runs for _, runs in beam)
        gains = np.concatenate([gain(ones(each & failures), ones(each), *totals) for each in narrowed])
        places = np.argsort(-gains, kind="stable")[:_BEAM]
        chosen = (divmod(place, len(features)) for place in places.tolist())
        beam = [([*beam[parent][0], feature], beam[parent][1] & features[feature]) for parent, feature in chosen]
        if (score := gains[places[0]] / repeats - length * price) > most:
            best, most = beam[0][0], score
    return best
