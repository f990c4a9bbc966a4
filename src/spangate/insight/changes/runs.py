"""Choose the runs of two releases to compare, and read what the comparison needs of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import duck, threads
from spangate.core.messages import count, listed, suggest
from spangate.errors import MalformedError, NotFoundError, SpangateError
from spangate.insight.discovery import repeats
from spangate.insight.templates import templates
from spangate.scoring import rule_database, survey
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.selection import STARTED, Selection
from spangate.store.store import Store
from spangate.trajectory import releases

_MOST_AGENTS = 10
_RUN_COLUMNS = [
    *("run_id", "releases", "conversation_id", "user_id", "steps", "model_calls", "tool_calls", "duration_s"),
    *("input_tokens", "output_tokens", "cost_usd", "final_answer", "abandoned", "corrected", "tools_hash"),
    *("provider", "prompt_version", "policy_version", "index_version", "framework", "framework_version"),
]
_STEP_COLUMNS = [
    *("run_id", "step", "kind", "name", "status", "arguments", "error_type", "error_message", "start_time"),
    *("end_time", "retry_of", "decision"),
]
_CODED_STEP_COLUMNS = ("run_id", "kind", "name", "status", "decision")
_GROUPS_AT_ONCE = 8


@dataclass(frozen=True)
class Chosen:
    """The runs to compare. Each frame has one agent's, of both releases, with `is_release` to tell them apart."""

    baseline: str
    by_agent: dict[str | None, pl.DataFrame]
    # How many the filters select, of the baseline and of the release.
    selected: tuple[int, int]
    notes: list[str]


class StoredRuns:
    """One snapshot of a store's runs and steps."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.rows = NumberedRows(store["runs"], list(store["runs"].snapshot().files.values()))

    def choose(self, selection: Selection, release: str, baseline: str | None, most: int) -> Chosen:
        if release == baseline:
            raise MalformedError("a release cannot be its own baseline")
        found = self.selected(selection)
        own = _of_release(found, release, selection)
        baseline = _preceding(found, own) if baseline is None else baseline
        both = pl.concat([_of_release(found, baseline, selection), own]).with_columns(
            is_release=pl.col("release") == release
        )
        by_agent, notes = _by_agent(both)
        for agent, runs in by_agent.items():
            by_agent[agent], own_notes = _comparable(runs, most)
            notes += [f"{agent}: {note}" for note in own_notes] if len(by_agent) > 1 else own_notes
        return Chosen(baseline, by_agent, (len(both) - len(own), len(own)), notes)

    def read(self, chosen: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The runs, in an order that owes nothing to their times, and their steps, each with its run's `row`."""
        chosen = chosen.sort("number")
        numbers, pieces = chosen["number"].to_numpy(), []
        for file, start, own in self.rows.by_file(numbers):
            rows = self.store["runs"].read(file.name, _RUN_COLUMNS).take(numbers[own] - start)
            added = {"answer_length": pc.utf8_length(rows["final_answer"]), "is_mixed": releases.is_mixed(rows)}
            piece = pl.DataFrame(rows.drop_columns(["releases", "final_answer"])).hstack(pl.DataFrame(pa.table(added)))
            pieces.append(piece.with_columns(file=pl.lit(file.name)))
        # A run whose traces name both releases shows neither's behaviour alone.
        runs = chosen.hstack(pl.concat(pieces)).filter(~pl.col("is_mixed"))
        runs = runs.sort(pl.col("run_id").hash()).with_row_index("row")
        parts = runs.select("file", "run_id", "row").partition_by("file")
        if runs.is_empty():
            raise NotFoundError("every selected run names several releases")
        return runs, pl.concat(piece for part in threads.mapped(self._steps, parts) for piece in part)

    def _steps(self, part: pl.DataFrame) -> list[pl.DataFrame]:
        table, name = self.store["steps"], part["file"][0]
        groups = list(range(len(table.groups(name))))
        batches = [groups[first : first + _GROUPS_AT_ONCE] for first in groups[::_GROUPS_AT_ONCE]] or [[]]
        return [_reduced(table.read(name, _STEP_COLUMNS, batch, _CODED_STEP_COLUMNS), part) for batch in batches]

    def selected(self, selection: Selection) -> pl.DataFrame:
        """The runs of every release that pass the filters."""
        values = duck.Parameters()
        wanted = f"number, release, agent, task_id, epoch_us({STARTED}) AS started, evidence = 'partial' AS is_partial"
        condition = " AND ".join(["release NOTNULL", *selection.filters(values).values()])
        query = f"SELECT {wanted} FROM given AS run WHERE {condition}"

        def pieces() -> Iterator[pl.DataFrame]:
            coded = ("release", "agent", "evidence", "clock_problem", "environment")
            for start, rows in self.rows.slices(survey.columns_in(f"{wanted} {condition}"), coded):
                with rule_database.session(self.store.redactor.pseudonym) as db:
                    db.register("given", rows.append_column("number", [np.arange(start, start + rows.num_rows)]))
                    yield pl.DataFrame(duck.fetch(db, query, values))

        try:
            return pl.concat(pieces())
        except duckdb.Error as error:
            raise SpangateError(f"the filter fails on a run: {duck.first_line(error)}") from None


