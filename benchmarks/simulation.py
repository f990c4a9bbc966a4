"""Simulated canaries, put to the product's own decision code as lines."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.canary import decision, evidence, signals
from spangate.canary.health import Circumstances
from spangate.canary.line import SECOND
from spangate.contract.load import parse

END_OF_TIME = 10**15


@dataclass
class Setting:
    """A contract with these signals, and traffic of one run a second."""

    abort_on: list[dict]
    unit: str = "run"

    def __post_init__(self) -> None:
        health = {"max_silence": "99999d"}
        canary = {"abort_on": self.abort_on, "unit": self.unit, "health": health}
        contract = parse(json.dumps({"contract": "c", "outcome": {"require": "state"}, "canary": canary}))
        self.policy, self.signals = contract.canary, signals.of_canary(contract)

    def decide(self, line: pl.DataFrame, now: int = END_OF_TIME) -> decision.Ruling:
        """An abort looks at every prefix of the line, so one call at the end is a check after every run."""
        return decision.decide(line, self.signals, self.policy, Circumstances(now))

    def runs_to_abort(self, line: pl.DataFrame) -> float:
        """How many of the canary's runs it took, or infinity."""
        found = evidence.gather(line, self.signals, self.policy, END_OF_TIME, self.policy.false_abort_rate)
        last = min((each.runs["start"][n - 1] for each in found if (n := each.crossed_after)), default=None)
        return np.inf if last is None else int(line.filter("is_canary", pl.col("start") <= last).height)

    def ever_promotes(self, line: pl.DataFrame) -> bool:
        """Decides at the moment most favourable to promotion: when the first signal's evidence for it peaks."""
        found = next(evidence.gather(line, self.signals, self.policy, END_OF_TIME, self.policy.false_abort_rate))
        return self.decide(line.head(int(found.after[found.within.argmax()]))).decision == "promote"


def line_of(*values: np.ndarray, is_canary=True, unit=None, tenant=None) -> pl.DataFrame:
    """One run a second, with a value for each signal. NaN is an outcome that has not come."""
    size = len(values[0])
    columns = [pl.Series(each, dtype=pl.Float64).fill_nan(None) for each in values]
    start = pl.int_range(size, dtype=pl.Int64) * SECOND
    line = pl.select(
        *(column.alias(f"value {n}") for n, column in enumerate(columns)),
        *(pl.lit(True).alias(f"counts {n}") for n in range(len(values))),
        *(pl.lit(False).alias(name) for name in ("partial", "revocable", "crashed")),
        *(start.alias(name) for name in ("start", "end", "received")),
        run_id=pl.int_range(size).cast(pl.String),
        is_canary=pl.lit(is_canary),
        unit=pl.lit(unit).cast(pl.String),
        awaits_outcome=columns[0].is_null(),
        broken_blocker=pl.lit(None, pl.String),
    )
    return (
        line if tenant is None else line.with_columns(pl.concat_list(pl.lit(tenant).cast(pl.String)).alias("by tenant"))
    )


FAILURES = {"metric": "false_success", "max": 0.05}
NO_WORSE = {"metric": "false_success", "worse_than_baseline": {"margin": 0}}
ONE = Setting([FAILURES])
AGAINST_BASELINE = Setting([NO_WORSE])
WITH_MARGIN = Setting([NO_WORSE | {"worse_than_baseline": {"margin": 0.02}}])
BY_USER = Setting([FAILURES], unit="user")
SEVERAL = Setting(
    [
        FAILURES | {"by": "tenant"},
        {"metric": "verified_completion", "min": 0.9, "by": "tenant"},
        {"metric": "duration_p95", "max": 0.95, "by": "tenant"},
    ]
)


def several_at_their_limits(chance: np.random.Generator, size: int = 5000) -> bool:
    draws = chance.random((3, size))
    line = line_of(draws[0] < 0.05, draws[1] < 0.9, draws[2], tenant=chance.integers(0, 20, size))
    return SEVERAL.decide(line).decision == "abort"


def one_at_its_limit(chance: np.random.Generator, size: int = 5000) -> bool:
    return ONE.decide(line_of(chance.random(size) < 0.05)).decision == "abort"


def _ramp(chance: np.random.Generator, size: int, worse_by: float, outage: bool = True) -> pl.DataFrame:
    """The canary's share grows from 5% to 50%. Late in that, for a tenth of the time, 60% of all runs fail."""
    time = np.linspace(0, 1, size)
    is_canary = chance.random(size) < 0.05 + 0.45 * time
    rate = np.where(outage & (time > 0.7) & (time < 0.8), 0.6, 0.05) + worse_by * is_canary
    return line_of(chance.random(size) < rate, is_canary=is_canary)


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
        if ONE.decide(line_of(seen), now * SECOND).decision == "abort":
            return True
    return False


def users_with_similar_runs(chance: np.random.Generator, size: int = 5000) -> bool:
    """At the limit overall. Of 500 users a few have most of the runs, and most never fail while some always do."""
    user_rates, activity = chance.beta(0.05, 0.95, 500), chance.pareto(1.5, 500) + 1
    users = chance.choice(500, size, p=activity / activity.sum())
    return BY_USER.decide(line_of(chance.random(size) < user_rates[users], unit=users)).decision == "abort"


def promoted_just_past_the_limit(chance: np.random.Generator, size: int = 5000) -> bool:
    return ONE.ever_promotes(line_of(chance.random(size) < 0.0505))


def promoted_just_past_the_margin(chance: np.random.Generator, size: int = 10_000) -> bool:
    return WITH_MARGIN.ever_promotes(_ramp(chance, size, 0.0205))


def runs_to_catch_10_percent(chance: np.random.Generator) -> float:
    return ONE.runs_to_abort(line_of(chance.random(3000) < 0.10))


def runs_to_catch_a_late_jump(chance: np.random.Generator) -> float:
    rates = np.repeat([0.02, 0.20], [5000, 2000])
    return ONE.runs_to_abort(line_of(chance.random(len(rates)) < rates)) - 5000


def runs_to_catch_twice_the_baseline(chance: np.random.Generator) -> float:
    return AGAINST_BASELINE.runs_to_abort(_ramp(chance, 10_000, 0.05, outage=False))
