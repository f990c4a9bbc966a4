"""Keep one canary's observations current as its runs and outcomes change."""

from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.canary import signals
from spangate.canary.canary import Canary
from spangate.canary.observations import facts_for, observe, updated
from spangate.canary.scored_runs import ScoredRuns
from spangate.core import clock
from spangate.gate import release as release_gate
from spangate.scoring import batch, context, left_out, matching
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.scored import Scored, join_outcomes
from spangate.store.schemas import OUTCOMES, RUNS, STEPS
from spangate.store.store import Store
from spangate.trajectory import executions

_ROOTLESS = ["run_id", "origin", "last_received_at"]


class ObservationTracker:
    """One thread updates it. Others may read it, since its tables are replaced and never changed."""

    def __init__(self, store: Store, canary: Canary, since: datetime | None = None) -> None:
        """With `since`, it serves the standing monitor of a canary that has closed."""
        self.canary, self.monitors = canary, since is not None
        contract, declared = canary.contract, canary.declaration
        self.signals = signals.of_monitor(contract) if self.monitors else signals.of_canary(contract)
        releases = [declared.release, *filter(None, [None if self.monitors else declared.baseline])]
        period = {"since": since, "arrived_since": max(since, canary.began)} if since else {}
        self.selection = canary.selection.model_copy(update={"releases": releases} | period)
        self._store = store
        for_gates = [] if self.monitors else release_gate.facts_for(contract)
        wanted = {*facts_for(self.signals, self.monitors), *for_gates}
        self._evaluator = Evaluator(contract, context.of_store(store), wanted=wanted)
        self._suspects: list[str] = []
        self._orphans = OUTCOMES.empty_table()
        self._origins: frozenset[str] = frozenset()
        self._rootless = pl.DataFrame(RUNS.empty_table().select(_ROOTLESS))
        nothing = self._score(self._evaluator.select(RUNS.empty_table()), STEPS.empty_table())
        self.observations = self._observe(nothing)
        # For the evidence checks. A monitor has none, and keeps this empty.
        self.scored = ScoredRuns(nothing.runs.schema)
        self.left_out = ScoredRuns(left_out.SCHEMA)
        self._left_out = None if self.monitors else left_out.LeftOut(contract, context.of_store(store))

    @property
    def looks_back(self) -> bool:
        return self._evaluator.looks_back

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
            stored = pa.concat_tables(map(runs.read, names))
            self.take(stored, pa.concat_tables(map(self._store["steps"].read, names)))
        self.take_outcomes(None)

    def take(self, runs: pa.Table, steps: pa.Table) -> None:
        """Runs of any release that are new or have changed."""
        # A run's name can change as its spans and namesakes arrive.
        gone = executions.possible_names(runs)
        ours = self._evaluator.select(runs, self.selection)
        scored = self._score(ours, steps) if ours.num_rows else None
        observed = self._observe(scored) if scored else None
        if not self.monitors:
            # Before the observations, so that a review covers every run that was decided on.
            self.scored = self.scored.updated(gone, scored.runs if scored else None)
            self.left_out = self.left_out.updated(gone, self._not_counted(runs, steps, ours))
        self.observations = updated(self.observations, gone, observed)
        if self.monitors:
            return
        self._note_rootless(runs, ours, gone)
        if observed is not None:
            self._suspects += observed.filter("is_canary")["suspect_trace"].drop_nulls().to_list()

    def pop_suspects(self) -> list[str]:
        """A trace of each run taken in since the last call that seems to break a blocker."""
        suspects, self._suspects = self._suspects, []
        return suspects

    def take_outcomes(self, new: pa.Table | None) -> None:
        """Outcomes that have just been stored, or with None, all."""
        if self.monitors:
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
        self._orphans = matching.unmatched(self._store, relevant, only_lost=True)

    def forget_before(self, start: int) -> None:
        self.observations = self.observations.filter(pl.col("start") >= start)

    def lost(self, now: datetime) -> list[str]:
        """The runs whose outcome has waited for its spans longer than a run can take."""
        waited = now - timedelta(seconds=self.canary.contract.canary.max_run_time)
        old = self._orphans.filter(pc.field("received_at") <= waited).select(["run_id", "key"]).to_pylist()
        return sorted({row["run_id"] or str(dict(row["key"])) for row in old})

    def unclaimed(self, now: datetime) -> list[str]:
        """The silent runs whose missing top span may have named this release. An agent that crashes sends none."""
        waited = now - timedelta(seconds=self.canary.contract.canary.max_run_time)
        silent = self._rootless.filter(
            pl.col("origin").is_in(list(self._origins)), pl.col("last_received_at") <= waited
        )
        return silent["run_id"].sort().to_list()

    def _not_counted(self, runs: pa.Table, steps: pa.Table, ours: pa.Table) -> pa.Table | None:
        """The runs that may be the release's and do not count, apart from those that the declaration leaves out."""
        release = pc.field("release")
        others = runs.filter(
            (release.is_null() | (release == self.canary.declaration.release))
            & ~pc.field("run_id").isin(ours["run_id"].combine_chunks())
        )
        if self._left_out is None or others.num_rows == 0:
            return None
        found = self._left_out.among(others, lambda: steps, self.selection)
        found = found.filter(pc.field("why").isin([left_out.NOT_APPLICABLE, left_out.NO_RELEASE]))
        return found if found.num_rows else None

    def _note_rootless(self, runs: pa.Table, ours: pa.Table, gone: pl.Series) -> None:
        own = pl.DataFrame(ours.select(["run_id", "release", "origin"])).filter(release=self.canary.declaration.release)
        self._origins |= {*own["origin"].drop_nulls().unique()}
        rootless = pl.DataFrame(runs.select([*_ROOTLESS, "start_time", "has_top_span", "release_on_span"])).filter(
            ~pl.col("has_top_span"),
            ~pl.col("release_on_span").fill_null(False),
            ~pl.col("run_id").is_in(own["run_id"].implode()),
            pl.coalesce("start_time", "last_received_at").dt.epoch("us") >= clock.microseconds(self.canary.since),
        )
        kept = self._rootless.filter(~pl.col("run_id").is_in(gone.implode()))
        self._rootless = pl.concat([kept, rootless.select(_ROOTLESS)])

    def _score(self, runs: pa.Table, steps: pa.Table) -> Scored:
        checked = self._evaluator.check(runs, steps)
        return join_outcomes(self.canary.contract, [checked], matching.outcomes_of(self._store, runs))

    def _observe(self, scored: Scored) -> pl.DataFrame:
        since = clock.microseconds(self.canary.since)
        return observe(scored, self.canary.declaration.release, since, self.signals, self.monitors)
