"""A contract's results for stored runs: read from the result cache, and evaluated only where it has none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.lazy import cached_property
from spangate.scoring import context, matching, result_keys, run_table
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.result_keys import CONVERSATION_COLUMNS, RULES, SELECTED_COLUMNS
from spangate.scoring.scored import Scored, rule_verdicts, side_by_side, with_outcomes
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store import lookup, result_cache
from spangate.store.result_cache import CachedRows, Fill
from spangate.store.schemas import RUNS, STEPS
from spangate.store.store import Store

Steps: TypeAlias = pa.Table | Callable[[], pa.Table]


@dataclass(frozen=True)
class _Evaluated:
    # A row for each run, with its `findings` as a list.
    rows: pa.Table
    # By the name that it is stored under.
    groups: dict[str, pa.Schema]
    # Of the data that was really read. A conversation can change while its runs wait their turn.
    stamps: np.ndarray


class Results:
    """Not for use from two threads at once. `facts` names the groups of facts to add to each run.

    Make it before reading the runs. After an erasure it stores nothing more, since its caller may hold erased ones.
    """

    def __init__(self, store: Store, contract: Contract, facts: Iterable[str] = ()) -> None:
        self.store, self.contract, self.facts = store, contract, sorted(set(facts))
        self._context = context.of_store(store)
        self.key = result_keys.of_rules(contract, self._context)
        self._groups = {result_keys.of_group(contract, group): group for group in self.facts}
        self._evaluators: dict[tuple[str, ...], Evaluator] = {}
        self._is_stored = store.writable and result_keys.is_repeatable(contract)
        self._withdrawn = store["runs"].mark("withdrawn")
        self._members_read: list[pa.Table] = []
        self.evaluator = self.evaluator_of(list(self._groups))
        self.looks_back = self.evaluator.looks_back

    def score(self, runs: pa.Table, steps: Steps, selection: Selection = EVERYTHING) -> Scored:
        """The selected ones of some stored runs, with their outcomes. `steps` is called only if one is not cached."""
        selected = self.evaluator.select(runs, selection)
        rows = self.check(selected, steps)
        scored = with_outcomes(self.contract, rows.drop_columns("findings"), matching.outcomes_of(self.store, selected))
        return Scored(self.contract, scored, flattened(rows["findings"]))

    def check(self, selected: pa.Table, steps: Steps) -> pa.Table:
        """A row for each run that `evaluator.select` gave, with its facts, `rule_verdicts`, `findings` and `stamp`."""
        return self._checked(selected, steps) if selected.num_rows else self.of_no_runs

    def cached(self, stamps: np.ndarray, oldest: int, fill: Fill) -> CachedRows:
        return CachedRows(self.store.results, self.key, [RULES, *self._groups], stamps, oldest, fill)

    def add(self, runs: pa.Table, steps: pa.Table, stamps: np.ndarray, groups: Sequence[str]) -> list[bytes]:
        """Evaluate some groups for selected runs, and store them. Returns the files that were not stored."""
        return self._save(runs, stamps, self._evaluate(runs, steps, groups))

    def evaluator_of(self, groups: Sequence[str]) -> Evaluator:
        wanted = tuple(self._groups[group] for group in groups if group != RULES)
        if wanted not in self._evaluators:
            known = replace(self._context, conversations=self._conversations)
            self._evaluators[wanted] = Evaluator(self.contract, known, wanted=wanted)
        return self._evaluators[wanted]

    @cached_property
    def of_no_runs(self) -> pa.Table:
        return self._all(self.evaluator.select(RUNS.empty_table()), STEPS.empty_table())

    def _all(self, runs: pa.Table, steps: pa.Table) -> pa.Table:
        evaluated = self._evaluate(runs, steps, [RULES, *self._groups])
        return evaluated.rows.append_column("stamp", [evaluated.stamps])

    def _checked(self, runs: pa.Table, steps: Steps) -> pa.Table:
        def read_steps() -> pa.Table:
            return steps() if callable(steps) else steps

        if runs["revision"].null_count:
            return self._all(runs, read_steps())
        stamps, whole = self._stamps(runs, self._members(runs)), []

        def fill(missing: np.ndarray, groups: list[str]) -> list[bytes]:
            some = runs.filter(missing)
            evaluated = self._evaluate(some, read_steps(), groups)
            if missing.all() and len(groups) > len(self._groups):
                whole.append(evaluated.rows)
            return self._save(some, stamps[missing], evaluated)

        cached = self.cached(stamps, pc.min(runs["revision"]).as_py(), fill)
        rows = whole[0] if whole else _unpacked(cached.read(cached.schema.names), cached.schema)
        return rows.append_column("stamp", [stamps])

    def _members(self, runs: pa.Table) -> list[pa.Table]:
        """The stored runs and the gaps of the runs' conversations, if a rule looks back."""
        if not self.looks_back:
            return []
        ids = runs["conversation_id"]
        gaps = context.with_gaps(RUNS.empty_table(), self.store.lookup("gaps", "conversation_id").rows(ids))
        return [self.store.lookup("runs", "conversation_id").rows(ids, CONVERSATION_COLUMNS), gaps]

    def _stamps(self, runs: pa.Table, members: Sequence[pa.Table]) -> np.ndarray:
        inputs = [result_cache.versions(runs)]
        if self.looks_back:
            # As in the evaluator, a run in hand stands in for its stored self.
            others = (rows.filter(~lookup.among(rows, "run_id", runs["run_id"])) for rows in members)
            every = pa.concat_tables(rows.select(CONVERSATION_COLUMNS) for rows in (runs, *others))
            inputs.append(result_keys.of_conversations(every)[: runs.num_rows])
        return result_keys.stamps(result_cache.hashes(runs.select(SELECTED_COLUMNS)), *inputs)

    def _conversations(self, ids: pa.ChunkedArray) -> tuple[pa.Table, pa.Table]:
        runs, steps = context.conversations(self.store, ids)
        self._members_read.append(runs)
        return runs, steps

    def _evaluate(self, runs: pa.Table, steps: pa.Table, groups: Sequence[str]) -> _Evaluated:
        self._members_read = []
        checked = self.evaluator_of(groups).check(runs, steps)
        found = checked.runs.take(pc.index_in(runs["run_id"], value_set=checked.runs["run_id"].combine_chunks()))
        verdicts = rule_verdicts(self.contract, found["run_id"], checked.findings)
        rows = side_by_side(found, verdicts).append_column("findings", [nested(checked.findings, found["run_id"])])
        columns = {name: checked.facts[self._groups[name]] for name in groups if name != RULES}
        of_facts = {column for own in columns.values() for column in own}
        columns = {RULES: [name for name in rows.column_names if name not in of_facts]} | columns
        schemas = {name: rows.select(columns[name]).schema for name in groups}
        rows = rows.select([name for own in columns.values() for name in own])
        members, self._members_read = self._members_read, []
        return _Evaluated(rows, schemas, self._stamps(runs, members))

    def _save(self, runs: pa.Table, stamps: np.ndarray, evaluated: _Evaluated) -> list[bytes]:
        rows = run_table.pack(evaluated.rows.select([name for own in evaluated.groups.values() for name in own.names]))
        rows = side_by_side(rows, pa.table({"stamp": stamps, "version": result_cache.versions(runs)}))
        newest = pc.max(runs["revision"]).as_py()

        def encoded(mask: np.ndarray) -> list[bytes]:
            some = rows.filter(mask)
            return [result_cache.encode(some, evaluated.groups, newest, self.looks_back)] if some.num_rows else []

        # A crash may come of the time limit or of another run, so it is tried again next time.
        has_crashed = pc.list_value_length(evaluated.rows["crashed"]).to_numpy() > 0
        lasting = (evaluated.stamps == stamps) & ~has_crashed & self._is_stored
        return [data for data in encoded(lasting) if not self._store(data)] + encoded(~lasting)

    def _store(self, data: bytes) -> bool:
        """An erasure sweeps the cache after it sets its mark. So either it sees this file, or this sees the mark."""
        name = self.store.results.add(self.key, data)
        if name and self.store["runs"].mark("withdrawn") != self._withdrawn:
            self.store.results.discard(name)
            return False
        return name is not None


