"""Keep one canary's observations current as its runs and outcomes change."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.canary import signals
from spangate.canary.canary import Canary
from spangate.canary.observations import facts_for, observe, updated
from spangate.canary.scored_runs import ScoredRuns
from spangate.canary.unplaced_turns import UnplacedTurns
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.core.lazy import cached_property
from spangate.gate import release as release_gate
from spangate.scoring import batch, left_out, matching
from spangate.scoring.results import Results
from spangate.scoring.scored import Scored
from spangate.store import lookup
from spangate.store.losses import Loss
from spangate.store.schemas import OUTCOMES, RUNS, STEPS
from spangate.store.store import Store
from spangate.trajectory import executions, releases

_ROOTLESS = ["run_id", "origin", "last_received_at"]


def facts_of(contract: Contract) -> set[str]:
    """The groups of facts that the contract's canaries and monitors read."""
    return {*facts_for(signals.of_canary(contract), with_tools=True), *release_gate.facts_for(contract)}


@dataclass(frozen=True)
class ChangedRuns:
    """Runs of any release that are new or have changed, with what all trackers would work out from them alike."""

    runs: pa.Table
    steps: Callable[[], pa.Table]
    # Those that the contract applies to, with `facts_of` it, if they have been scored already.
    scored: Scored | None = None

    @cached_property
    def names(self) -> pl.Series:
        """A run's name can change as its spans and namesakes arrive, so these are all the rows that it replaces."""
        return executions.possible_names(self.runs)

    @cached_property
    def releases(self) -> set[str | None]:
        return releases.named_in(self.runs)

    @cached_property
    def rootless(self) -> pl.DataFrame:
        """The runs whose missing top span could yet name their release."""
        runs = pl.DataFrame(self.runs.select([*_ROOTLESS, "start_time", "has_top_span", "release_on_span"]))
        return runs.filter(~pl.col("has_top_span"), ~pl.col("release_on_span").fill_null(False))


