"""One pass over the selected runs, which keeps only what patterns are made from."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core.messages import suggest
from spangate.errors import NotFoundError
from spangate.insight.discovery import repeats
from spangate.scoring import matching
from spangate.scoring.columns import Column
from spangate.scoring.evaluator import Evaluator, unsettled
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.scored import checks_of
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.scoring.stored_outcomes import StoredOutcomes, id_addresses
from spangate.scoring.survey import columns_for
from spangate.store import parts, result_cache
from spangate.store.schemas import RUNS, STEPS
from spangate.store.store import Store

# Columns of `runs` that a condition may name, as it may a label.
TRAITS = ("release", "model", "prompt_version", "environment", "task_family", "cohort")
_TIMES = ["start_time", "clock_problem", "last_received_at"]
_OF_RUNS = [
    *("run_id", "agent", "task_id", "conversation_id", "evidence", "sampled_at", "final_answer", "labels", *TRAITS),
    *("steps", "tool_calls", "model_calls", "input_tokens", "output_tokens", "cost_usd", *_TIMES),
]
_OF_ERRORS = ["step", "name", "error_type", "error_message"]
_USAGE = ["input_tokens", "output_tokens", "cost_usd"]
_OF_STEPS = [
    *("run_id", "kind", "status", "source", "ended_before", "arguments", "idempotency_key", "decision"),
    *(*_OF_ERRORS, *_USAGE),
]
# Under one in this many of the store's runs are few.
_FEW = 10
_STEPS_AT_ONCE = 400_000
# Of whole parts in memory. Their results are not read, but their arguments may be as large.
_BYTES_AT_ONCE = 512 << 20


@dataclass(frozen=True)
class Examined:
    """In every frame, `run` is a run's place in `runs`."""

    # `failed` is null without an outcome. A run is `checkable` unless its content was sampled away.
    runs: pl.DataFrame
    # `run, key, value`.
    labels: pl.DataFrame
    # What each run did with each tool.
    uses: pl.DataFrame
    # The steps that failed, and whether each is its run's last call.
    errors: pl.DataFrame
    # `run, step, kind, name, cycle` for the calls that break a rule against repeats.
    repeats: pl.DataFrame
    selected_runs: int
    # Whether the store has other agents' runs too, selected or not.
    has_several_agents: bool


def examine(
    store: Store, selection: Selection, latest: int | None = None, between: Callable[[], None] = lambda: None
) -> Examined:
    """All the selected runs, or the `latest` to start. `between` is called between pieces, and may raise to stop."""
    stored = NumberedRows(store["runs"], list(store["runs"].snapshot().files.values()))
    selected, agents = _selected(stored, selection)
    numbers = _latest(selected, latest) if latest and latest < len(selected) else selected["number"].to_numpy()
    failed = _failed(_checks(store, stored, numbers))
    pieces, first = [], 0
    for names, runs in _partitions(store, stored, numbers):
        between()
        pieces.append(_reduced(store, names, runs, failed.slice(first, len(runs)), first))
        first += len(runs)
    runs_, labels, uses, errors, repeated = (pl.concat(frames) for frames in zip(*pieces, strict=True))
    return Examined(runs_, labels, uses, errors, repeated, len(selected), len(agents) > 1)


def _selected(stored: NumberedRows, selection: Selection) -> tuple[pl.DataFrame, set[str | None]]:
    """`number, agent, started` of the selected runs, and all the store's agents."""
    filtered = columns_for(repeats.CONTRACT, selection) if selection != EVERYTHING else []
    coded = [] if filtered else ["agent", "clock_problem"]
    pieces, agents, releases = [], set(), set()
    for start, rows in stored.slices(list(dict.fromkeys(["agent", *_TIMES, *filtered])), coded):
        agents.update(Column.of(rows["agent"]).values.to_pylist())
        chosen = rows.append_column("number", [np.arange(start, start + len(rows))])
        if filtered:
            releases.update(pc.unique(rows["release"]).to_pylist())
            chosen = Evaluator(repeats.CONTRACT).select(chosen, selection).sort_by("number")
        found = pl.DataFrame(chosen.select(["number", "agent", *_TIMES]))
        pieces.append(found.select("number", pl.col("agent").cast(pl.Categorical), started=_started()))
    if not any(map(len, pieces)):
        for what, wanted, known in (("agent", [selection.agent], agents), ("release", selection.releases, releases)):
            if name := next((each for each in wanted if each and each not in known), None):
                raise NotFoundError(f"the store has no {what} {name!r}; {suggest(name, sorted(filter(None, known)))}")
    return pl.concat(pieces), agents


def _latest(selected: pl.DataFrame, most: int) -> np.ndarray:
    """The agents take turns, so that a busy one does not crowd the others out."""
    own = (runs.top_k(most, by=["started", "number"]) for runs in selected.partition_by("agent"))
    turns = pl.concat(runs.sort("started", "number", descending=True).with_row_index("turn") for runs in own)
    return turns.bottom_k(most, by=["turn", "number"])["number"].sort().to_numpy()


def _checks(store: Store, stored: NumberedRows, numbers: np.ndarray) -> pa.ChunkedArray:
    """As `scored.checks_of`. A few runs look their outcomes up, and many use the matches that scoring has stored."""
    if len(numbers) * _FEW < stored.count:
        runs = stored.take(numbers, matching.RUN_COLUMNS)
        return checks_of(runs["run_id"], matching.outcomes_of(store, runs))
    pieces = [
        (result_cache.versions(rows), id_addresses(pc.coalesce(rows["given_run_id"], rows["run_id"])))
        for _, rows in stored.slices([*result_cache.VERSION_COLUMNS, "given_run_id"])
    ]
    outcomes = NumberedRows(store["outcomes"], list(store["outcomes"].snapshot().files.values()))
    versions, addresses = map(np.concatenate, zip(*pieces, strict=True))
    return StoredOutcomes(store, stored, outcomes, versions, addresses).checks(numbers)


