"""Which runs are unremarkable enough to lose their content, and what each must remember."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from spangate.contract import expressions
from spangate.contract.kinds.kind import named
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.errors import SpangateError
from spangate.maintenance.settings import SamplingSettings
from spangate.scoring import matching, scorecard
from spangate.scoring.results import Results
from spangate.scoring.scored import rule_verdict_names, with_outcomes
from spangate.store import lookup
from spangate.store.store import Store

# The share is of whole conversations, so that those which are kept can be read.
_UNIT = "coalesce(conversation_id, run_id)"
_NO_ENTRIES = pa.schema([("run_id", pa.string()), ("key", pa.string()), ("value", pa.float64())]).empty_table()


class Risk:
    def __init__(self, store: Store, settings: SamplingSettings, contracts: Sequence[Contract]) -> None:
        self._store, self._settings = store, settings
        self._results = [Results(store, each, scorecard.facts_for(each, (), False)) for each in contracts]
        self._tools = [*settings.keep_tools, *(tool for contract in contracts for tool in contract.mutating_tools)]

    @property
    def looks_back(self) -> bool:
        return any(results.looks_back for results in self._results)

    def low(self, runs: pa.Table, steps: pa.Table) -> tuple[pa.Array, pa.Table]:
        """The ids of the runs whose content may go, and the `run_id, key, value` that they are to remember."""
        outcomes = matching.outcomes_of(self._store, runs)
        runs = lookup.having(runs, "run_id", self._plain(runs, steps, outcomes))
        # A verdict counts only for the content that it was given on, and a new rubric is tried on the labelled runs.
        for table in ("verdicts", "labels"):
            needed = self._store.lookup(table, "run_id").rows(runs["run_id"], ["run_id"])["run_id"]
            runs = runs.filter(~lookup.among(runs, "run_id", needed))
        clean: set[str] = set()
        doubtful: set[str] = set()
        entries = [_NO_ENTRIES]
        for results in self._results:
            evaluator = results.evaluator
            selected = evaluator.select(runs)
            if selected.num_rows == 0:
                continue
            checked = results.check(selected, steps)
            db = duck.scratch()
            db.register("scored", with_outcomes(evaluator.contract, checked, outcomes))
            verified = "(verified OR NOT eligible)" if evaluator.contract.outcome.required_anywhere else "true"
            query = f"""
                SELECT run_id FROM scored
                WHERE surely_applies AND {verified} AND tool_errors = 0 AND len(violated) + len(undecided) = 0
            """
            passed = set(duck.fetch(db, query)[0].to_pylist())
            clean |= passed
            doubtful |= set(selected["run_id"].to_pylist()) - passed
            facts = checked.drop_columns(["stamp", *rule_verdict_names()])
            entries.append(evaluator.sampled_results.entries(selected, facts).cast(_NO_ENTRIES.schema))
        return lookup.distinct(sorted(clean - doubtful)), pa.concat_tables(entries)

    def _plain(self, runs: pa.Table, steps: pa.Table, outcomes: pa.Table) -> pa.ChunkedArray:
        """What can be told without a contract. A condition that fails on a run keeps it."""
        values, condition = duck.Parameters(), self._settings.keep_where or "false"
        source = expressions.STEP if expressions.is_about_steps(condition) else expressions.RUN
        test = expressions.enclosed(condition)
        high_impact = f"kind <> 'model' AND {named(self._tools, values)}"
        query = f"""
            SELECT run_id FROM runs
            ANTI JOIN (FROM steps WHERE status IN ('error', 'blocked') OR ({high_impact})) USING (run_id)
            ANTI JOIN (FROM outcomes WHERE NOT passed OR effect <> 'complete') USING (run_id)
            ANTI JOIN (SELECT run_id FROM {source} WHERE try({test}) OR try({test} IS NULL) IS NULL) USING (run_id)
            WHERE evidence = 'complete' AND sampled_at IS NULL
                AND ('0x' || left(md5({_UNIT}), 8))::BIGINT / 2 ** 32 >= {values.bind(self._settings.keep_share)}
        """
        db = duck.scratch()
        for name, rows in (("runs", runs), ("steps", steps), ("outcomes", outcomes)):
            db.register(name, rows)
        try:
            return duck.fetch(db, query, values)[0]
        except duckdb.Error as error:
            raise SpangateError(f"sampling.keep_where cannot be evaluated: {duck.first_line(error)}") from None
