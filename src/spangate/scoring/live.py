"""Keep a contract's stored scores current as runs and outcomes arrive."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.scoring import batch, matching
from spangate.scoring.evaluator import EVALUATOR_VERSION
from spangate.scoring.recording import AsOf, Recording
from spangate.scoring.results import Results
from spangate.scoring.run_table import RunTable
from spangate.scoring.scored import Scored
from spangate.store import lookup
from spangate.store.schemas import OUTCOMES
from spangate.store.store import Store

_RUNS_AT_ONCE = 20_000

Steps = Callable[[], pa.Table]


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

    def read(self, as_of: AsOf | None = None) -> Iterator[tuple[pa.Table, Steps]]:
        """Changed runs in pieces, each with a function that reads their steps. The versions advance after the last."""
        store, as_of = self._store, as_of or AsOf.now(self._store)
        outcomes_version, snapshot = as_of.outcomes.version, as_of.runs
        if (snapshot.version, outcomes_version) == (self.runs_version, self.outcomes_version):
            self.new_outcomes = OUTCOMES.empty_table()
            return
        outcomes = self.new_outcomes = self._new_outcomes()
        since = 0 if outcomes is None else self.runs_version
        outcomes = OUTCOMES.empty_table() if outcomes is None else outcomes
        self._latest_revision = {name: self._revision_of(name) for name in snapshot.files}
        revised = [file for file in snapshot.files.values() if self._latest_revision[file.name] > since]
        affected, done = [matching.candidates(store, outcomes)["run_id"]] if outcomes.num_rows else [], []
        for names in filter(None, batch.partitions(store, revised)):
            runs = pa.concat_tables(map(store["runs"].read, names))
            runs = runs.filter(pc.greater(runs["revision"], since))
            yield runs, cache(partial(_steps_in, store, names, runs["run_id"]))
            done.append(runs["run_id"])
            if self.whole_conversations:
                affected.append(
                    store.lookup("runs", "conversation_id").rows(
                        runs["conversation_id"], ["run_id", "conversation_id"]
                    )["run_id"]
                )
            # A new run can take a keyed outcome from an older run with the same key.
            affected.append(matching.rivals(store, runs))
        others = pc.unique(_joined(affected))
        others = others.filter(pc.invert(pc.is_in(others, value_set=_joined(done).combine_chunks())))
        for start in range(0, len(others), _RUNS_AT_ONCE):
            found = store.lookup("runs", "run_id").by_file(others.slice(start, _RUNS_AT_ONCE), files=snapshot.files)
            if found:
                runs = pa.concat_tables(found.values())
                yield runs, cache(partial(store.lookup("steps", "run_id").rows, runs["run_id"], files=found))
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

    def __init__(self, store: Store, contract: Contract, facts: Iterable[str] = ()) -> None:
        self.contract, self._store = contract, store
        self.results = Results(store, contract, facts)
        self._marks = [f"{contract.hash}:{EVALUATOR_VERSION}:{table}" for table in ("runs", "outcomes")]
        self.changes = Changes(store, self.results.looks_back, *map(store["scores"].mark, self._marks))

    def catch_up(self, each: Callable[[pa.Table, Steps, Scored], object] | None = None) -> int:
        """Score what has changed, and return the number of runs scored.

        `each` sees every changed run, also one that the contract does not apply to, before the scores are committed.
        """
        as_of, changes, scored_runs = AsOf.now(self._store), self.changes, 0
        recording, before = (
            Recording(self._store, self.contract, as_of),
            (changes.runs_version, changes.outcomes_version),
        )
        for runs, steps in changes.read(as_of):
            scored = self.results.score(runs, steps)
            if each:
                each(runs, steps, scored)
            recording.add(RunTable.of(scored.runs), partial(getattr, scored, "findings"))
            scored_runs += scored.runs.num_rows
        try:
            recording.commit(dict(zip(self._marks, (as_of.runs.version, as_of.outcomes.version), strict=True)))
        except BaseException:
            changes.runs_version, changes.outcomes_version = before
            raise
        return scored_runs


def _steps_in(store: Store, names: list[str], run_ids: pa.ChunkedArray) -> pa.Table:
    return lookup.having(batch.read_steps(store, names), "run_id", run_ids)


def _joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
