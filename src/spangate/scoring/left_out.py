"""The runs that may be a release's and do not count for it, each with the reason."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.ingest.otlp.schema import TEXT, TIME
from spangate.scoring.context import Context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.scored import rule_verdicts
from spangate.scoring.selection import STARTED, Selection
from spangate.store import lookup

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

    def __init__(self, contract: Contract, context: Context) -> None:
        self._contract, self._context = contract, context

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._contract, self._context, self._contract.blockers)

    def among(self, runs: pa.Table, steps: Callable[[], pa.Table], selection: Selection) -> pa.Table:
        """`runs` are those of any release that were not selected. `steps` gives their steps if they are needed."""
        runs = runs.filter(may_count(runs, selection))
        found = reasons(runs, selection)
        unasked = runs.filter(is_unasked(found))
        if unasked.num_rows == 0 or not self._contract.blockers:
            return found.append_column("broken_blocker", pa.nulls(found.num_rows, TEXT)).cast(SCHEMA)
        checked = self._evaluator.check(self._evaluator.select(unasked, Selection(all_apply=True)), steps())
        broken = rule_verdicts(self._contract, found["run_id"], checked.findings)["broken_blocker"]
        return found.append_column("broken_blocker", broken).cast(SCHEMA)


def may_count(runs: pa.Table, selection: Selection) -> np.ndarray:
    """For each run, whether it has a selected release or none."""
    values = duck.Parameters()
    with duck.scratch() as db:
        db.register("run", runs.select(["release", "releases"] if selection.releases else ["release"]))
        query = f"SELECT release IS NULL OR {selection.release(values)} IS NOT NULL FROM run"
        found: np.ndarray = duck.fetch(db, query, values)[0].to_numpy()
    return found


def reasons(runs: pa.Table, selection: Selection) -> pa.Table:
    """SCHEMA less `broken_blocker`, in the order of the runs. They have COLUMNS, and those that the selection reads."""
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