def _started() -> pl.Expr:
    """As `selection.STARTED`."""
    return pl.coalesce(pl.when(pl.col("clock_problem").is_null()).then("start_time"), "last_received_at")


def _failed(checks: pa.ChunkedArray) -> pl.Series:
    """Without a contract to say which checks are required, all are."""
    found = Column.of(checks)
    verdicts = [text and not all(each["passed"] for each in json.loads(text)) for text in found.values.to_pylist()]
    return pl.Series(verdicts, dtype=pl.Boolean).gather(found.places(np.arange(len(checks))))


def _partitions(store: Store, stored: NumberedRows, numbers: np.ndarray) -> Iterator[tuple[list[str], pa.Table]]:
    """Some parts, and their selected runs. Yields at least once."""
    empty = RUNS.empty_table().select(_OF_RUNS)
    names: list[str] = []
    held, steps, size = [empty], 0, 0
    for file, _, own in stored.by_file(numbers):
        if steps >= _STEPS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield names, pa.concat_tables(held)
            names, held, steps, size = [], [empty], 0, 0
        names.append(file.name)
        held.append(stored.take(numbers[own], _OF_RUNS))
        steps += sum(store["steps"].group_sizes(file.name))
        size += parts.decoded_bytes(store, file.name)
    yield names, pa.concat_tables(held)


def _reduced(store: Store, names: list[str], given: pa.Table, failed: pl.Series, first: int) -> list[pl.DataFrame]:
    """The frames of `Examined`, for runs that are numbered from `first`."""
    runs = pl.DataFrame(given.drop_columns("labels")).with_row_index("run", first)
    empty = STEPS.empty_table().select(_OF_STEPS)
    read = pa.concat_tables([empty, *(store["steps"].read(name, _OF_STEPS) for name in names)])
    numbers = runs.select("run_id", "run")
    acts = unsettled(read.drop_columns(_USAGE).filter(pc.not_equal(read["kind"], "model")), given)
    steps = pl.DataFrame(acts.select(["run_id", "step", "kind", "name", "status", "ended_before"]))
    steps = steps.with_columns(
        decided=pl.Series(acts["decision"].is_valid()), keyed=pl.Series(acts["idempotency_key"].is_valid())
    )
    steps = steps.with_row_index("row").join(numbers, "run_id")
    is_call, status = pl.col("kind").is_in(["tool", "handoff"]), pl.col("status")
    calls = steps.filter(is_call)
    uses = steps.group_by("run", "name").agg(
        attempts=(is_call & status.is_in(["ok", "error"])).sum(),
        errors=(is_call & (status == "error")).sum(),
        first_call=pl.when(is_call).then("step").min().cast(pl.UInt32),
        first_done=pl.when(is_call & (status == "ok")).then("ended_before").min().cast(pl.UInt32),
        approved=((pl.col("kind") == "approval") | pl.col("decided")).any(),
        keyed=pl.col("keyed").any(),
    )
    failures = read.select(["run_id", *_OF_ERRORS]).filter(pc.equal(read["status"], "error"))
    errors = (
        pl.DataFrame(failures)
        .join(numbers, "run_id")
        .join(calls.group_by("run").agg(last_call=pl.col("step").max()), "run", "left")
        .select("run", *_OF_ERRORS, last=pl.col("step").eq_missing(pl.col("last_call")))
    )
    kept = runs.join(_spent(read, given), "run_id", "left", maintain_order="left").select(
        *("run", "run_id", "agent", "steps", "tool_calls", "model_calls"),
        pl.col(TRAITS).cast(pl.Categorical),
        started=_started(),
        task=pl.coalesce("task_id", "conversation_id", "run_id"),
        failed=failed,
        complete=pl.col("evidence") == "complete",
        checkable=pl.col("sampled_at").is_null(),
        answered=pl.col("final_answer").is_not_null(),
        # As `budget` does, take the steps' sum where the run has no total.
        tokens=pl.coalesce(pl.col("input_tokens") + pl.col("output_tokens"), "step_tokens"),
        cost_usd=pl.coalesce("cost_usd", "step_cost").round(9),
    )
    repeated = repeats.among(given, acts, calls)
    return [kept, _labels(given["labels"], first), uses.drop_nulls("name"), errors, repeated]


def _spent(steps: pa.Table, runs: pa.Table) -> pl.DataFrame:
    """The sums of the steps' usage, if any run lacks a total that they record."""
    is_needed = any(runs[name].null_count and steps[name].null_count < len(steps) for name in _USAGE)
    usage = pl.DataFrame(steps.select(["run_id", *_USAGE]).slice(0, len(steps) if is_needed else 0))
    tokens = pl.col("input_tokens").sum() + pl.col("output_tokens").sum()
    return usage.group_by("run_id").agg(step_tokens=tokens, step_cost=pl.col("cost_usd").sum())


def _labels(labels: pa.ChunkedArray, first: int) -> pl.DataFrame:
    entries = labels.cast(pa.list_(pa.struct({"key": pa.string(), "value": pa.string()})))
    found = pl.DataFrame({"entry": entries}).with_row_index("run", first)
    return found.explode("entry").unnest("entry").drop_nulls()
