"""Everything about a run that two releases are compared on. Nothing here looks at which release a run is of."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import orjson
import polars as pl

from spangate.core.lazy import cached_property
from spangate.insight.discovery import repeats

# Only the commonest are compared, so that names which hold ids cannot make the work grow without end.
_MOST_TOOLS, _MOST_ORDERED, _MOST_ERRORS, _MOST_SHAPES, _MOST_ARGUMENTS, _DEEPEST = 200, 40, 300, 5000, 60, 3
# The share of the baseline's runs in which an order must have held.
HELD = 0.8
_TYPES = {"VARCHAR": "text", "BOOLEAN": "true or false", "NULL": "null", "JSON": "mixed"}
_TOTALS = {
    "tool_calls": ("tool_calls", "tool calls"),
    "model_calls": ("model_calls", "model calls"),
    "steps": ("steps", "steps"),
    "input_tokens": ("input_tokens", "input tokens"),
    "output_tokens": ("output_tokens", "output tokens"),
    "answer_length": ("answer_length", "characters of the final answer"),
    "cost": ("cost_usd", "cost in USD"),
    "duration": ("duration_s", "duration"),
}


@dataclass(frozen=True, eq=False)
class Among:
    """The runs of which a feature can be told."""

    rows: np.ndarray
    basis: str


@dataclass(frozen=True, eq=False)
class Feature:
    kind: str
    subject: str
    among: Among
    # For each of those runs: a boolean if the unit is `rate`, and otherwise a number.
    values: np.ndarray
    unit: Literal["rate", "seconds", "number"] = "rate"
    tools: tuple[str, ...] = ()
    # Features of one kind and topic, such as one error in several tools, are one change.
    topic: str | None = None
    # A number's change is measured after adding this, so that a millisecond which doubles is no change.
    floor: float = 0
    # The text that the runs have, for a prompt, a model or a definition.
    lines: list[str] = field(default_factory=list)


class Features:
    def __init__(self, runs: pl.DataFrame, steps: pl.DataFrame, baseline_runs: np.ndarray) -> None:
        """`baseline_runs` marks the baseline's rows. Only how many of a tool's runs they are is used."""
        self._runs, self._steps, self._baseline_runs = runs, steps, baseline_runs
        self._all = Among(np.arange(len(runs)), "of all runs")
        self._calls = steps.filter(pl.col("kind") == "tool")
        self._floor = 0.05 * float(runs["duration_s"].to_frame().mean().item() or 0)

    def __iter__(self) -> Iterator[Feature]:
        for group in (self._use, self._errors, self._orders, self._arguments, self._repeats, self._others):
            yield from group()
        yield from self._totals()

    @cached_property
    def _tools(self) -> dict[str, pl.DataFrame]:
        """The calls of each tool, the most called first."""
        return {name: calls for (name,), calls in _commonest(self._calls, ["name"], _MOST_TOOLS)}

    @cached_property
    def _callers(self) -> dict[str, Among]:
        return {name: Among(_rows(calls), f"of the runs that call {name}") for name, calls in self._tools.items()}

    def _flag(self, kind: str, subject: str, among: Among, having: pl.DataFrame, **more: Any) -> Feature:
        marked = np.zeros(len(self._runs), bool)
        marked[having["row"].to_numpy()] = True
        return Feature(kind, subject, among, marked[among.rows], **more)

    def _use(self) -> Iterator[Feature]:
        for name, calls in self._tools.items():
            yield self._flag("tool_rate", name, self._all, calls, tools=(name,))
            callers = Among(self._callers[name].rows, f"mean of the runs that call {name}")
            made = np.bincount(calls["row"].to_numpy())[callers.rows]
            yield Feature("calls_of_tool", f"calls of {name}", callers, made, "number", (name,))
            rows, seconds = _mean_seconds(calls)
            among = Among(rows, callers.basis)
            yield Feature(
                "tool_time", f"time of a call to {name}", among, seconds, "seconds", (name,), floor=self._floor
            )

    def _errors(self) -> Iterator[Feature]:
        failed = self._steps.filter(pl.col("status") == "error")
        of_tools = failed.filter(pl.col("kind") == "tool")
        for (kind, name, error), steps in _commonest(failed, ["kind", "name", "error"], _MOST_ERRORS):
            among = self._callers.get(name, self._all) if kind == "tool" else self._all
            yield self._flag("error", f"{name}: {error}", among, steps, tools=(name,), topic=error)
        for (error,), steps in _commonest(failed, ["error"], _MOST_ERRORS):
            if steps["name"].n_unique() > 1:
                yield self._flag("error", f"several tools: {error}", self._all, steps, topic=error)
        for (name,), steps in _commonest(of_tools, ["name"], _MOST_TOOLS):
            if name in self._callers and steps["error"].n_unique() > 1:
                yield self._flag("error_rate", f"errors of {name}", self._callers[name], steps, tools=(name,))
        yield self._flag("error_rate", "errors of any step", self._all, failed)
        last = of_tools.join(self._calls.group_by("row").agg(pl.col("step").max()), ["row", "step"], "semi")
        yield self._flag("failed_last_call", "the last tool call failed", self._all, last)

    def _orders(self) -> Iterator[Feature]:
        names = list(self._tools)[:_MOST_ORDERED]
        firsts = np.full((len(names), len(self._runs)), np.iinfo(np.int32).max, np.int32)
        lasts = np.zeros_like(firsts)
        for place, name in enumerate(names):
            rows, steps = (self._tools[name][column].to_numpy() for column in ("row", "step"))
            np.minimum.at(firsts[place], rows, steps.astype(np.int32))
            np.maximum.at(lasts[place], rows, steps.astype(np.int32))
        for place, name in enumerate(names):
            among = self._callers[name]
            first, last = firsts[:, among.rows], lasts[:, among.rows]
            fewest = max(HELD * np.count_nonzero(self._baseline_runs[among.rows]), 1)
            for word, holds in (("before", first < first[place]), ("after", last > last[place])):
                for at in np.flatnonzero(holds.sum(axis=1) >= fewest).tolist():
                    order = f"{names[at]} {word}"
                    yield Feature("order", f"{order} {name}", among, holds[at], tools=(names[at], name), topic=order)

    def _arguments(self) -> Iterator[Feature]:
        for name, calls in self._tools.items():
            shaped = _commonest(calls.select("row", "shape").drop_nulls(), ["shape"], _MOST_SHAPES)
            if not shaped:
                continue
            every = pl.concat(each for _, each in shaped)
            among, size = Among(_rows(every), self._callers[name].basis), len(self._runs)
            made = np.bincount(every["row"].to_numpy(), minlength=size)[among.rows]
            # For each argument and each of its types, the run of every call that has it.
            given: defaultdict[str, defaultdict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
            for (shape,), each in shaped:
                for path, type_ in _paths(_parsed(shape)):
                    given[path][type_].append(each["row"].to_numpy())
            for path, types in list(given.items())[:_MOST_ARGUMENTS]:
                typed = {type_: np.bincount(np.concatenate(rows), minlength=size) for type_, rows in types.items()}
                with_it = np.sum(list(typed.values()), axis=0)
                # What is usually given counts if every call has it, and what is seldom given if any has.
                has = with_it[among.rows] >= (made if 2 * with_it.sum() > len(every) else 1)
                yield Feature("argument_rate", f"{name}({path})", among, has, tools=(name,), topic=path)
                givers = Among(np.flatnonzero(with_it), f"of the runs that give {name} its {path}")
                for type_, calls_of in typed.items() if len(typed) > 1 else ():
                    subject, has = f"{name}({path}) as {type_}", calls_of[givers.rows] > 0
                    yield Feature("argument_retyped", subject, givers, has, tools=(name,), topic=path)

    def _repeats(self) -> Iterator[Feature]:
        unrecorded = _rows(self._calls.filter(pl.col("arguments").is_null()))
        recorded = Among(np.setdiff1d(self._all.rows, unrecorded), "of the runs whose arguments are recorded")
        alike = self._calls.select("row", "name", "arguments", ran=pl.col("status") == "ok")
        alike = alike.filter(alike.drop("ran").hash_rows().is_duplicated())
        alike = alike.group_by("row", "name", "arguments").agg(pl.col("ran").sum())
        loops = repeats.loops(self._steps.filter(pl.col("kind").is_in(["tool", "handoff"])))
        retries = self._steps.filter("is_retry")
        for kind, subject, among, having in (
            ("loop", "{} loops with the same arguments", recorded, loops),
            ("repeated_call", "{} repeated after it succeeded", recorded, alike.filter(pl.col("ran") > 1)),
            ("retry", "{} retried after an error", self._all, retries),
        ):
            by_tool = _commonest(having, ["name"], _MOST_TOOLS)
            for (name,), each in by_tool:
                callers = self._callers.get(name, self._all)
                own = Among(np.intersect1d(callers.rows, among.rows, assume_unique=True), callers.basis)
                yield self._flag(kind, subject.replace("{}", name), own, each, tools=(name,), topic=kind)
            if len(by_tool) > 1:
                yield self._flag(kind, subject.replace("{}", "a tool"), among, having, topic=kind)

    def _others(self) -> Iterator[Feature]:
        kind, status = pl.col("kind"), pl.col("status")
        for name_of_kind, subject, condition in (
            ("handoff", "hand-off to {}", kind == "handoff"),
            ("approval", "approval asked for {}", (kind == "approval") | pl.col("decision").is_not_null()),
            ("blocked", "{} blocked or refused", status == "blocked"),
            ("not_run", "{} requested and never run", status == "requested"),
        ):
            for (name,), steps in _commonest(self._steps.filter(condition), ["name"], _MOST_TOOLS):
                yield self._flag(name_of_kind, subject.replace("{}", name), self._all, steps, tools=(name,))
        for name_of_kind, subject, condition in (
            ("no_answer", "no final answer", pl.col("answer_length").fill_null(0) == 0),
            ("abandoned", "abandoned by the user", pl.col("abandoned")),
            ("corrected", "corrected by the user", pl.col("corrected")),
        ):
            yield self._flag(name_of_kind, subject, self._all, self._runs.filter(condition))

    def _totals(self) -> Iterator[Feature]:
        for kind, (column, subject) in _TOTALS.items():
            known = self._runs.select("row", column).filter(pl.col(column).cast(pl.Float64).is_finite())
            among = Among(known["row"].to_numpy(), "mean of a run")
            yield Feature(kind, subject, among, known[column].to_numpy(), "seconds" if kind == "duration" else "number")
        models = self._steps.select("row", "kind", "seconds").filter(pl.col("kind") == "model")
        rows, seconds = _mean_seconds(models)
        yield Feature("model_time", "time of a model call", Among(rows, "mean of a run"), seconds, "seconds")


def _mean_seconds(steps: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The runs that have any of these steps with its times, and how long one took in each."""
    rows, seconds = (column.to_numpy() for column in steps.select("row", "seconds").drop_nulls())
    timed = np.flatnonzero(sizes := np.bincount(rows))
    return timed, np.bincount(rows, seconds)[timed] / sizes[timed]


