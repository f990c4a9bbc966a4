"""Simulated canaries, put to the product's own decision code."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.canary import decision, evidence, signals, traffic
from spangate.canary.health import Circumstances
from spangate.canary.observations import END_OF_TIME
from spangate.contract.load import parse
from spangate.core.clock import SECOND


@dataclass
class Setting:
    """A contract with these signals, and traffic of one run a second."""

    abort_on: list[dict]
    unit: str = "run"

    def __post_init__(self) -> None:
        health = {"max_silence": END_OF_TIME}
        canary = {"abort_on": self.abort_on, "unit": self.unit, "health": health}
        contract = parse(json.dumps({"contract": "c", "outcome": {"require": "state"}, "canary": canary}))
        self.policy, self.signals = contract.canary, signals.of_canary(contract)

    def decide(self, observations: pl.DataFrame, now: int = END_OF_TIME) -> decision.Ruling:
        """An abort looks at every prefix of the observations, so one call at the end is a check after every run."""
        return decision.decide(observations, self.signals, self.policy, Circumstances(now))

    def runs_to_abort(self, observations: pl.DataFrame) -> float:
        """How many of the canary's runs it took, or infinity."""
        found = evidence.gather(observations, self.signals, self.policy, END_OF_TIME, self.policy.false_abort_rate)
        last = min((each.runs["start"][n - 1] for each in found if (n := each.crossed_after)), default=None)
        return np.inf if last is None else int(observations.filter("is_canary", pl.col("start") <= last).height)

    def ever_promotes(self, observations: pl.DataFrame) -> bool:
        """Decides at the moment most favourable to promotion: when the first signal's evidence for it peaks."""
        found = next(
            evidence.gather(observations, self.signals, self.policy, END_OF_TIME, self.policy.false_abort_rate)
        )
        peak = found.runs["start"][int(found.after[found.within.argmax()]) - 1]
        return self.decide(observations.filter(pl.col("start") <= peak)).decision == "promote"

    def first_decision(self, observations: pl.DataFrame, looks: Iterable[int]) -> str:
        """For observations that change as runs come. `looks` are seconds."""
        rulings = (self.decide(observations.filter(pl.col("start") <= now * SECOND), now * SECOND) for now in looks)
        return next((each.decision for each in rulings if each.decision != "hold"), "hold")


def observations_of(
    *values: np.ndarray, is_canary=True, unit=None, tenant=None, user=None, probability=1
) -> pl.DataFrame:
    """One run a second, with a value for each signal. NaN is an outcome that has not come."""
    size = len(values[0])
    columns = [pl.Series(each, dtype=pl.Float64).fill_nan(None) for each in values]
    start = pl.int_range(size, dtype=pl.Int64) * SECOND
    observations = pl.select(
        *(column.alias(f"value {n}") for n, column in enumerate(columns)),
        *(pl.lit(True).alias(f"counts {n}") for n in range(len(values))),
        *(pl.lit(False).alias(name) for name in ("partial", "revocable", "crashed")),
        *(start.alias(name) for name in ("start", "end", "received")),
        run_id=pl.int_range(size).cast(pl.String),
        is_canary=pl.lit(is_canary),
        unit=pl.lit(unit).cast(pl.String),
        user=pl.lit(user).cast(pl.String),
        conversation=pl.lit(None, pl.String),
        probability=pl.lit(probability).cast(pl.Float64),
        eligible=True,
        awaits_outcome=columns[0].is_null(),
        broken_blocker=pl.lit(None, pl.String),
    )
    return (
        observations
        if tenant is None
        else observations.with_columns(pl.concat_list(pl.lit(tenant).cast(pl.String)).alias("by tenant"))
    )


FAILURES = {"metric": "false_success", "max": 0.05}
NO_WORSE = {"metric": "false_success", "worse_than_baseline": {"margin": 0}}
ONE = Setting([FAILURES])
AGAINST_BASELINE = Setting([NO_WORSE])
WITH_MARGIN = Setting([NO_WORSE | {"worse_than_baseline": {"margin": 0.02}}])
BY_USER = Setting([FAILURES], unit="user")
BY_CONVERSATION = Setting([FAILURES], unit="conversation")
BY_TENANT = Setting([NO_WORSE | {"worse_than_baseline": {"margin": 0.02}, "by": "tenant"}])
WHOLE_NUMBERS = Setting([{"metric": "tool_calls_p95", "worse_than_baseline": {"margin": "20%"}}])
SEVERAL = Setting(
    [
        FAILURES | {"by": "tenant"},
        {"metric": "verified_completion", "min": 0.9, "by": "tenant"},
        {"metric": "duration_p95", "max": 0.95, "by": "tenant"},
    ]
)


