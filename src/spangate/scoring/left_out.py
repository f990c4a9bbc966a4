"""The runs that may be a release's and do not count for it, each with the reason."""

from collections.abc import Callable
from functools import cached_property

import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.ingest.otlp.schema import TEXT, TIME
from spangate.scoring.context import Context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.selection import STARTED, Selection

NOT_APPLICABLE, NO_RELEASE = "applies_to", "no release"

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
        values, db = duck.Parameters(), duck.scratch()
        db.register("given", runs)
        filters = "".join(
            f"WHEN try({test}) IS NOT true THEN {values.bind(name)} "
            for name, test in selection.filters(values).items()
        )
        query = f"""
            SELECT
                run_id, CASE {filters} WHEN release IS NULL THEN '{NO_RELEASE}' ELSE '{NOT_APPLICABLE}' END AS why,
                {selection.release(values)} AS release, agent, origin, has_top_span, {STARTED} AS started,
                last_received_at
            FROM given AS run
            WHERE run.release IS NULL OR {selection.release(values)} IS NOT NULL
        """
        found = duck.fetch(db, query, values)
        db.register("found", found)
        unasked = duck.fetch(
            db, f"FROM given SEMI JOIN (FROM found WHERE why IN ('{NO_RELEASE}', '{NOT_APPLICABLE}')) USING (run_id)"
        )
        if unasked.num_rows == 0 or not self._contract.blockers:
            return found.append_column("broken_blocker", pa.nulls(found.num_rows, TEXT)).cast(SCHEMA)
        checked = self._evaluator.check(self._evaluator.select(unasked, Selection(all_apply=True)), steps())
        db.register("findings", checked.findings)
        broken = "SELECT run_id, min(rule_id) AS broken_blocker FROM findings WHERE verdict = 'violated' GROUP BY 1"
        return duck.fetch(db, f"FROM found LEFT JOIN ({broken}) USING (run_id)").cast(SCHEMA)
