"""A contract's cached results joined with their outcomes, as a table whose columns are read on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.scoring import coverage, scored, unseen_fields
from spangate.scoring.columns import combinations
from spangate.scoring.evaluator import FINDINGS, Checked
from spangate.scoring.recording import AsOf, Recording
from spangate.scoring.results import Results, flattened
from spangate.scoring.run_table import DISTINCT, RunTable
from spangate.store.result_cache import CachedRows
from spangate.store.store import Store


@dataclass(frozen=True)
class StoredScores:
    """As `Scored`, for any number of runs."""

    contract: Contract
    runs: RunTable
    read_findings: Callable[[], pa.Table]
    as_of: AsOf
    # When the last outcome that may be each run's arrived, in microseconds.
    outcome_arrivals: np.ndarray

    @property
    def findings(self) -> pa.Table:
        return self.read_findings()

    def record(self, store: Store) -> None:
        """Write to `scores` and `findings` what they do not have yet."""
        recording = Recording(store, self.contract, self.as_of)
        recording.add(self.runs, self.read_findings, self.outcome_arrivals)
        recording.commit()


def joined(
    results: Results, cached: CachedRows | None, stamps: np.ndarray, checks: pa.ChunkedArray
) -> tuple[RunTable, Callable[[], pa.Table]]:
    """The runs, and a function that gives their findings. `cached` is None if there are no runs."""
    contract, schema = results.contract, cached.schema if cached else results.of_no_runs.schema
    texts = {field.name for field in schema if field.type == pa.string() or pa.types.is_nested(field.type)}
    read = partial(cached.read, dictionaries=texts - set(DISTINCT)) if cached else results.of_no_runs.select
    stored = RunTable(schema, len(stamps), read)
    findings = cache(partial(_findings, schema, len(stamps), read))
    added = {"stamp": pa.array(stamps)}
    if cached and coverage.named_fields(contract) and (marked := _with_unseen_fields(contract, stored, findings)):
        verdicts = scored.rule_verdicts(contract, stored["run_id"], marked)
        added |= dict(zip(verdicts.column_names, verdicts.columns, strict=True))
        findings = cache(lambda: marked)
    known = {name: added[name] if name in added else stored[name] for name in scored.read_with_outcomes(contract)}
    for name, column in scored.outcome_verdicts(contract, pa.table(known), checks).items():
        added[name] = column.values if column.codes is None else _coded(column.codes, column.values)

    def read_any(names: list[str]) -> pa.Table:
        rows = read([name for name in names if name not in added])
        return pa.table({name: added[name] if name in added else rows[name] for name in names})

    fields = [field for field in schema if field.name not in ("findings", "stamp")]
    whole = pa.schema([*fields, *scored.OF_OUTCOMES, ("stamp", pa.uint64())])
    return RunTable(whole, len(stamps), read_any), findings


def _coded(codes: np.ndarray, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), values)


def _findings(schema: pa.Schema, runs: int, read: Callable[[list[str]], pa.Table]) -> pa.Table:
    column = RunTable(schema, runs, read).load(["findings"])["findings"]
    has_any = pc.list_value_length(column.values).fill_null(0).to_numpy() > 0
    places = column.places(np.arange(runs))
    return flattened(pa.chunked_array([column.values.take(places[has_any[places]])]))


def _with_unseen_fields(contract: Contract, runs: RunTable, findings: Callable[[], pa.Table]) -> pa.Table | None:
    """The findings after `unseen_fields.mark_unknown`, or None if it changes none.

    That depends on all of a release's runs together, so it is not stored. One run of each kind shows if it matters.
    """
    columns = runs.load(["release", "fields", "skipped"])
    every = np.arange(runs.num_rows)
    kinds, _ = combinations([c.places(every) for c in columns.values()], [len(c.values) for c in columns.values()])
    examples = pa.table({name: c.values.take(own) for (name, c), own in zip(columns.items(), kinds, strict=True)})
    examples = examples.append_column("run_id", pa.array(np.arange(examples.num_rows)).cast(pa.string()))
    if not unseen_fields.mark_unknown(contract, Checked(examples, FINDINGS.empty_table())).findings.num_rows:
        return None
    return unseen_fields.mark_unknown(contract, Checked(runs.select(["run_id", *columns]), findings())).findings