def nested(findings: pa.Table, run_ids: pa.ChunkedArray) -> pa.Array:
    """Each run's findings, as a list."""
    owners = pc.index_in(findings["run_id"], value_set=run_ids.combine_chunks()).to_numpy()
    offsets = np.append(0, np.cumsum(np.bincount(owners, minlength=len(run_ids)))).astype(np.int32)
    ordered = findings.take(np.argsort(owners, kind="stable"))
    items = pa.StructArray.from_arrays([each.combine_chunks() for each in ordered.columns], ordered.column_names)
    return pa.ListArray.from_arrays(offsets, items)


def flattened(findings: pa.ChunkedArray) -> pa.Table:
    items = pc.list_flatten(findings).combine_chunks()
    return pa.Table.from_struct_array(items).sort_by([("run_id", "ascending"), ("rule_id", "ascending")])


def _unpacked(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Undoes `run_table.pack`, in one query."""
    packed = pa.schema(f for f in schema if pa.types.is_nested(f.type) and rows[f.name].type == pa.string())
    casts = (f"{duck.identifier(name)}::JSON::{type_}" for name, type_ in duck.column_types(packed).items())
    with duck.scratch() as db:
        db.register("packed", rows.select(packed.names))
        values = duck.fetch(db, f"SELECT {', '.join(casts)} FROM packed").rename_columns(packed.names)
    return side_by_side(rows, values).cast(schema)
