"""How often release gates pass a bad release or fail a good one, and how often they reach the right verdict."""

from collections import Counter
from collections.abc import Iterator
from functools import partial as case
from pathlib import Path

import numpy as np

from benchmarks import gate_simulation as simulated

CASES = {
    "baseline: both 80%, 50 tasks": case(simulated.against_baseline, tasks=50, rate=0.8, baseline_rate=0.8),
    "baseline: both 98%, 100 tasks": case(simulated.against_baseline, tasks=100, rate=0.98, baseline_rate=0.98),
    "baseline: 70% after 80%, 200 tasks": case(simulated.against_baseline, tasks=200, rate=0.7, baseline_rate=0.8),
    "baseline: 50% after 80%, 50 tasks": case(simulated.against_baseline, tasks=50, rate=0.5, baseline_rate=0.8),
    "advice followed: at 95%, from 50 tasks": case(simulated.following_advice, tasks=50, rate=0.95),
    "advice followed: at 95%, from 100 tasks": case(simulated.following_advice, tasks=100, rate=0.95),
    "advice followed: at 99%, from 50 tasks": case(simulated.following_advice, tasks=50, rate=0.99),
    "advice ignored: at 95%, from 50 tasks": case(simulated.ignoring_advice, tasks=50, rate=0.95),
    "p95: 10% over, 20 runs": case(simulated.percentile, tasks=20, over=0.1),
    "p95: 5% over, 200 runs": case(simulated.percentile, tasks=200, over=0.05),
    "p95: 5% over, 60 tasks of 4 trials": case(simulated.percentile, tasks=60, over=0.05, trials=4),
    "p95: 1% over, 124 runs": case(simulated.percentile, tasks=124, over=0.01),
    "p95 baseline: equal, no margin, 100 tasks": case(
        simulated.percentile_against_baseline, tasks=100, slower=1, margin="0%"
    ),
    "p95 baseline: at a 20% margin, 100 tasks": case(simulated.percentile_against_baseline, tasks=100, slower=1.2),
    "p95 baseline: equal, 20% margin, 200 tasks": case(simulated.percentile_against_baseline, tasks=200, slower=1),
    "p95 baseline: 50% slower, 100 tasks": case(simulated.percentile_against_baseline, tasks=100, slower=1.5),
    "10 slices of 20 against 90%: all 95%": case(simulated.slices, size=20, rate=0.95, worst_rate=0.95),
    "10 slices of 20 against 90%: one 50%": case(simulated.slices, size=20, rate=0.95, worst_rate=0.5),
    "10 slices of 100 against 90%: all 99%": case(simulated.slices, size=100, rate=0.99, worst_rate=0.99),
    "repeats: 200 flawless, one at 50% x 40": case(simulated.one_task_repeated, rate=1, repeated_rate=0.5, repeats=40),
    "repeats: 200 at 90%, one flawless x 400": case(
        simulated.one_task_repeated, rate=0.9, repeated_rate=1, repeats=400
    ),
    "sampled: 98%, a tenth of successes kept": case(simulated.sampled, rate=0.98, successes_kept=0.1, failures_kept=1),
    "sampled: 95%, a tenth of successes kept": case(simulated.sampled, rate=0.95, successes_kept=0.1, failures_kept=1),
    "sampled: 95%, the same with 10 trials": case(
        simulated.sampled, rate=0.95, successes_kept=0.1, failures_kept=1, tasks=300, trials=10
    ),
    "sampled: 95%, a tenth of failures kept": case(simulated.sampled, rate=0.95, successes_kept=1, failures_kept=0.1),
}


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    trials = max(int(1000 * scale), 1)
    for seed, (name, trial) in enumerate(CASES.items()):
        chance = np.random.default_rng(seed)
        verdicts = Counter(trial(chance) for _ in range(trials))
        shares = ", ".join(f"{each} {verdicts[each] / trials:.1%}" for each in ("pass", "inconclusive", "fail"))
        yield name, f"{shares} of {trials:,}"
