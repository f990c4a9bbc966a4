"""Score the runs of a store, a few parts at a time, so that memory does not follow its size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.scoring import context, coverage, left_out, matching, unseen_fields
from spangate.scoring.evaluator import Checked, Evaluator
from spangate.scoring.scored import Scored, join_outcomes
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store import lookup
from spangate.store.schemas import RUNS, STEPS
from spangate.store.store import Store
from spangate.store.table import File

_PARTITION_RUNS = 20_000
_PARTITION_BYTES = 20 << 20


@dataclass(frozen=True)
class Assessment:
    scored: Scored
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


# Checks the runs in some parts, adding the named groups of facts.
Engine = Callable[[Store, Contract, Iterable[str], Sequence[File], Selection], Iterator[Checked]]


def on_this_machine(
    store: Store, contract: Contract, facts: Iterable[str], files: Sequence[File], selection: Selection
) -> Iterator[Checked]:
    """Yields at least once, so that a caller always has tables to work with."""
    wanted, known = set(facts), context.of_store(store)
    evaluator = Evaluator(contract, known, wanted=wanted)
    others = left_out.LeftOut(contract, known) if "coverage" in wanted else None
    for names in partitions(store, files):
        stored = pa.concat_tables([RUNS.empty_table(), *map(store["runs"].read, names)])
        runs, steps = evaluator.select(stored, selection), cache(partial(_steps, store, names, evaluator.unread))
        checked = evaluator.check(runs, steps() if runs.num_rows else STEPS.empty_table())
        if others and runs.num_rows < stored.num_rows:
            rest = stored.filter(~lookup.among(stored, "run_id", runs["run_id"]))
            checked = replace(checked, left_out=others.among(rest, steps, selection))
        yield checked


def assess(
    store: Store,
    contract: Contract,
    selection: Selection = EVERYTHING,
    facts: Iterable[str] = (),
    engine: Engine = on_this_machine,
) -> Assessment:
    snapshot = store["runs"].snapshot()
    files = list(snapshot.files.values())
    has_fields = bool(coverage.named_fields(contract))
    parts = list(engine(store, contract, [*facts, *["fields"] * has_fields], files, selection))
    checked = Checked(pa.concat_tables(p.runs for p in parts), pa.concat_tables(p.findings for p in parts))
    left = pa.concat_tables([left_out.SCHEMA.empty_table(), *(p.left_out for p in parts if p.left_out is not None)])
    checked = unseen_fields.mark_unknown(contract, checked) if has_fields else checked
    versions = {"runs": snapshot.version, "outcomes": store["outcomes"].snapshot().version}
    outcomes = matching.all_outcomes(store)
    columns = ["run_id", "release", "has_top_span", "origin", "start_time"]
    every = [RUNS.empty_table().select(columns), *(store["runs"].read(file.name, columns) for file in files)]
    db = duck.scratch()
    db.register("runs", pa.concat_tables(every))
    db.register("outcomes", outcomes)
    lost = db.sql(
        duck.load(__package__, "lost.sql"),
        params={"required": contract.outcome.required_anywhere, "since": selection.since, "until": selection.until},
    ).to_arrow_table()
    releases = db.sql("SELECT DISTINCT release FROM runs WHERE release IS NOT NULL ORDER BY 1").fetchall()
    scored = join_outcomes(contract, [checked], outcomes)
    return Assessment(scored, lost, [name for (name,) in releases], versions, left, selection.releases)


def partitions(store: Store, files: Iterable[File]) -> Iterator[list[str]]:
    """Parts to take together. Their steps are what fills the memory."""
    steps = store["steps"].snapshot().files
    names: list[str] = []
    runs = size = 0
    for file in files:
        if runs >= _PARTITION_RUNS or size >= _PARTITION_BYTES:
            yield names
            names, runs, size = [], 0, 0
        names.append(file.name)
        runs, size = runs + file.rows, size + file.size + steps.get(file.name, file).size
    yield names


def _steps(store: Store, names: Sequence[str], unread: Sequence[str]) -> pa.Table:
    columns = [name for name in STEPS.names if name not in unread]
    steps = pa.concat_tables([STEPS.empty_table().select(columns), *(store["steps"].read(n, columns) for n in names)])
    return pa.table([steps[f.name] if f.name in columns else pa.nulls(len(steps), f.type) for f in STEPS], schema=STEPS)