def _reduced(steps: pa.Table, runs: pl.DataFrame) -> pl.DataFrame:
    """The steps of some runs. Content is cut down as it is read, so memory does not grow with its length."""
    places = pc.index_in(steps["run_id"], runs["run_id"].to_arrow().cast(pa.string()))
    steps = steps.append_column("row", runs["row"].to_arrow().take(places)).drop_columns("run_id")
    steps = steps.filter(places.is_valid()) if places.null_count else steps
    with rule_database.session() as db:
        db.register("given", steps.select(["arguments"]))
        made = duck.fetch(
            db, f"SELECT try(json_structure(arguments))::VARCHAR AS shape, {repeats.KEY} AS key FROM given"
        )
    found = pl.DataFrame(steps.drop_columns(["error_message", "arguments"])).hstack(pl.DataFrame(made))
    found = found.with_columns(template=pl.Series(templates(steps["error_message"])).replace("", None))
    error = pl.when(pl.col("status") == "error").then(pl.coalesce("template", "error_type", pl.lit("no message")))
    return found.select(
        *("row", "step", "kind", "status", "decision", pl.coalesce("name", "kind")),
        is_retry=pl.col("retry_of").is_not_null(),
        error=error.cast(pl.Categorical),
        seconds=(pl.col("end_time") - pl.col("start_time")).dt.total_microseconds() / 1e6,
        arguments="key",
        shape=pl.col("shape").cast(pl.Categorical),
    )


def latest(runs: pl.DataFrame, most: int) -> pl.DataFrame:
    """Up to `most` runs of each side. The baseline's are first those of the tasks that the release's have."""
    own = runs.filter("is_release").top_k(most, by=["started", "number"])
    is_shared = pl.col("task_id").is_in(own["task_id"].drop_nulls().implode()).fill_null(False)
    return pl.concat([runs.filter(~pl.col("is_release")).top_k(most, by=[is_shared, "started", "number"]), own])


def _of_release(found: pl.DataFrame, release: str, selection: Selection) -> pl.DataFrame:
    if (runs := found.filter(pl.col("release") == release)).is_empty():
        filters = listed(selection.filters(duck.Parameters()))
        missing = f"no run of the release {release!r} passes {filters}" if filters else None
        if missing and found.is_empty():
            raise NotFoundError(f"no run of any release passes {filters}")
        others = suggest(release, sorted(found["release"].unique()))
        raise NotFoundError(f"{missing or f'the store has no release {release!r}'}; {others}")
    return runs


def _preceding(found: pl.DataFrame, own: pl.DataFrame) -> str:
    """Of the same agents' releases, the last to start before this one did."""
    firsts = found.join(own.select("agent").unique(), "agent", "semi", nulls_equal=True).group_by("release")
    earlier = firsts.agg(pl.col("started").min()).filter(pl.col("started") < own["started"].min())
    if earlier.is_empty():
        release = own["release"][0]
        others = listed(sorted(set(found["release"].unique()) - {release}))
        advice = f"name a baseline among {others}" if others else "there is no other to compare with"
        raise NotFoundError(f"no release of this agent came before {release!r}; {advice}")
    return str(earlier.sort("started", "release")["release"][-1])


def _by_agent(both: pl.DataFrame) -> tuple[dict[str | None, pl.DataFrame], list[str]]:
    """Two agents' releases of one name are compared apart. One agent on each side is one agent, renamed or not."""
    if both.select("agent", "is_release").n_unique() == 2:
        return {both["agent"][-1]: both}, []
    groups = sorted(both.partition_by("agent"), key=lambda runs: (-len(runs), runs["agent"][0] or ""))
    kept = {runs["agent"][0]: runs for runs in groups if runs["is_release"].n_unique() == 2}
    if not kept:
        raise NotFoundError("no agent has runs of both releases")
    kept = dict(list(kept.items())[:_MOST_AGENTS])
    others = [runs["agent"][0] or "(none)" for runs in groups if runs["agent"][0] not in kept]
    busiest = f"the {_MOST_AGENTS} busiest " * (len(kept) == _MOST_AGENTS)
    why = f"only {busiest}agents that ran both releases are compared"
    return kept, [f"Left out the runs of {listed(others)}: {why}."] if others else []


def _comparable(runs: pl.DataFrame, most: int) -> tuple[pl.DataFrame, list[str]]:
    notes = []
    # A call that is missing from a partial run may only have been lost.
    if partial := int(runs["is_partial"].sum()):
        if runs.group_by("is_release").agg(pl.col("is_partial").mean() > 0.5)["is_partial"].any():
            notes.append("Most runs of one release are partial, so a call that seems lost may only be unrecorded.")
        else:
            runs = runs.filter(~pl.col("is_partial"))
            notes.append(f"Left out {count(partial, 'partial run')}.")
    if len(recent := latest(runs, most)) < len(runs):
        notes.append(f"This is a sample: the latest {most:,} runs of each release at most.")
    is_shared = pl.col("task_id").is_not_null() & (pl.col("is_release").n_unique().over("task_id") == 2)
    recent = recent.with_columns(is_shared=is_shared)
    if recent.group_by("is_release").agg(pl.col("is_shared").mean() >= 0.5)["is_shared"].any():
        if others := len(recent) - int(recent["is_shared"].sum()):
            notes.append(f"Left out {count(others, 'run')} without a task that both releases ran.")
        recent = recent.filter("is_shared")
    return recent, notes
