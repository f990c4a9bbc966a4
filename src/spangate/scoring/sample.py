"""Some scored runs, and any metric measured over them."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.metrics import Metric
from spangate.core import duck
from spangate.core.lazy import cached_property
from spangate.scoring.columns import TRUE, UNKNOWN, Column, combinations, renumbered
from spangate.scoring.run_table import RunTable
from spangate.scoring.selection import STARTED
from spangate.stats.distinct import distinct_rows
from spangate.stats.percentiles import Percentile, percentiles, weighted_percentile
from spangate.stats.rates import Rate, Reweighted, Tally
from spangate.stats.task_values import TaskValues
from spangate.stats.weights import TaskRuns

MOST_EXAMPLES = 5
NO_VALUE = "(none)"
TOOL = "tool"
SLICE_COLUMNS = (
    *("release", "agent", "environment", "task_id", "task_family", "cohort", "user_id", "model", "provider"),
    *("prompt_version", "policy_version", "index_version", "tools_hash", "framework_version"),
)
# Slices by when a run started, in UTC. Their names sort in order of time.
PERIODS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00Z"}
_PROBABILITY = "CASE WHEN sample_probability > 0 AND sample_probability < 1 THEN sample_probability ELSE 1 END"
_SLICE_ALIASES = {"task": "task_id", "family": "task_family"}
# A run that was lost may have been a release's first, so its outcome can be a little older than any span.
_LOST_BEFORE_FIRST = timedelta(hours=1)


def slice_key(label: str) -> str:
    """SQL for a run's values of a column, a label or `tool`, as a list. A run is in one slice for each."""
    return "coalesce(tools, [NULL])" if label == TOOL else f"[{slice_value(label)}]"


def slice_value(label: str) -> str:
    """SQL for a run's value of a column, a label or a period. A label that is named like a period comes first."""
    column = _SLICE_ALIASES.get(label, label)
    labelled = f"labels[{duck.literal(label.removeprefix('labels.'))}]"
    if label in PERIODS:
        return f"coalesce({labelled}, strftime(make_timestamp(epoch_us({STARTED})), '{PERIODS[label]}'))"
    return f"coalesce({column}, {labelled})" if column in SLICE_COLUMNS else labelled


class Total(NamedTuple):
    """Of the runs that have a value. `of` includes the `unknown` ones."""

    sum: float | None
    mean: float | None
    of: int
    unknown: int
    has_negatives: bool = False


class Groups(NamedTuple):
    """Runs that are alike in some values. Two groups may still have equal values."""

    # A row for each group, with its place as `group`, and its number of `runs`.
    values: pl.DataFrame
    # The row of each run's group.
    places: np.ndarray