def several_at_their_limits(chance: np.random.Generator, size: int = 5000) -> bool:
    draws = chance.random((3, size))
    observations = observations_of(draws[0] < 0.05, draws[1] < 0.9, draws[2], tenant=chance.integers(0, 20, size))
    return SEVERAL.decide(observations).decision == "abort"


def one_at_its_limit(chance: np.random.Generator, size: int = 5000) -> bool:
    return ONE.decide(observations_of(chance.random(size) < 0.05)).decision == "abort"


def _ramp(chance: np.random.Generator, size: int, worse_by: float, outage: bool = True) -> pl.DataFrame:
    """The canary's share grows from 5% to 50%. Late in that, for a tenth of the time, 60% of all runs fail."""
    time = np.linspace(0, 1, size)
    is_canary = chance.random(size) < 0.05 + 0.45 * time
    rate = np.where(outage & (time > 0.7) & (time < 0.8), 0.6, 0.05) + worse_by * is_canary
    return observations_of(chance.random(size) < rate, is_canary=is_canary)


def ramp_and_outage(chance: np.random.Generator, size: int = 10_000) -> bool:
    return AGAINST_BASELINE.decide(_ramp(chance, size, 0)).decision == "abort"


def at_its_margin(chance: np.random.Generator, size: int = 10_000) -> bool:
    return WITH_MARGIN.decide(_ramp(chance, size, 0.02)).decision == "abort"


def failures_reported_sooner(chance: np.random.Generator, size: int = 3000) -> bool:
    """At the limit. A failure is known in about 10 seconds and a success in about 5 minutes."""
    failed = chance.random(size) < 0.05
    known_at = np.arange(size) + chance.exponential(np.where(failed, 10, 300))
    for now in (*range(150, 1000, 100), *range(1000, size + 3000, 1000)):
        seen = np.where(known_at <= now, failed, np.nan)[:now]
        if ONE.decide(observations_of(seen), now * SECOND).decision == "abort":
            return True
    return False


def users_with_similar_runs(chance: np.random.Generator, size: int = 5000) -> bool:
    """At the limit overall. Of 500 users a few have most of the runs, and most never fail while some always do."""
    user_rates, activity = chance.beta(0.05, 0.95, 500), chance.pareto(1.5, 500) + 1
    users = chance.choice(500, size, p=activity / activity.sum())
    return BY_USER.decide(observations_of(chance.random(size) < user_rates[users], unit=users)).decision == "abort"


def promoted_just_past_the_limit(chance: np.random.Generator, size: int = 5000) -> bool:
    return ONE.ever_promotes(observations_of(chance.random(size) < 0.0505))


def promoted_just_past_the_margin(chance: np.random.Generator, size: int = 10_000) -> bool:
    return WITH_MARGIN.ever_promotes(_ramp(chance, size, 0.0205))