def _rows(steps: pl.DataFrame) -> np.ndarray:
    return np.flatnonzero(np.bincount(steps["row"].to_numpy()))


def _commonest(rows: pl.DataFrame, by: list[str], most: int) -> list[tuple[tuple[Any, ...], pl.DataFrame]]:
    keys = rows.group_by(by).len().sort(["len", *by], descending=[True, *[False] * len(by)])
    if len(keys) > most:
        rows = rows.join(keys.head(most), by, "semi", maintain_order="left")
    groups = rows.partition_by(by, as_dict=True)
    return [(key, groups[key]) for key in keys.head(most).select(by).rows()]


def _parsed(shape: str) -> Any:
    try:
        return orjson.loads(shape)
    except orjson.JSONDecodeError:
        # It is nested more than a thousand deep.
        return None


def _paths(shape: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each argument with its type, from DuckDB's `json_structure`. An empty list says nothing of its items."""
    if isinstance(shape, dict):
        yield from [(path, "an object")] * bool(path)
        for key, inner in shape.items() if depth < _DEEPEST else ():
            yield from _paths(inner, f"{path}.{key[:80]}" if path else key[:80] or '""', depth + 1)
    elif isinstance(shape, list):
        yield from [(path, "a list")] * bool(path)
        if depth < _DEEPEST and shape != ["NULL"]:
            yield from _paths(shape[0], f"{path}[]", depth + 1)
    elif path:
        yield path, _TYPES.get(shape, "a number")