class Sample:
    """Some rows of a table of runs. Samples of one table share all that is computed from it."""

    def __init__(self, table: RunTable, rows: np.ndarray) -> None:
        """`rows` ascend."""
        self._table, self.rows = table, rows
        self._last_among: tuple[str, Sample | None] = ("true", None)

    @classmethod
    def of(cls, runs: pa.Table | RunTable) -> "Sample":
        return cls(RunTable.of(runs), np.arange(runs.num_rows, dtype=np.uint32))

    def __len__(self) -> int:
        return len(self.rows)

    def prepare(self, wanted: Iterable[str | Metric]) -> None:
        """Computes expressions and metrics together, which is faster than one by one as they are asked for."""
        groups = ([each] if isinstance(each, str) else ["task_id", each.among, _typed(each)] for each in wanted)
        self._table.compute([sql for group in groups for sql in group])

    def select(self, **expressions: str) -> pl.DataFrame:
        """A row for each run."""
        columns = self._table.compute(list(expressions.values()))
        return _frame(expressions, (each.values.take(each.places(self.rows)) for each in columns))

    def groups(self, **expressions: str) -> Groups:
        columns = self._table.compute(list(expressions.values()))
        found, places = combinations([c.places(self.rows) for c in columns], [len(c.values) for c in columns])
        values = (each.values.take(own) for each, own in zip(columns, found, strict=True))
        return Groups(_frame([*expressions, "runs"], [*values, np.bincount(places)]).with_row_index("group"), places)

    def counts(self, expression: str) -> dict[str, int]:
        """Each text that an expression gives, alone or in a list, with how often. In order, and without NULL."""
        column = self._column(expression)
        present, places = renumbered(column.places(self.rows), len(column.values))
        values, runs = column.values.take(present), np.bincount(places)
        if pa.types.is_nested(values.type):
            values, runs = pc.list_flatten(values), runs[pc.list_parent_indices(values)]
        coded = pc.dictionary_encode(values)
        totals = np.bincount(coded.indices.fill_null(len(coded.dictionary)).to_numpy(), runs).astype(int)
        return dict(sorted(zip(coded.dictionary.to_pylist(), totals.tolist(), strict=False)))

    def sizes(self, label: str) -> dict[str, int]:
        """The number of runs in each slice that `by` would give, except by tool."""
        sizes = self.counts(slice_value(label))
        if without := len(self) - sum(sizes.values()):
            sizes[NO_VALUE] = sizes.get(NO_VALUE, 0) + without
        return sizes

    def sum(self, expression: str) -> int:
        """Of whole numbers, or of truths."""
        return int(np.nansum(self.numbers(expression)))

    def numbers(self, expression: str) -> np.ndarray:
        """Each run's value, NaN where it is NULL."""
        column = self._column(expression)
        return column.numbers.take(column.places(self.rows))

    def truths(self, condition: str) -> np.ndarray:
        """For each run, FALSE, TRUE or UNKNOWN."""
        column = self._column(condition)
        return column.truths.take(column.places(self.rows))

    def _column(self, expression: str) -> Column:
        return self._table.compute([expression])[0]

    def having(self, groups: Groups, chosen: Iterable[int]) -> "Sample":
        """The runs of some of this sample's groups."""
        return self.keep(np.isin(groups.places, list(chosen)))

    def keep(self, mask: pl.Series | np.ndarray) -> "Sample":
        mask = mask.fill_null(False).to_numpy() if isinstance(mask, pl.Series) else mask
        return self if mask.all() else Sample(self._table, self.rows.compress(mask))

    def where(self, condition: str | None) -> "Sample":
        if condition is None or condition == "true":
            return self
        # Many conditions hold for all of a table's runs or for none, and its few distinct values show that.
        truths = np.zeros(1, bool) if condition == "false" else self._column(condition).truths == TRUE
        if truths.all():
            return self
        return self.keep(self.truths(condition) == TRUE) if truths.any() else Sample(self._table, self.rows[:0])

    def among(self, metric: Metric) -> "Sample":
        """The runs in a metric's denominator. Several metrics in a row often have the same."""
        condition, found = self._last_among
        if condition != metric.among:
            found = self.where(metric.among)
            # A sample that held itself would outlive its use, with all its table's columns.
            self._last_among = metric.among, None if found is self else found
        return self if found is None else found

    def by(self, label: str) -> Iterator[tuple[str, "Sample"]]:
        """In order of value, and the runs without one last."""
        if label == TOOL:
            yield from self._by_tool()
            return
        column = self._column(slice_value(label))
        names, ranks = column.ranked
        present, places = renumbered(ranks.take(column.places(self.rows)), len(names) + 1)
        pieces = np.split(self.rows.take(np.argsort(places, kind="stable")), np.cumsum(np.bincount(places))[:-1])
        for rank, rows in zip(present.tolist(), pieces, strict=False):
            part = self if len(present) == 1 else Sample(self._table, rows)
            yield names[rank].as_py() if rank < len(names) else NO_VALUE, part

    def _by_tool(self) -> Iterator[tuple[str, "Sample"]]:
        alike = self.groups(tool=slice_key(TOOL))
        tools = alike.values.explode("tool").group_by("tool").agg("group")
        for tool, groups in tools.sort("tool", nulls_last=True).rows():
            yield NO_VALUE if tool is None else tool, self.having(alike, groups)

    @cached_property
    def _tasks(self) -> tuple[np.ndarray, np.ndarray]:
        """The ranks of the task ids among the table's, and each run's task as `task_runs` numbers them."""
        column = self._column("task_id")
        names, ranks = column.ranked
        present, places = renumbered(ranks.take(column.places(self.rows)), len(names) + 1)
        named, tasks = present[present < len(names)], places.astype(np.intp)
        unnamed = np.flatnonzero(tasks == len(named))
        tasks[unnamed] += np.arange(len(unnamed))
        return named, tasks

    @property
    def tasks(self) -> np.ndarray:
        """The number of each run's task. Those of `task_ids` come first, and then each run without one."""
        return self._tasks[1]

    @cached_property
    def task_ids(self) -> pl.Series:
        """The distinct ones, in order."""
        return pl.Series("task_id", self._column("task_id").ranked[0].take(self._tasks[0])).cast(pl.String)

    def shares_tasks(self, other: "Sample") -> np.ndarray:
        """For each of `task_ids`, whether the other sample has it too."""
        if self._table is other._table:
            return np.isin(self._tasks[0], other._tasks[0], assume_unique=True)
        return self.task_ids.is_in(other.task_ids.implode()).to_numpy()

    def of_tasks(self, mask: np.ndarray, unnamed: bool = False) -> "Sample":
        """The runs of those of `task_ids` that the mask chooses. `unnamed` adds the runs without a task id."""
        return self.keep(np.append(mask, unnamed).take(self.tasks, mode="clip"))

    def count_by_task(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """How many runs each task has, of all or of those that a mask chooses."""
        if chosen is None:
            return self._task_sizes
        return np.bincount(self.tasks.compress(chosen), minlength=len(self._task_sizes))

    def task_runs(self) -> TaskRuns:
        return self._task_runs

    @cached_property
    def _task_runs(self) -> TaskRuns:
        return TaskRuns.of(self.tasks, self.uneven_probabilities())

    def uneven_probabilities(self) -> np.ndarray | None:
        """The chance that sampling kept each run. None where all are the same, since that biases nothing."""
        probabilities = self._probabilities()
        return probabilities if probabilities is not None and np.any(probabilities != probabilities[:1]) else None

    def _probabilities(self) -> np.ndarray | None:
        if "sample_probability" not in self._table.column_names:
            return None
        given = self._column("sample_probability").values
        return self.numbers(_PROBABILITY) if given.null_count < len(given) else None

    def values(self, metric: Metric) -> pl.DataFrame:
        """`run_id`, `task_id` and `value` for each run in the metric's denominator."""
        return self.among(metric).select(run_id="run_id", task_id="task_id", value=_typed(metric))

    def rate(self, metric: Metric) -> Rate:
        runs = self.among(metric)
        truths = runs.truths(_typed(metric))
        alike = distinct_rows(runs._tallies(truths))
        return Rate(tuple(Tally(*row) for row in alike), runs._reweighted(truths))

    def _reweighted(self, truths: np.ndarray) -> Reweighted | None:
        if (probabilities := self.uneven_probabilities()) is None:
            return None
        hit, unknown = truths == TRUE, truths == UNKNOWN
        hits, unknowns = (round(float(np.average(each, weights=1 / probabilities)), 12) for each in (hit, unknown))
        return Reweighted(hits, unknowns, self.task_runs().mean(hit, hit | unknown))

    def tallies(self, metric: Metric) -> pl.DataFrame:
        """`task_id, hits, unknown, runs` for each task. A run without a task is its own task."""
        runs = self.among(metric)
        hits, unknown, sizes = runs._tallies(runs.truths(_typed(metric)))
        return runs.per_task(hits=hits, unknown=unknown, runs=sizes)

    def per_task(self, **figures: np.ndarray) -> pl.DataFrame:
        """Figures for each task, in the order of their numbers, each beside its `task_id`."""
        rows = pl.DataFrame(figures)
        return rows.insert_column(0, self.task_ids.extend_constant(None, len(rows) - len(self.task_ids)))

    def _tallies(self, truths: np.ndarray) -> list[np.ndarray]:
        return [self.count_by_task(truths == TRUE), self.count_by_task(truths == UNKNOWN), self._task_sizes]

    @cached_property
    def _task_sizes(self) -> np.ndarray:
        return np.bincount(self.tasks)

    def numbers_of(self, number: Metric) -> np.ndarray:
        """For each run in the metric's denominator, its value. NaN stands for one that is missing or not finite."""
        return self.among(number).numbers(_as_number(number))

    def percentile(self, metric: Metric) -> Percentile:
        return self.percentiles(metric, [metric.order])[0]

    def percentiles(self, number: Metric, percents: Iterable[int]) -> list[Percentile]:
        """Over runs."""
        values, probabilities = self.numbers_of(number), self.among(number).uneven_probabilities()
        if probabilities is not None:
            return [weighted_percentile(values, 1 / probabilities, percent) for percent in percents]
        return percentiles(values, percents)

    def task_values(self, metric: Metric) -> TaskValues:
        return TaskValues(self.among(metric).task_runs(), self.numbers_of(metric))

    def total(self, metric: Metric) -> Total:
        """A sampled run stands for those that were dropped beside it."""
        runs = self.among(metric)
        values, probabilities = self.numbers_of(metric), runs._probabilities()
        values = values[known := ~np.isnan(values)]
        if len(values) == 0:
            return Total(None, None, len(runs), len(runs))
        if probabilities is None:
            whole, weight = math.fsum(values.data), float(len(values))
        else:
            whole, weight = (math.fsum((each / probabilities[known]).data) for each in (values, 1))
        return Total(round(whole, 9), round(whole / weight, 12), len(runs), len(runs) - len(values), values.min() < 0)

    def first_ids(self, order: np.ndarray | None = None) -> list[str]:
        """A few run ids: those that are lowest in `order`, which has a number for each run, and then the lowest."""
        if len(self) == 0:
            return []
        rows = self.rows
        if order is None:
            order = np.zeros(len(rows), bool)
        elif len(rows) > MOST_EXAMPLES:
            near = order <= np.partition(order, MOST_EXAMPLES)[MOST_EXAMPLES]
            rows, order = rows[near], order[near]
        found = pa.table({"order": order, "id": self._column("run_id").values.take(rows)})
        first = pc.select_k_unstable(found, MOST_EXAMPLES, [("order", "ascending"), ("id", "ascending")])
        ids: list[str] = found["id"].take(first).to_pylist()
        return ids

    def examples(self, metric: Metric, chosen: Callable[[np.ndarray], np.ndarray], sign: int = 0) -> list[str]:
        """A few runs whose values are chosen. True is 1 and unknown NaN. A `sign` of 1 puts the lowest value first."""
        runs = self.among(metric)
        values = runs.numbers(_typed(metric))
        mask = chosen(values)
        return runs.keep(mask).first_ids(sign * values[mask] if sign else None)

    def lost(self, lost: pa.Table, release: str | None) -> list[str]:
        """Which of the lost runs may have been this release's."""
        if lost.num_rows == 0:
            return []
        timely = pl.col("seen_at") >= pl.lit(self.select(start="start_time")["start"]).min() - _LOST_BEFORE_FIRST
        ours = (
            pl.when(pl.col("origin").is_not_null())
            .then(pl.col("origin").is_in(pl.Series(list(self.counts("origin")), dtype=pl.String).implode()))
            .when(pl.col("release").is_not_null())
            .then(pl.col("release") == pl.lit(release, pl.String))
            .otherwise(timely.fill_null(True))
        )
        names = pl.DataFrame(lost).filter(ours)["name"]
        return names.filter(~names.is_in(self.own_ids(names).implode())).to_list()

    def own_ids(self, run_ids: pl.Series) -> pl.Series:
        """Those of some run ids that are in this sample."""
        if run_ids.is_empty():
            return run_ids
        own = self.select(run_id="run_id")["run_id"]
        return own.filter(own.is_in(run_ids.implode()))


def _frame(names: Iterable[str], columns: Iterable[pa.Array | np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, column) for name, column in zip(names, columns, strict=True)])


def _typed(metric: Metric) -> str:
    return _as_number(metric) if metric.is_number else f"({metric.value})::BOOLEAN"


def _as_number(metric: Metric) -> str:
    return f"CASE WHEN isfinite(({metric.value})::DOUBLE) THEN ({metric.value})::DOUBLE END"
