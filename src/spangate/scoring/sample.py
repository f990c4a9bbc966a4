"""Some scored runs, and any metric measured over them."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from spangate.contract.expressions import enclosed
from spangate.contract.metrics import Metric
from spangate.core import duck
from spangate.errors import SpangateError
from spangate.stats.percentiles import Percentile, percentile, weighted_percentile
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
_PROBABILITY = "CASE WHEN sample_probability > 0 AND sample_probability < 1 THEN sample_probability ELSE 1 END"
_SLICE_ALIASES = {"task": "task_id", "family": "task_family"}
# A run that was lost may have been a release's first, so its outcome can be a little older than any span.
_LOST_BEFORE_FIRST = timedelta(hours=1)


def slice_key(label: str) -> str:
    """SQL for a run's values of a column, a label or `tool`, as a list. A run is in one slice for each."""
    column = _SLICE_ALIASES.get(label, label)
    labelled = f"labels[{duck.literal(label.removeprefix('labels.'))}]"
    if label == TOOL:
        return "coalesce(tools, [NULL])"
    return f"[coalesce({column}, {labelled})]" if column in SLICE_COLUMNS else f"[{labelled}]"


class Total(NamedTuple):
    """Of the runs that have a value. `of` includes the `unknown` ones."""

    sum: float | None
    mean: float | None
    of: int
    unknown: int
    has_negatives: bool = False


class _Columns:
    """Each expression is computed once, for all the runs, however many samples ask for it."""

    def __init__(self, runs: pa.Table) -> None:
        self._db = duck.scratch()
        self._db.register("run", runs)
        self._known: dict[str, pl.Series] = {}
        self.sampled = "sample_probability" in runs.column_names and runs["sample_probability"].null_count < len(runs)

    def get(self, expression: str) -> pl.Series:
        if expression not in self._known:
            try:
                self._known[expression] = pl.Series(duck.fetch(self._db, f"SELECT {enclosed(expression)} FROM run")[0])
            except duckdb.Error as error:
                raise SpangateError(f"{expression!r} fails on a run: {duck.first_line(error)}") from None
        return self._known[expression]


