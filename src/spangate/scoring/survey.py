"""One pass over a few columns of all of a store's runs: which are selected, and the stamp of each one's results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.scoring import context, left_out, result_keys, stored_outcomes
from spangate.scoring.columns import Column, combinations
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.result_keys import CONVERSATION_COLUMNS, SELECTED_COLUMNS
from spangate.scoring.results import Results
from spangate.scoring.selection import Selection
from spangate.store import result_cache
from spangate.store.result_cache import VERSION_COLUMNS
from spangate.store.schemas import RUNS
from spangate.store.store import Store
from spangate.trajectory import releases

_WHOLE_ROW = re.compile(r"\brun\b(?!\.\w)|\bcolumns\b|#")
# Few runs differ in these, so a selection that reads no others is tried once on each combination of their values.
_REPEATED = ("release", "evidence", "evidence_gap", "agent", "environment", "task_family", "cohort")
_NO_NUMBERS = np.zeros(0, np.uint32)
_PLACE = "place in the slice"


@dataclass(frozen=True)
class Chosen:
    """Some selected runs, in the order of their numbers."""

    numbers: np.ndarray
    stamps: np.ndarray
    # Their lowest revision, or a lower one.
    oldest: int
    # The distinct values of SELECTED_COLUMNS, and which row of them each run has.
    selected: pa.Table
    codes: np.ndarray

    @classmethod
    def of(
        cls, results: Results, selection: Selection, runs: pa.Table, numbers: np.ndarray, inputs: Sequence[np.ndarray]
    ) -> "Chosen":
        """`runs` have these numbers. `inputs` has their versions and, if a rule looks back, their conversations'."""
        places, selected, codes = _select(results, selection, runs)
        stamps = result_keys.stamps(result_cache.hashes(selected)[codes], *(each[places] for each in inputs))
        return cls(numbers[places], stamps, pc.min(runs["revision"].take(places)).as_py() or 0, selected, codes)

    @classmethod
    def joined(cls, pieces: Sequence["Chosen"]) -> "Chosen":
        starts = np.cumsum([0, *(each.selected.num_rows for each in pieces)]).tolist()
        return cls(
            np.concatenate([each.numbers for each in pieces]),
            np.concatenate([each.stamps for each in pieces]),
            min((each.oldest for each in pieces if len(each.numbers)), default=0),
            pa.concat_tables(each.selected for each in pieces),
            np.concatenate([each.codes.astype(np.uint32) + start for each, start in zip(pieces, starts, strict=False)]),
        )


@dataclass(frozen=True)
class Survey:
    chosen: Chosen
    # For every run. `conversations` only if a rule looks back.
    versions: np.ndarray
    conversations: np.ndarray | None
    addresses: np.ndarray
    releases: list[str]
    # The numbers of the runs without a top span.
    rootless: np.ndarray
    # With the `coverage` facts, those of the runs that were not chosen and may be a selected release's.
    passed_over: np.ndarray

    @classmethod
    def of(cls, results: Results, runs: NumberedRows, selection: Selection) -> "Survey":
        conversations = _conversations(results.store, runs) if results.looks_back else None
        columns = [*VERSION_COLUMNS, "given_run_id", "has_top_span", *columns_for(results.contract, selection)]
        chosen, versions, addresses, rootless, passed_over, names = [], [], [], [], [_NO_NUMBERS], set()
        for start, rows in runs.slices(list(dict.fromkeys(columns)), _REPEATED):
            numbers = np.arange(start, start + rows.num_rows, dtype=np.uint32)
            versions.append(result_cache.versions(rows))
            inputs = [versions[-1]] if conversations is None else [versions[-1], conversations[numbers]]
            chosen.append(Chosen.of(results, selection, rows, numbers, inputs))
            addresses.append(stored_outcomes.id_addresses(pc.coalesce(rows["given_run_id"], rows["run_id"])))
            rootless.append(numbers[~rows["has_top_span"].fill_null(True).to_numpy()])
            names |= set(pc.unique(rows["release"].unify_dictionaries()).to_pylist()) - {None}
            if "coverage" in results.facts and len(chosen[-1].numbers) < rows.num_rows:
                is_other = left_out.may_count(rows, selection)
                is_other[chosen[-1].numbers - start] = False
                passed_over.append(numbers[is_other])
        return cls(
            Chosen.joined(chosen),
            np.concatenate(versions),
            conversations,
            np.concatenate(addresses),
            sorted(names),
            np.concatenate(rootless),
            np.concatenate(passed_over),
        )


def columns_for(contract: Contract, selection: Selection) -> list[str]:
    """The columns of `runs` that `Evaluator.select` needs."""
    return columns_in(f"release evidence evidence_gap {contract.applies_to} {selection.condition(duck.Parameters())}")


def columns_in(sql: str) -> list[str]:
    """The columns of `runs` that some expressions may read."""
    sql = sql.lower()
    words = set(re.findall(r"\w+", sql))
    return RUNS.names if _WHOLE_ROW.search(sql) else [name for name in RUNS.names if name in words]


def _select(results: Results, selection: Selection, runs: pa.Table) -> tuple[np.ndarray, pa.Table, np.ndarray]:
    """The places of the selected runs, the distinct values of their SELECTED_COLUMNS, and the row of each."""
    given = runs.select(columns_for(results.contract, selection))
    kinds = every = np.arange(runs.num_rows)
    is_mixed = "releases" in given.column_names and releases.any_mixed(given)
    if len(every) and set(given.column_names) <= {*_REPEATED, "releases"} and not is_mixed:
        columns = [Column.of(given[name]) for name in given.column_names if name != "releases"]
        found, kinds = combinations([each.places(every) for each in columns], [len(each.values) for each in columns])
        examples = np.zeros(len(found[0]), np.intp)
        examples[kinds] = every
        given = given.take(examples)
    given = given.cast(pa.schema(map(RUNS.field, given.column_names)))
    selected = results.evaluator.select(given.append_column(_PLACE, [np.arange(given.num_rows)]), selection)
    hashes = pa.array(result_cache.hashes(selected.select(SELECTED_COLUMNS))).dictionary_encode()
    codes = np.full(given.num_rows, -1, np.int32)
    codes[selected[_PLACE].to_numpy()] = hashes.indices.to_numpy()
    examples = np.zeros(len(hashes.dictionary), np.intp)
    examples[hashes.indices.to_numpy()] = np.arange(selected.num_rows)
    places = np.flatnonzero((own := codes[kinds]) >= 0)
    return places, selected.select(SELECTED_COLUMNS).take(examples), own[places]


def _conversations(store: Store, runs: NumberedRows) -> np.ndarray:
    gaps = store["gaps"]
    removed = pa.concat_tables([gaps.schema.empty_table(), *map(gaps.read, gaps.snapshot().files)])
    members = [rows for _, rows in runs.slices(CONVERSATION_COLUMNS)]
    members.append(context.with_gaps(RUNS.empty_table(), removed).select(CONVERSATION_COLUMNS))
    return result_keys.of_conversations(pa.concat_tables(members))[: runs.count]
