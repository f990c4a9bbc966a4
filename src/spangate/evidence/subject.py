"""What the evidence checks look at."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa

from spangate.contract import gating
from spangate.contract.model import Contract
from spangate.contract.thresholds import Threshold
from spangate.core.lazy import cached_property
from spangate.evidence.concern import Level
from spangate.evidence.rollout_facts import RolloutFacts
from spangate.scoring import coverage, left_out, unseen_fields
from spangate.scoring.sample import Groups, Sample
from spangate.store.losses import Loss


@dataclass(frozen=True)
class Subject:
    """One release under one contract, as a gate, a canary or the doctor sees it."""

    contract: Contract
    release: str
    # The scored runs that count for the release, and for its baseline if it has one, with `coverage.FACTS`.
    runs: Sample
    baseline: Sample | None = None
    # As `left_out.SCHEMA`. It may hold other releases' too.
    left_out: pa.Table = field(default_factory=left_out.SCHEMA.empty_table)
    # Every release in the store.
    releases: Sequence[str] = ()
    # The scenario runner chose these runs and saw each of them end, and it may have run only some of its tasks.
    from_runner: bool = False
    is_subset: bool = False
    # Whether the contract's limits would be met by some of the runs alone.
    passes_alone: Callable[[Sample], bool] | None = None
    # What has been acknowledged and could not be read, if anything.
    unread: str | None = None
    # What damaged logs lost. For a canary, only since it began.
    losses: Sequence[Loss] = ()
    # An earlier version built the runs, and the store is read-only, so they could not be built again.
    stale: bool = False
    # Set for a canary only.
    rollout: RolloutFacts | None = None

    @property
    def limits(self) -> list[Threshold]:
        """A canary must meet the release gates too."""
        return [*self.contract.gates, *(self.contract.canary.abort_on if self.rollout else ())]

    @cached_property
    def tools(self) -> dict[str, int]:
        """The tools that the release called, each with its number of runs."""
        return tools_in(self.runs)

    @cached_property
    def _alike_in_fields(self) -> Groups:
        return self.runs.groups(fields="fields")

    @cached_property
    def fields(self) -> pl.DataFrame:
        """As `unseen_fields.entries`, but each `run_id` stands for a group of runs. `showing` gives those runs."""
        alike = self._alike_in_fields.values
        return unseen_fields.entries(alike.select("fields", run_id=pl.col("group").cast(pl.String)))

    @cached_property
    def unseen(self) -> list[unseen_fields.Unseen]:
        """Their `runs` are groups, as in `fields`."""
        return list(unseen_fields.find(self.contract, self.fields)) if coverage.named_fields(self.contract) else []

    def showing(self, groups: Iterable[str]) -> Sample:
        return self.runs.having(self._alike_in_fields, map(int, groups))

    def level_for(self, owner: str) -> Level:
        """A rule that only warns cannot make a verdict wrong, so a doubt about it is a warning."""
        rule = next((rule for rule in self.contract.rules if rule.id == owner), None)
        decides = rule is None or rule.severity != "warning"
        gated = rule is not None and any(gating.covers(self.contract, limit, rule) for limit in self.limits)
        return "doubt" if decides or gated else "warning"

    def called(self, owner: str) -> str:
        """A part of the contract, to begin a sentence."""
        return f"The rule {owner}" if any(rule.id == owner for rule in self.contract.rules) else f"The key {owner}"


def tools_in(runs: Sample) -> dict[str, int]:
    return runs.counts("tools")


def examples(runs: Sample, condition: str | None = None) -> list[str]:
    return runs.where(condition).first_ids()