class Sample:
    def __init__(self, columns: _Columns, rows: pl.Series) -> None:
        self._columns, self._rows = columns, rows

    @classmethod
    def of(cls, runs: pa.Table) -> "Sample":
        return cls(_Columns(runs), pl.int_range(runs.num_rows, dtype=pl.UInt32, eager=True))

    def __len__(self) -> int:
        return len(self._rows)

    def select(self, **expressions: str) -> pl.DataFrame:
        return pl.DataFrame({name: self._columns.get(sql).gather(self._rows) for name, sql in expressions.items()})

    def keep(self, mask: pl.Series) -> "Sample":
        return Sample(self._columns, self._rows.filter(mask))

    def where(self, condition: str | None) -> "Sample":
        return self if condition in (None, "true") else self.keep(self.select(keep=str(condition))["keep"])

    def by(self, label: str) -> Iterator[tuple[str, "Sample"]]:
        keys = self.select(key=slice_key(label)).with_columns(row=self._rows).explode("key")
        groups = keys.group_by("key").agg("row").sort("key", nulls_last=True)
        for value, rows in zip(groups["key"], groups["row"], strict=True):
            yield NO_VALUE if value is None else value, Sample(self._columns, rows)

    def values(self, metric: Metric) -> pl.DataFrame:
        """`run_id`, `task_id` and `value` for each run in the metric's denominator."""
        return self.where(metric.among).select(run_id="run_id", task_id="task_id", value=_typed(metric))

    def rate(self, metric: Metric) -> Rate:
        alike = self.tallies(metric).group_by("hits", "unknown", "runs").len()
        return Rate(tuple(Tally(*row) for row in sorted(alike.rows())), self.where(metric.among)._reweighted(metric))

    def _reweighted(self, metric: Metric) -> Reweighted | None:
        if (probabilities := self.uneven_probabilities()) is None:
            return None
        values = self.select(value=_typed(metric))["value"]
        hit, unknown = values.fill_null(False).to_numpy(), values.is_null().to_numpy()
        hits, unknowns = (round(float(np.average(each, weights=1 / probabilities)), 12) for each in (hit, unknown))
        return Reweighted(hits, unknowns, self.task_runs().mean(hit, hit | unknown))

    def uneven_probabilities(self) -> np.ndarray | None:
        """The chance that sampling kept each run. None where all are the same, since that biases nothing."""
        if not self._columns.sampled:
            return None
        probabilities = self.select(chance=_PROBABILITY)["chance"]
        return probabilities.to_numpy() if probabilities.n_unique() > 1 else None

    def task_runs(self) -> TaskRuns:
        """Tasks are numbered in the order of their ids, and then come the runs without a task, each as its own."""
        named = self.select(task_id="task_id")["task_id"].rank("dense").cast(pl.Int64)
        unnamed = named.is_null().cum_sum().cast(pl.Int64) + named.drop_nulls().n_unique()
        return TaskRuns.of(named.fill_null(unnamed).to_numpy() - 1, self.uneven_probabilities())

    def tallies(self, metric: Metric) -> pl.DataFrame:
        """`task_id, hits, unknown, runs` for each task. A run without a task is its own task."""
        value = pl.col("value")
        runs = self.where(metric.among).select(task_id="task_id", value=_typed(metric))
        runs = runs.select("task_id", hits=value.fill_null(False), unknown=value.is_null(), runs=value.is_null() | True)
        runs = runs.with_columns(pl.exclude("task_id").cast(pl.Int64))
        return pl.concat(
            [runs.drop_nulls("task_id").group_by("task_id").sum(), runs.filter(pl.col("task_id").is_null())]
        )

    def percentile(self, metric: Metric) -> Percentile:
        """Over runs."""
        runs = self.where(metric.among)
        values, probabilities = runs._numbers(metric), runs.uneven_probabilities()
        if probabilities is not None:
            return weighted_percentile(values, 1 / probabilities, metric.order)
        missing = np.isnan(values)
        return percentile(values[~missing], int(missing.sum()), metric.order)

    def task_values(self, metric: Metric) -> TaskValues:
        runs = self.where(metric.among)
        return TaskValues(runs.task_runs(), runs._numbers(metric))

    def _numbers(self, metric: Metric) -> np.ndarray:
        """Each run's value of a percentile's number, NaN where it is missing."""
        return self.select(value=_typed(metric))["value"].cast(pl.Float64).to_numpy()

    def total(self, metric: Metric) -> Total:
        """A sampled run stands for those that were dropped beside it."""
        runs = self.where(metric.among).select(
            value=_typed(metric), probability=_PROBABILITY if self._columns.sampled else "1"
        )
        values, probabilities = runs.drop_nulls().cast(pl.Float64).to_numpy().T
        if len(values) == 0:
            return Total(None, None, len(runs), len(runs))
        whole, weight = math.fsum(values / probabilities), math.fsum(1 / probabilities)
        return Total(round(whole, 9), round(whole / weight, 12), len(runs), len(runs) - len(values), values.min() < 0)

    def examples(self, metric: Metric, where: pl.Expr, order: pl.Expr | None = None) -> list[str]:
        """A few runs whose `value` meets a condition."""
        found = self.values(metric).filter(where)
        return found.sort([*([] if order is None else [order]), "run_id"]).head(MOST_EXAMPLES)["run_id"].to_list()

    def lost(self, lost: pa.Table, release: str | None) -> list[str]:
        """Which of the lost runs may have been this release's."""
        if lost.num_rows == 0:
            return []
        own = self.select(run_id="run_id", origin="origin", start_time="start_time")
        timely = pl.col("seen_at") >= pl.lit(own["start_time"]).min() - _LOST_BEFORE_FIRST
        ours = (
            pl.when(pl.col("origin").is_not_null())
            .then(pl.col("origin").is_in(own["origin"].unique().implode()))
            .when(pl.col("release").is_not_null())
            .then(pl.col("release") == pl.lit(release, pl.String))
            .otherwise(timely.fill_null(True))
        )
        return pl.DataFrame(lost).filter(ours, ~pl.col("name").is_in(own["run_id"].implode()))["name"].to_list()


def _typed(metric: Metric) -> str:
    if metric.is_number:
        return f"CASE WHEN isfinite(({metric.value})::DOUBLE) THEN ({metric.value})::DOUBLE END"
    return f"({metric.value})::BOOLEAN"