class ObservationTracker:
    """One thread updates it. Others may read it, since its tables are replaced and never changed."""

    def __init__(
        self, store: Store, canary: Canary, since: datetime | None = None, results: Results | None = None
    ) -> None:
        """With `since`, it serves the standing monitor of a canary that has closed. `results` has `facts_of` it."""
        self.canary, self.monitors = canary, since is not None
        contract, declared = canary.contract, canary.declaration
        self.signals = signals.of_monitor(contract) if self.monitors else signals.of_canary(contract)
        wanted = list(filter(None, [canary.only_release, None if self.monitors else declared.baseline]))
        period = {"since": since, "arrived_since": max(since, canary.began)} if since else {}
        self.selection = canary.selection.model_copy(update={"releases": wanted} | period)
        self._store, self._results = store, results or Results(store, contract, facts_of(contract))
        self._suspects: list[str] = []
        self._orphans = OUTCOMES.empty_table()
        self._origins: frozenset[str] = frozenset()
        self._rootless = pl.DataFrame(RUNS.empty_table().select(_ROOTLESS))
        self._nothing = self._results.score(RUNS.empty_table(), STEPS.empty_table()).runs
        self.observations = self._observe(self._nothing)
        # For the evidence checks. A monitor has none, and keeps these empty.
        self.scored = ScoredRuns(self._nothing.schema)
        self.left_out = ScoredRuns(left_out.SCHEMA)
        self._left_out = left_out.LeftOut(store, contract)
        # When anything that a decision reads last changed, in microseconds. 0 while it has seen nothing.
        self.changed_at = 0
        # When a span of the release's own runs last arrived.
        self.last_heard = 0

    @cached_property
    def unplaced(self) -> UnplacedTurns:
        return UnplacedTurns(self._store, self.canary.contract)

    def serves(self, canary: Canary) -> bool:
        """A canary needs another tracker once it closes, and so does a monitor that starts anew."""
        return self.monitors == (canary.closed_at is not None) and self.canary.declared_at == canary.declared_at

    def fill(self) -> None:
        """Take in what the store already holds."""
        runs, start, until = self._store["runs"], pc.field("start_time"), self.selection.until
        # These are the runs that can count, by their start or by their arrival.
        timely = pc.field("last_received_at") >= self.selection.since
        if until:
            timely &= start.is_null() | (start < until) | (pc.field("last_received_at") < until)
        timely |= (start >= self.selection.since) & (start < until if until else pc.scalar(True))
        times = ["start_time", "last_received_at"]
        files = [f for f in runs.snapshot().files.values() if len(runs.read(f.name, times).filter(timely))]
        for names in filter(None, batch.partitions(self._store, files)):
            self.take(ChangedRuns(self._read("runs", names), cache(partial(self._read, "steps", names))))
        self.take_outcomes(None)

    def take(self, changed: ChangedRuns) -> None:
        before = (self.observations, self.left_out)
        ours = self._own_scored(changed)
        observed = self._observe(ours) if ours.num_rows else None
        if not self.monitors:
            # Before the observations, so that a review covers every run that was decided on.
            self.scored = self.scored.updated(changed.names, ours if ours.num_rows else None)
            self.left_out = self.left_out.updated(changed.names, self._not_counted(changed, ours))
        self.observations = updated(self.observations, changed.names, observed)
        if not self.monitors:
            self._note_rootless(changed, ours)
            if observed is not None:
                self._suspects += observed.filter("is_canary")["suspect_trace"].drop_nulls().to_list()
        if self.observations is not before[0] or self.left_out is not before[1]:
            self.last_heard = self.observations.select(pl.col("received").filter("is_canary").max()).item() or 0
            self.changed_at = clock.now_us()

    def pop_suspects(self) -> list[str]:
        """A trace of each run taken in since the last call that seems to break a blocker."""
        suspects, self._suspects = self._suspects, []
        return suspects

    def take_outcomes(self, new: pa.Table | None) -> None:
        """Outcomes that have just been stored, or with None, all."""
        if self.monitors or (new is not None and new.num_rows + self._orphans.num_rows == 0):
            return
        table, declared = self._store["outcomes"], self.canary.declaration
        pieces = map(table.read, table.snapshot().files) if new is None else [new, self._orphans]
        timely = pc.coalesce(pc.field("observed_at"), pc.field("received_at")) >= self.canary.since
        # A verifier's slow clock must not drop a failure that names this release.
        failure = ~pc.field("passed") & (pc.field("for_release") == declared.release)
        timely |= failure & (pc.field("received_at") >= self.canary.began)
        ours = (
            pc.field("check_name").isin(pa.array(self.canary.contract.outcome.required_anywhere, pa.string()))
            & (pc.field("for_release").is_null() | (pc.field("for_release") == declared.release))
            & timely
        )
        relevant = pa.concat_tables([OUTCOMES.empty_table(), *(piece.filter(ours) for piece in pieces)])
        before, self._orphans = self._orphans, matching.unmatched(self._store, relevant, only_lost=True)
        if not self._orphans.equals(before):
            self.changed_at = clock.now_us()

    def forget_before(self, start: int) -> None:
        if len(self.observations) and self.observations["start"][0] < start:
            self.observations = self.observations.filter(pl.col("start") >= start)

    def lost(self, now: datetime) -> list[str]:
        """The runs whose outcome has waited for its spans longer than a run can take."""
        waited = now - timedelta(seconds=self.canary.contract.canary.max_run_time)
        old = self._orphans.filter(pc.field("received_at") <= waited).select(["run_id", "key"]).to_pylist()
        return sorted({row["run_id"] or str(dict(row["key"])) for row in old})

    def losses(self) -> list[Loss]:
        """Those of damaged logs that could have held runs that count."""
        since = clock.microseconds(min(self.canary.since, self.canary.began))
        return [loss for loss in self._store.losses() if loss.until >= since]

    def unclaimed(self, now: datetime) -> list[str]:
        """The silent runs whose missing top span may have named this release. An agent that crashes sends none."""
        waited = now - timedelta(seconds=self.canary.contract.canary.max_run_time)
        silent = self._rootless.filter(
            pl.col("origin").is_in(list(self._origins)), pl.col("last_received_at") <= waited
        )
        return silent["run_id"].sort().to_list()

    def _read(self, table: str, parts: list[str]) -> pa.Table:
        return pa.concat_tables(map(self._store[table].read, parts))

    def _own_scored(self, changed: ChangedRuns) -> pa.Table:
        if self.selection.releases and changed.releases.isdisjoint(self.selection.releases):
            return self._nothing
        if changed.scored is not None:
            selected = self._results.evaluator.select(changed.runs, self.selection)
            # A run of several releases is scored as the selected one's, so the shared result may not be its own.
            if not releases.any_mixed(selected):
                return lookup.having(changed.scored.runs, "run_id", selected["run_id"])
        return self._results.score(changed.runs, changed.steps, self.selection).runs

    def _not_counted(self, changed: ChangedRuns, ours: pa.Table) -> pa.Table | None:
        """The runs that may be the release's and do not count, apart from those that the declaration leaves out."""
        if changed.releases.isdisjoint([None, self.canary.declaration.release]):
            return None
        release = pc.field("release")
        others = changed.runs.filter(
            (release.is_null() | (release == self.canary.declaration.release))
            & ~pc.field("run_id").isin(ours["run_id"].combine_chunks())
        )
        if others.num_rows == 0:
            return None
        found = left_out.reasons(others, self.selection)
        is_unasked = left_out.is_unasked(found)
        others, found = others.filter(is_unasked), found.filter(is_unasked)
        scored = self._nothing if changed.scored is None else changed.scored.runs
        places = pc.index_in(found["run_id"], value_set=scored["run_id"].combine_chunks())
        if places.null_count:
            return self._left_out.among(others, changed.steps, self.selection)
        # Runs with no release are every canary's concern, and have been evaluated already.
        found = found.append_column("broken_blocker", scored["broken_blocker"].take(places)).cast(left_out.SCHEMA)
        return found if found.num_rows else None

    def _note_rootless(self, changed: ChangedRuns, ours: pa.Table) -> None:
        if not (ours.num_rows or len(changed.rootless) or len(self._rootless)):
            return
        own = pl.DataFrame(ours.select(["run_id", "release", "origin"])).filter(release=self.canary.declaration.release)
        self._origins |= {*own["origin"].drop_nulls().unique()}
        rootless = changed.rootless.filter(
            ~pl.col("run_id").is_in(own["run_id"].implode()),
            pl.coalesce("start_time", "last_received_at").dt.epoch("us") >= clock.microseconds(self.canary.since),
        )
        before = self._rootless
        kept = before.filter(~pl.col("run_id").is_in(changed.names.implode()))
        self._rootless = pl.concat([kept, rootless.select(_ROOTLESS)])
        if self._origins and not self._rootless.equals(before):
            self.changed_at = clock.now_us()

    def _observe(self, scored: pa.Table) -> pl.DataFrame:
        canary, since = self.canary, clock.microseconds(self.canary.since)
        return observe(canary.contract, scored, canary.only_release, since, self.signals, self.monitors)
