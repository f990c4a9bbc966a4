"""The runs that may be a release's and do not count for it, each with the reason."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.lazy import cached_property
from spangate.ingest.otlp.schema import TEXT, TIME
from spangate.scoring.results import Results
from spangate.scoring.selection import STARTED, Selection
from spangate.store import lookup
from spangate.store.store import Store

NOT_APPLICABLE, NO_RELEASE = "applies_to", "no release"
COLUMNS = ["run_id", "agent", "origin", "has_top_span", "clock_problem", "start_time", "last_received_at"]

SCHEMA = pa.schema(
    [
        *((name, TEXT) for name in ("run_id", "why", "release", "agent", "origin")),
        ("has_top_span", pa.bool_()),
        *((name, TIME) for name in ("started", "last_received_at")),
        # A blocker that the run would break if it counted. It is not looked for in runs that a filter left out.
        ("broken_blocker", TEXT),
    ]
)


class LeftOut:
    """Not for use from two threads at once."""

    def __init__(self, store: Store, contract: Contract) -> None:
        self._store, self._contract = store, contract

    @cached_property
    def blockers(self) -> Results:
        """Of the contract's blockers alone, which apply to every run."""
        given = self._contract
        return Results(self._store, Contract(contract=given.name, rules=given.blockers, failed_when=given.failed_when))

    def among(self, runs: pa.Table, steps: Callable[[], pa.Table], selection: Selection) -> pa.Table:
        """`runs` are those of any release that were not selected. `steps` gives their steps if they are needed."""
        runs = runs.filter(may_count(runs, selection))

        def broken(unasked: np.ndarray) -> pa.ChunkedArray:
            return self.blockers.check(self.blockers.evaluator.select(runs.filter(unasked)), steps)["broken_blocker"]

        return self.describe(runs, selection, broken)

    def describe(
        self, runs: pa.Table, selection: Selection, broken: Callable[[np.ndarray], pa.ChunkedArray]
    ) -> pa.Table:
        """`runs` have COLUMNS and those that the selection reads. `broken` gives the `broken_blocker` of a mask's."""
        found = reasons(runs, selection)
        unasked = is_unasked(found)
        if not (unasked.any() and self._contract.blockers):
            return found.append_column("broken_blocker", pa.nulls(found.num_rows, TEXT)).cast(SCHEMA)
        places = pa.array(np.cumsum(unasked) - 1, mask=~unasked)
        return found.append_column("broken_blocker", broken(unasked).take(places)).cast(SCHEMA)


def may_count(runs: pa.Table, selection: Selection) -> np.ndarray:
    """For each run, whether it has a selected release or none."""
    values = duck.Parameters()
    with duck.scratch() as db:
        db.register("run", runs.select(["release", "releases"] if selection.releases else ["release"]))
        query = f"SELECT release IS NULL OR {selection.release(values)} IS NOT NULL FROM run"
        found: np.ndarray = duck.fetch(db, query, values)[0].to_numpy()
    return found


def reasons(runs: pa.Table, selection: Selection) -> pa.Table:
    """SCHEMA less `broken_blocker`, in the order of the runs."""
    values = duck.Parameters()
    filters = "".join(
        f"WHEN try({test}) IS NOT true THEN {values.bind(name)} " for name, test in selection.filters(values).items()
    )
    query = f"""
        SELECT
            run_id, CASE {filters} WHEN release IS NULL THEN '{NO_RELEASE}' ELSE '{NOT_APPLICABLE}' END AS why,
            {selection.release(values)} AS release, agent, origin, has_top_span, {STARTED} AS started, last_received_at
        FROM run
    """
    with duck.scratch() as db:
        db.register("run", runs)
        return duck.fetch(db, query, values)


def is_unasked(found: pa.Table) -> np.ndarray:
    """For each row of `reasons`, whether no filter left it out, so that its blockers are looked for."""
    return lookup.among(found, "why", [NO_RELEASE, NOT_APPLICABLE])
