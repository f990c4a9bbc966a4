"""Score all the selected runs of a store. What the result cache lacks is evaluated a few parts at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.scoring import coverage, left_out, stored_scores
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.recording import AsOf
from spangate.scoring.results import Results
from spangate.scoring.scored import side_by_side
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.scoring.stored_outcomes import StoredOutcomes
from spangate.scoring.stored_scores import StoredScores
from spangate.scoring.survey import Chosen, Survey, columns_for
from spangate.store import parts
from spangate.store.result_cache import CachedRows
from spangate.store.schemas import STEPS
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import builder

_PARTITION_RUNS = 20_000
# In memory, where conversations take fifty times their files.
_PARTITION_BYTES = 128 << 20


@dataclass(frozen=True)
class Assessment:
    scored: StoredScores
    # Runs that are known to have happened and cannot be scored: `name`, `seen_at`, and any `release` or `origin`.
    lost: pa.Table
    # Every release in the store, whether selected or not.
    releases: list[str]
    # The Delta version of each table that was read.
    versions: dict[str, int]
    # The runs that do not count, as `left_out.SCHEMA`. Filled only if the `coverage` facts were asked for.
    left_out: pa.Table = field(default_factory=left_out.SCHEMA.empty_table)
    # The releases that were asked for, or none for all.
    selected: Sequence[str] = ()


@dataclass(frozen=True)
class Work:
    """Some groups of results that some selected runs of a few parts lack."""

    groups: list[str]
    # The numbers of the runs in each part, by the part's name.
    rows: dict[str, np.ndarray]
    # What the selection made of each run.
    selected: pa.Table
    stamps: np.ndarray

    def do(self, results: Results) -> list[bytes]:
        store = results.store
        runs = pa.concat_tables(store["runs"].read(name).take(rows) for name, rows in self.rows.items())
        steps = read_steps(store, list(self.rows), results.evaluator_of(self.groups).unread)
        return results.add(side_by_side(runs, self.selected), steps, self.stamps, self.groups)


class Engine:
    """Where runs are built and evaluated. This one does both in this thread."""

    def build(self, store: Store) -> None:
        builder.catch_up(store)

    def evaluate(self, results: Results, work: Iterable[Work]) -> Iterator[bytes]:
        """Gives the result files that could not be stored."""
        for each in work:
            yield from each.do(results)


on_this_machine = Engine()


def assess(
    store: Store,
    contract: Contract,
    selection: Selection = EVERYTHING,
    facts: Iterable[str] = (),
    engine: Engine = on_this_machine,
) -> Assessment:
    results = Results(store, contract, [*facts, *["fields"] * bool(coverage.named_fields(contract))])
    as_of = AsOf.now(store)
    runs = NumberedRows(store["runs"], list(as_of.runs.files.values()))
    survey = Survey.of(results, runs, selection)
    outcomes = NumberedRows(store["outcomes"], list(as_of.outcomes.files.values()))
    matched, chosen = StoredOutcomes(store, runs, outcomes, survey.versions, survey.addresses), survey.chosen
    rows = _results_of(chosen, results, runs, engine) if len(chosen.numbers) else None
    table = stored_scores.joined(results, rows, chosen.stamps, matched.checks(chosen.numbers))
    return Assessment(
        StoredScores(contract, *table, as_of, matched.arrivals[chosen.numbers]),
        matched.lost(contract, selection, runs.take(survey.rootless, ["run_id", "origin", "start_time"])),
        survey.releases,
        {"runs": as_of.runs.version, "outcomes": as_of.outcomes.version},
        _left_out(results, runs, survey, selection, engine),
        selection.releases,
    )


def _results_of(chosen: Chosen, results: Results, runs: NumberedRows, engine: Engine) -> CachedRows:
    def work(missing: np.ndarray, groups: list[str]) -> Iterator[Work]:
        places = np.flatnonzero(missing)
        found = {file: (start, places[own]) for file, start, own in runs.by_file(chosen.numbers[places])}
        by_name = {file.name: value for file, value in found.items()}
        for names in partitions(results.store, found):
            rows = {name: chosen.numbers[by_name[name][1]] - by_name[name][0] for name in names}
            own = np.concatenate([by_name[name][1] for name in names])
            yield Work(groups, rows, chosen.selected.take(chosen.codes[own]), chosen.stamps[own])

    return results.cached(chosen.stamps, chosen.oldest, lambda *lacking: engine.evaluate(results, work(*lacking)))


def _left_out(results: Results, runs: NumberedRows, survey: Survey, selection: Selection, engine: Engine) -> pa.Table:
    numbers, contract = survey.passed_over, results.contract
    if len(numbers) == 0:
        return left_out.SCHEMA.empty_table()
    rows = runs.take(numbers, list(dict.fromkeys(["revision", *left_out.COLUMNS, *columns_for(contract, selection)])))
    others = left_out.LeftOut(results.store, contract)

    def broken(unasked: np.ndarray) -> pa.ChunkedArray:
        blockers, own = others.blockers, numbers[unasked]
        inputs = [each[own] for each in (survey.versions, survey.conversations) if each is not None]
        chosen = Chosen.of(blockers, EVERYTHING, rows.filter(unasked), own, inputs[: 1 + blockers.looks_back])
        return _results_of(chosen, blockers, runs, engine).read(["broken_blocker"])[0]

    return others.describe(rows, selection, broken)


def partitions(store: Store, files: Iterable[File]) -> Iterator[list[str]]:
    """Parts to take together. Their steps are what fills the memory."""
    names: list[str] = []
    runs = size = 0
    for file in files:
        own = parts.decoded_bytes(store, file.name)
        if names and (runs >= _PARTITION_RUNS or size + own > _PARTITION_BYTES):
            yield names
            names, runs, size = [], 0, 0
        names.append(file.name)
        runs, size = runs + file.rows, size + own
    yield names


def read_steps(store: Store, names: Sequence[str], unread: Sequence[str] = ()) -> pa.Table:
    """The steps of some parts, with NULL in the `unread` columns."""
    columns = [name for name in STEPS.names if name not in unread]
    steps = pa.concat_tables([STEPS.empty_table().select(columns), *(store["steps"].read(n, columns) for n in names)])
    return pa.table([steps[f.name] if f.name in columns else pa.nulls(len(steps), f.type) for f in STEPS], schema=STEPS)
