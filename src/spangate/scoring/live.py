"""Keep a contract's stored scores current as runs and outcomes arrive."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.scoring import batch, context, matching
from spangate.scoring.evaluator import EVALUATOR_VERSION, Evaluator
from spangate.scoring.scored import join_outcomes, record
from spangate.store import lookup, parts
from spangate.store.schemas import OUTCOMES
from spangate.store.store import Store

_RUNS_AT_ONCE = 20_000


class Changes:
    """Follows a store, and tells which runs were rebuilt or got an outcome since the versions given."""

    def __init__(
        self, store: Store, whole_conversations: bool, runs_version: int = 0, outcomes_version: int = 0
    ) -> None:
        self._store = store
        # The outcomes that the last `read` took in, or None if it could not tell them from the old.
        self.new_outcomes: pa.Table | None = None
        self.whole_conversations = whole_conversations
        self.runs_version, self.outcomes_version = runs_version, outcomes_version
        self._latest_revision: dict[str, int] = {}

    def read(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Changed runs with their steps, in pieces. The versions advance once all have been taken."""
        store = self._store
        outcomes_version, snapshot = store["outcomes"].snapshot().version, store["runs"].snapshot()
        outcomes = self.new_outcomes = self._new_outcomes()
        since = 0 if outcomes is None else self.runs_version
        outcomes = OUTCOMES.empty_table() if outcomes is None else outcomes
        self._latest_revision = {name: self._revision_of(name) for name in snapshot.files}
        revised = [file for file in snapshot.files.values() if self._latest_revision[file.name] > since]
        affected, done = [outcomes["run_id"], matching.candidates(store, outcomes)["run_id"]], []
        for names in filter(None, batch.partitions(store, revised)):
            runs = pa.concat_tables(map(store["runs"].read, names))
            runs = runs.filter(pc.greater(runs["revision"], since))
            yield (
                runs,
                lookup.having(pa.concat_tables(map(store["steps"].read, names)), "run_id", runs["run_id"]),
            )
            done.append(runs["run_id"])
            if self.whole_conversations:
                affected.append(
                    store.lookup("runs", "conversation_id").rows(
                        runs["conversation_id"], ["run_id", "conversation_id"]
                    )["run_id"]
                )
            # A new run can take a keyed outcome from an older run with the same key.
            affected.append(matching.candidates(store, matching.keyed_like(store, runs))["run_id"])
        others = pc.unique(_joined(affected))
        others = others.filter(pc.invert(pc.is_in(others, value_set=_joined(done).combine_chunks())))
        for start in range(0, len(others), _RUNS_AT_ONCE):
            yield parts.find(store, "run_id", others.slice(start, _RUNS_AT_ONCE))
        self.runs_version, self.outcomes_version = snapshot.version, outcomes_version

    def skip(self) -> None:
        """Count everything so far as seen."""
        self.outcomes_version = self._store["outcomes"].snapshot().version
        self.runs_version = self._store["runs"].snapshot().version

    def _new_outcomes(self) -> pa.Table | None:
        """None when that cannot be told, and so every run counts as changed."""
        if self.runs_version == self.outcomes_version == 0:
            return None
        table = self._store["outcomes"]
        try:
            new = [table.read(f.name) for _, files in table.added_since(self.outcomes_version) for f in files]
        except FileNotFoundError:
            return None
        return pa.concat_tables([OUTCOMES.empty_table(), *new])

    def _revision_of(self, name: str) -> int:
        known = self._latest_revision.get(name)
        return known or int(pc.max(self._store["runs"].read(name, ["revision"])["revision"]).as_py())


class LiveScorer:
    """Its place in the store is committed with its scores, so a restart goes on from there."""

    def __init__(self, store: Store, contract: Contract) -> None:
        self.contract = contract
        self._store = store
        self._evaluator = Evaluator(contract, context.of_store(store))
        self._marks = [f"{contract.hash}:{EVALUATOR_VERSION}:{table}" for table in ("runs", "outcomes")]
        self._changes = Changes(store, self._evaluator.looks_back, *map(store["scores"].mark, self._marks))

    def catch_up(self) -> int:
        """Score what has changed. Returns the number of runs."""
        scored_runs = 0
        for runs, steps in self._changes.read():
            runs = self._evaluator.select(runs)
            if runs.num_rows:
                checked = self._evaluator.check(runs, steps)
                record(self._store, join_outcomes(self.contract, [checked], matching.outcomes_of(self._store, runs)))
                scored_runs += runs.num_rows
        if scored_runs:
            versions = (self._changes.runs_version, self._changes.outcomes_version)
            self._store["scores"].commit([], marks=dict(zip(self._marks, versions, strict=True)))
        return scored_runs


def _joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
