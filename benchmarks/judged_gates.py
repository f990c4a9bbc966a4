"""How often a gate on an imperfect judge passes or fails a release, through the gate's own decision."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spangate.contract.judges import Bar
from spangate.gate.judged import Calibration, judge_verdicts
from spangate.gate.limits import Limit
from spangate.stats.agreement import Agreement
from spangate.stats.rates import Rate, Tally

MINIMUM = 0.9
# The true rate, the judge's true positive and true negative rates, the tasks, and the labels of each kind.
CASES = [
    (1.0, 0.9, 0.9, 200, 100),
    (1.0, 0.9, 0.9, 300, 200),
    (1.0, 0.9, 0.9, 500, 300),
    (0.9, 0.9, 0.9, 200, 100),
    (0.9, 0.9, 0.9, 500, 300),
    (0.9, 0.9, 0.9, 5000, 100),
    (0.9, 0.9, 0.9, 50, 2000),
    (0.9, 0.99, 0.85, 5000, 500),
    (0.9, 0.85, 0.99, 5000, 500),
    (0.9, 0.9, 0.9, 5000, 5000),
    (0.7, 0.9, 0.9, 300, 200),
]


def verdicts(true_rate: float, tpr: float, tnr: float, tasks: int, labels: int, trials: int, seed: int) -> Counter[str]:
    """Each trial draws a new release and new labelled runs. One in which the judge misses its bar is inconclusive."""
    chance = np.random.default_rng(seed)
    good = chance.binomial(tasks, true_rate, trials)
    passed = chance.binomial(good, tpr) + chance.binomial(tasks - good, 1 - tnr)
    right = chance.binomial(labels, [tpr, tnr], (trials, 2))
    found: Counter[str] = Counter()
    for hits, (positives, negatives) in zip(passed.tolist(), right.tolist(), strict=True):
        calibration = Calibration(Bar(), Agreement(_rate(positives, labels), _rate(negatives, labels)))
        found[judge_verdicts(_rate(hits, tasks), Limit("min", MINIMUM), "bound", calibration).verdict] += 1
    return found


def _rate(hits: int, of: int) -> Rate:
    return Rate(tuple(tally for tally in (Tally(1, 0, 1, hits), Tally(0, 0, 1, of - hits)) if tally.tasks))


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    trials = int(4000 * scale)
    for seed, case in enumerate(CASES):
        found = verdicts(*case, trials, seed)
        yield (
            "truly {:.0%}, judge {:.0%}/{:.0%}, {} tasks, {} labels".format(*case),
            f"passes {found['pass'] / trials:.1%}, fails {found['fail'] / trials:.1%} of {trials:,}",
        )