def _conversations(chance: np.random.Generator, size: int, rate: float, failing: list[int]) -> pl.DataFrame:
    """Four turns each, 90 seconds apart. In a conversation that goes wrong, the `failing` turns all fail."""
    conversation, turn = np.divmod(np.arange(size // 4 * 4), 4)
    goes_wrong = chance.random(size // 4) < rate * 4 / len(failing)
    order = np.argsort(4 * conversation + 90 * turn, kind="stable")
    return observations_of((goes_wrong[conversation] & np.isin(turn, failing))[order], unit=conversation[order])


def _looks(size: int) -> list[int]:
    return np.geomspace(200, size + 500, max(size // 500, 4)).astype(int).tolist()


def only_first_turns_fail(chance: np.random.Generator, size: int = 5000) -> bool:
    return BY_CONVERSATION.first_decision(_conversations(chance, size, 0.05, [0]), _looks(size)) == "abort"


def promoted_though_later_turns_fail(chance: np.random.Generator, size: int = 5000) -> bool:
    return BY_CONVERSATION.first_decision(_conversations(chance, size, 0.0505, [1, 2, 3]), _looks(size)) == "promote"


def _mixed_tenants(chance: np.random.Generator, size: int, hard_share: float, worse_by: float) -> pl.DataFrame:
    """One tenant's runs fail 3% of the time and the other's 30%. Half of the baseline's are the hard tenant's."""
    is_canary = chance.random(size) < 0.5
    hard = chance.random(size) < np.where(is_canary, hard_share, 0.5)
    failed = chance.random(size) < np.where(hard, 0.3, 0.03) + worse_by * is_canary
    return observations_of(failed, is_canary=is_canary, tenant=hard)


def given_the_harder_tenants(chance: np.random.Generator, size: int = 5000) -> bool:
    return BY_TENANT.decide(_mixed_tenants(chance, size, 0.9, 0.02)).decision == "abort"


def promoted_on_the_easier_tenants(chance: np.random.Generator, size: int = 5000) -> bool:
    return BY_TENANT.ever_promotes(_mixed_tenants(chance, size, 0.1, 0.0205))


def _tool_calls(chance: np.random.Generator, size: int, canary_long: float, baseline_long: float) -> pl.DataFrame:
    """Runs make one or two calls, apart from the long ones, which make three."""
    is_canary = chance.random(size) < 0.5
    long = chance.random(size) < np.where(is_canary, canary_long, baseline_long)
    return observations_of(np.where(long, 3, chance.integers(1, 3, size)), is_canary=is_canary)


def tied_percentile_at_its_limit(chance: np.random.Generator, size: int = 5000) -> bool:
    return WHOLE_NUMBERS.decide(_tool_calls(chance, size, 0.05, 0.01)).decision == "abort"


def promoted_one_above_the_percentile(chance: np.random.Generator, size: int = 5000) -> bool:
    return WHOLE_NUMBERS.ever_promotes(_tool_calls(chance, size, 0.0505, 0.01))


def tied_percentile_is_promoted(chance: np.random.Generator, size: int = 2000) -> bool:
    return WHOLE_NUMBERS.ever_promotes(_tool_calls(chance, size, 0, 0))


def _sampled(chance: np.random.Generator, failed: np.ndarray, probability: np.ndarray) -> pl.DataFrame:
    kept = chance.random(len(failed)) < probability
    return observations_of(failed[kept], probability=probability[kept])


def sampling_keeps_every_failure(chance: np.random.Generator, size: int = 5000) -> bool:
    failed = chance.random(5 * size) < 0.05
    return ONE.decide(_sampled(chance, failed, np.where(failed, 1, 0.2))).decision == "abort"


def promoted_as_sampling_hides_failures(chance: np.random.Generator, size: int = 5000) -> bool:
    """Half of the runs are on a host that has all the failures, and keeps a fifth of its traces."""
    on_host = chance.random(5 * size) < 0.5
    return ONE.ever_promotes(_sampled(chance, on_host & (chance.random(5 * size) < 0.101), np.where(on_host, 0.2, 1)))


def _split(chance: np.random.Generator, size: int, lost: float) -> bool:
    """Whether the sample-ratio test objects at any look. The flag splits 500 users, of whom a few have most
    of the runs, and its weight goes from 20% to 50% half way."""
    activity = chance.pareto(1.5, 500) + 1
    users = chance.choice(500, size, p=activity / activity.sum())
    is_canary = chance.random(500)[users] < np.where(np.arange(size) < size // 2, 0.2, 0.5)
    observations = observations_of(np.zeros(size), is_canary=is_canary, user=users).filter(
        ~is_canary | (chance.random(size) >= lost)
    )
    weights = [(0, 0.2), (size // 2 * SECOND, 0.5)]
    return any(traffic.share_mismatch(observations.head(seen), weights, 120) for seen in _looks(size))


def fair_split_is_doubted(chance: np.random.Generator, size: int = 5000) -> bool:
    return _split(chance, size, 0)


def lost_runs_are_noticed(chance: np.random.Generator, size: int = 5000) -> bool:
    return _split(chance, size, 0.6)


def runs_to_catch_10_percent(chance: np.random.Generator) -> float:
    return ONE.runs_to_abort(observations_of(chance.random(3000) < 0.10))


def runs_to_catch_a_late_jump(chance: np.random.Generator) -> float:
    rates = np.repeat([0.02, 0.20], [5000, 2000])
    return ONE.runs_to_abort(observations_of(chance.random(len(rates)) < rates)) - 5000


def runs_to_catch_twice_the_baseline(chance: np.random.Generator) -> float:
    return AGAINST_BASELINE.runs_to_abort(_ramp(chance, 10_000, 0.05, outage=False))
