"""Some scored runs, and any metric measured over them."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate import duck
from spangate.contract.metrics import Metric
from spangate.stats.percentiles import Percentile, percentile
from spangate.stats.rates import Rate, Tally

MOST_EXAMPLES = 5
# A run that was lost may have been a release's first, so its outcome can be a little older than any span.
_LOST_BEFORE_FIRST = timedelta(hours=1)
_SLICE_COLUMNS = ("release", "agent", "environment", "task_id", "task_family", "cohort", "model", "user_id")


class Sample:
    def __init__(self, runs: pa.Table) -> None:
        self.runs = runs

    def __len__(self) -> int:
        return int(self.runs.num_rows)

    def values(self, metric: Metric) -> pl.DataFrame:
        """`run_id`, `task_id` and `value` for each run in the metric's denominator."""
        return pl.DataFrame(self._select(f"run_id, task_id, {metric.value} AS value FROM run WHERE {metric.among}"))

    def rate(self, metric: Metric) -> Rate:
        return rate_of(self.values(metric))

    def percentile(self, metric: Metric) -> Percentile:
        values = self.values(metric)["value"].cast(pl.Float64).fill_nan(None)
        return percentile(values.drop_nulls().to_numpy(), values.null_count(), metric.percent or 50)

    def examples(self, metric: Metric, where: pl.Expr, order: pl.Expr | None = None) -> list[str]:
        """A few runs whose `value` meets a condition."""
        found = self.values(metric).filter(where)
        first = found.sort(*([] if order is None else [order]), "run_id").head(MOST_EXAMPLES)
        return first["run_id"].to_list()

    def where(self, condition: str) -> "Sample":
        return Sample(self._select(f"* FROM run WHERE {condition}"))

    def by(self, label: str) -> Iterator[tuple[str | None, "Sample"]]:
        """The runs of each value of a column or a label, those without one last."""
        key = label if label in _SLICE_COLUMNS else f"labels[{duck.literal(label)}]"
        keys = pl.DataFrame(self._select(f"{key} AS key FROM run")).with_row_index()
        for value, rows in keys.group_by("key").agg("index").sort("key", nulls_last=True).iter_rows():
            yield value, self if len(rows) == len(self) else Sample(self.runs.take(rows))

    def lost(self, lost: pa.Table, release: str | None) -> list[str]:
        """Which of the lost runs may have been this release's."""
        first = pc.min(self.runs["start_time"]).as_py()
        timely = pl.lit(True) if first is None else pl.col("seen_at") >= first - _LOST_BEFORE_FIRST
        ours = (
            pl.when(pl.col("origin").is_not_null())
            .then(pl.col("origin").is_in(pl.Series(self.runs["origin"].unique()).implode()))
            .when(pl.col("release").is_not_null())
            .then(pl.col("release") == pl.lit(release, pl.String))
            .otherwise(timely.fill_null(True))
        )
        counted = pl.Series(self.runs["run_id"]).implode()
        return pl.DataFrame(lost).filter(ours, ~pl.col("name").is_in(counted))["name"].to_list()

    def _select(self, rest: str) -> pa.Table:
        db = duck.scratch()
        db.register("run", self.runs)
        return duck.fetch(db, f"SELECT {rest}")


def rate_of(values: pl.DataFrame) -> Rate:
    """A run without a task is its own task."""
    value = pl.col("value").cast(pl.Boolean)
    counted = values.select(
        "task_id",
        hits=value.fill_null(False).cast(pl.Int64),
        unknown=value.is_null().cast(pl.Int64),
        runs=pl.lit(1, pl.Int64),
    )
    tasks = counted.drop_nulls("task_id").group_by("task_id").sum()
    alike = pl.concat([tasks, counted.filter(pl.col("task_id").is_null())]).group_by("hits", "unknown", "runs").len()
    return Rate(tuple(Tally(*row) for row in sorted(alike.rows()) if len(values)))
