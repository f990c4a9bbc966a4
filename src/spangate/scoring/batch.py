"""Score all the selected runs of a store. What the result cache lacks is evaluated a few parts at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.scoring import context, coverage, left_out, result_keys, stored_scores
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.recording import AsOf
from spangate.scoring.results import Results
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.scoring.stored_outcomes import StoredOutcomes
from spangate.scoring.stored_scores import StoredScores
from spangate.store import parts, result_cache
from spangate.store.result_cache import VERSION_COLUMNS, CachedRows
from spangate.store.schemas import RUNS, STEPS
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import builder

_PARTITION_RUNS = 20_000
# In memory, where conversations take fifty times their files.
_PARTITION_BYTES = 128 << 20
_WHOLE_ROW = re.compile(r"\brun\b(?!\.\w)|\bcolumns\b|#")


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

    selection: Selection
    groups: list[str]
    # The numbers of the runs in each part, by the part's name.
    rows: dict[str, np.ndarray]
    stamps: np.ndarray

    def do(self, results: Results) -> list[bytes]:
        evaluator, store = results.evaluator_of(self.groups), results.store
        runs = pa.concat_tables(store["runs"].read(name).take(rows) for name, rows in self.rows.items())
        steps = read_steps(store, list(self.rows), evaluator.unread)
        return results.add(evaluator.select(runs, self.selection), steps, self.stamps, self.groups)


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
    survey = _survey(results, runs, selection)
    outcomes = NumberedRows(store["outcomes"], list(as_of.outcomes.files.values()))
    matched = StoredOutcomes(store, runs, outcomes, survey.versions)
    rows = survey.chosen.results(results, runs, selection, engine)
    numbers = survey.chosen.numbers
    table = stored_scores.joined(results, rows, survey.chosen.stamps, matched.checks(numbers))
    return Assessment(
        StoredScores(contract, *table, as_of, matched.arrivals[numbers]),
        matched.lost(contract, selection, runs.take(survey.rootless, ["run_id", "origin", "start_time"])),
        survey.releases,
        {"runs": as_of.runs.version, "outcomes": as_of.outcomes.version},
        _left_out(results, runs, survey, selection) if "coverage" in results.facts else left_out.SCHEMA.empty_table(),
        selection.releases,
    )


@dataclass(frozen=True)
class _Chosen:
    """Some runs, with their stamps and their lowest revision."""

    numbers: np.ndarray
    stamps: np.ndarray
    oldest: int

    def results(self, results: Results, runs: NumberedRows, selection: Selection, engine: Engine) -> CachedRows | None:
        def work(missing: np.ndarray, groups: list[str]) -> Iterator[Work]:
            numbers, stamps = self.numbers[missing], self.stamps[missing]
            found = {file.name: (file, start, own) for file, start, own in runs.by_file(numbers)}
            for names in partitions(results.store, [file for file, _, _ in found.values()]):
                some = [found[name] for name in names]
                rows = {file.name: numbers[own] - start for file, start, own in some}
                yield Work(selection, groups, rows, np.concatenate([stamps[own] for _, _, own in some]))

        if len(self.numbers) == 0:
            return None
        return results.cached(self.stamps, self.oldest, lambda *lacking: engine.evaluate(results, work(*lacking)))


@dataclass(frozen=True)
class _Survey:
    """What one pass over a few columns of all the runs shows."""

    chosen: _Chosen
    versions: np.ndarray
    conversations: np.ndarray | None
    releases: list[str]
    # The numbers of the runs without a top span, and of those that were not chosen and may be a selected release's.
    rootless: np.ndarray
    passed_over: np.ndarray


def _survey(results: Results, runs: NumberedRows, selection: Selection) -> _Survey:
    conversations = _conversations(results.store, runs) if results.looks_back else None
    columns = [*VERSION_COLUMNS, "has_top_span", *_read_by(results.contract, selection)]
    chosen, versions, rootless, others, releases = [], [], [], [], set()
    for start, rows in runs.slices(list(dict.fromkeys(columns))):
        numbers = np.arange(start, start + rows.num_rows, dtype=np.uint32)
        versions.append(result_cache.versions(rows))
        chosen.append(_choose(results, rows, numbers, selection, versions[-1], conversations))
        rootless.append(numbers[~rows["has_top_span"].fill_null(True).to_numpy()])
        releases |= set(pc.unique(rows["release"]).drop_null().to_pylist())
        if "coverage" in results.facts and len(chosen[-1].numbers) < rows.num_rows:
            is_other = np.ones(rows.num_rows, bool)
            is_other[chosen[-1].numbers - start] = False
            others.append(numbers[is_other][left_out.may_count(rows.filter(is_other), selection)])
    whole = _Chosen(
        np.concatenate([each.numbers for each in chosen]),
        np.concatenate([each.stamps for each in chosen]),
        min((each.oldest for each in chosen if len(each.numbers)), default=0),
    )
    passed_over = np.concatenate([np.zeros(0, np.uint32), *others])
    return _Survey(
        whole, np.concatenate(versions), conversations, sorted(releases), np.concatenate(rootless), passed_over
    )


def _choose(
    results: Results,
    rows: pa.Table,
    numbers: np.ndarray,
    selection: Selection,
    versions: np.ndarray,
    conversations: np.ndarray | None,
) -> _Chosen:
    """`rows` are the runs with these numbers and versions."""
    given = rows.select(_read_by(results.contract, selection)).append_column("place ", [np.arange(rows.num_rows)])
    selected = results.evaluator.select(given, selection)
    places = selected["place "].to_numpy()
    own = None if conversations is None else conversations[numbers[places]]
    oldest = pc.min(rows["revision"].take(places)).as_py() or 0
    return _Chosen(numbers[places], result_keys.stamps(selected, versions[places], own), oldest)


def _read_by(contract: Contract, selection: Selection) -> list[str]:
    """The columns of `runs` that `Evaluator.select` needs."""
    sql = f"release evidence evidence_gap {contract.applies_to} {selection.condition(duck.Parameters())}".lower()
    words = set(re.findall(r"\w+", sql))
    return [name for name in RUNS.names if name in words or _WHOLE_ROW.search(sql)]


def _conversations(store: Store, runs: NumberedRows) -> np.ndarray:
    gaps = pa.concat_tables(
        [store["gaps"].schema.empty_table(), *map(store["gaps"].read, store["gaps"].snapshot().files)]
    )
    members = [rows for _, rows in runs.slices(result_keys.CONVERSATION_COLUMNS)]
    members.append(context.with_gaps(RUNS.empty_table(), gaps).select(result_keys.CONVERSATION_COLUMNS))
    return result_keys.of_conversations(pa.concat_tables(members))[: runs.count]


def _left_out(results: Results, runs: NumberedRows, survey: _Survey, selection: Selection) -> pa.Table:
    numbers, contract = survey.passed_over, results.contract
    if len(numbers) == 0:
        return left_out.SCHEMA.empty_table()
    columns = [*VERSION_COLUMNS, *left_out.COLUMNS, *_read_by(contract, selection)]
    rows = runs.take(numbers, list(dict.fromkeys(columns)))
    found = left_out.reasons(rows, selection)
    unasked = left_out.is_unasked(found)
    broken = pa.nulls(0, pa.string())
    if unasked.any() and contract.blockers:
        every = Selection(all_apply=True)
        blockers = Results(
            results.store, Contract(contract=contract.name, rules=contract.blockers, failed_when=contract.failed_when)
        )
        conversations = survey.conversations if blockers.looks_back else None
        own = numbers[unasked]
        chosen = _choose(blockers, rows.filter(unasked), own, every, survey.versions[own], conversations)
        if cached := chosen.results(blockers, runs, every, on_this_machine):
            broken = cached.read(["broken_blocker"])[0]
    places = pa.array(np.cumsum(unasked) - 1, mask=~unasked | (len(broken) == 0))
    return found.append_column("broken_blocker", broken.take(places)).cast(left_out.SCHEMA)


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
