"""How often simulated canaries are wrongly aborted or promoted, and how soon regressions are caught."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import simulation

SHARES = {
    "aborted: 3 signals at their limits, 20 slices": simulation.several_at_their_limits,
    "aborted: one signal at its limit": simulation.one_at_its_limit,
    "aborted: equal releases, ramp and outage": simulation.ramp_and_outage,
    "aborted: at its margin, ramp and outage": simulation.at_its_margin,
    "aborted: failures reported sooner": simulation.failures_reported_sooner,
    "aborted: users with similar runs": simulation.users_with_similar_runs,
    "promoted: just past its limit": simulation.promoted_just_past_the_limit,
    "promoted: just past its margin": simulation.promoted_just_past_the_margin,
}
# Runs that are alike, tied, unevenly routed or unevenly sampled.
UNEVEN = {
    "aborted: at its limit, only first turns fail": simulation.only_first_turns_fail,
    "aborted: at its margin, given the harder tenants": simulation.given_the_harder_tenants,
    "aborted: a whole-number p95 at its limit": simulation.tied_percentile_at_its_limit,
    "aborted: at its limit, sampling keeps every failure": simulation.sampling_keeps_every_failure,
    "promoted: just past its limit, only later turns fail": simulation.promoted_though_later_turns_fail,
    "promoted: just past its margin, given the easier tenants": simulation.promoted_on_the_easier_tenants,
    "promoted: a whole-number p95 just one above": simulation.promoted_one_above_the_percentile,
    "promoted: just past its limit, sampling hides failures": simulation.promoted_as_sampling_hides_failures,
}
OTHER_SHARES = {
    "rightly promoted: a whole-number p95 that ties": simulation.tied_percentile_is_promoted,
    "doubted: a fair split of uneven users": simulation.fair_split_is_doubted,
    "rightly doubted: 60% of its runs are lost": simulation.lost_runs_are_noticed,
}
MEDIANS = {
    "10% against a limit of 5%": simulation.runs_to_catch_10_percent,
    "20% after 5,000 runs at 2%": simulation.runs_to_catch_a_late_jump,
    "10% against a baseline at 5%": simulation.runs_to_catch_twice_the_baseline,
}


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    for seed, (case, trial) in enumerate((SHARES | MEDIANS | UNEVEN | OTHER_SHARES).items()):
        trials = max(int((2000 if case in SHARES | MEDIANS else 500) * scale), 1)
        chance = np.random.default_rng(seed)
        results = [trial(chance) for _ in range(trials)]
        if case not in MEDIANS:
            yield case, f"{np.mean(results):.1%} of {trials:,}"
        else:
            yield case, f"median {np.median(results):.0f} runs to abort, over {trials:,}"
