"""What a canary knows of its rollout beyond its scored runs."""

from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class DecidingUser:
    """Without their repeated runs, the canary's decision would differ."""

    # "user" or "conversation", and which. There are several only where each has far more runs than is usual.
    kind: str
    names: tuple[str, ...]
    # "promotion" or "abort"
    decision: str
    runs: int = field(compare=False)
    of: int = field(compare=False)
    example_runs: list[str] = field(compare=False)


@dataclass(frozen=True)
class ShareMismatch:
    """Of the runs of both releases, the canary has a share that its weight does not explain."""

    runs: int
    of: int
    expected: float


@dataclass(frozen=True)
class UncomparedSlices:
    """Values of a label that only the canary's runs have."""

    label: str
    values: list[str]
    runs: int
    of: int
    example_run: str


@dataclass(frozen=True, eq=False)
class RolloutFacts:
    # The ids of the canary's runs that have had the time to finish and to get their outcomes.
    settled: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # Runs that arrived during the canary, and say that they were over before it began.
    backdated: list[str] = field(default_factory=list)
    deciding_user: DecidingUser | None = None
    states_weight: bool = False
    share_mismatch: ShareMismatch | None = None
    uncompared: list[UncomparedSlices] = field(default_factory=list)
