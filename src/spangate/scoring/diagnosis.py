"""Where to look when a scorecard is red: the worst tasks and slices, and what goes wrong first."""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.scoring.sample import MOST_EXAMPLES, SLICE_COLUMNS, TOOL, Sample, slice_key

MOST_TASKS = 1000
_MOST_SLICES, _MOST_GROUPS = 10, 20
_SEARCHED = ("task_family", "cohort", "environment", "model", "prompt_version", TOOL)
_PREFIXED = {name: f"labels.{name}" for name in (*SLICE_COLUMNS, "task", "family", TOOL)}
# How many standard errors worse than the other runs a slice must be. It ranks; it proves nothing.
_NOTABLE = 2.0

Json = dict[str, Any]


def per_task(sample: Sample) -> list[Json]:
    """The worst first."""
    runs = sample.select(task_id="task_id", verified="verified", passed="passed").drop_nulls("task_id")
    tasks = runs.group_by("task_id").agg(
        pl.col("verified", "passed").sum(), runs=pl.len(), unknown=pl.col("verified").null_count()
    )
    failed = (pl.col("runs") - pl.col("verified") - pl.col("unknown")) / pl.col("runs")
    return tasks.sort(-failed, pl.col("passed") / pl.col("runs"), "task_id").head(MOST_TASKS).to_dicts()


def counted_slices(sample: Sample, columns: Iterable[str]) -> pl.DataFrame:
    """`by, value, failed, unknown, runs` for each value of each label, and of these columns or `tool`."""

    def counted(runs: pl.DataFrame, *keys: str) -> pl.DataFrame:
        passed = pl.col("passed")
        return runs.group_by(*keys, "value").agg(failed=(~passed).sum(), unknown=passed.null_count(), runs=pl.len())

    entries = sample.select(passed="passed", labels="map_entries(labels)")
    labelled = counted(entries.explode("labels").unnest("labels").rename({"key": "by"}), "by")
    labels = set(labelled["by"].unique())
    # A filter on one of these names means the column, so a label of that name keeps its prefix.
    groups = [labelled.with_columns(pl.col("by").replace(_PREFIXED))]
    for column in columns:
        if column == TOOL:
            runs = sample.select(passed="passed", value="tools").explode("value")
        else:
            # A label stands in for a missing column, but looking for one in every run is slow.
            runs = sample.select(passed="passed", value=f"{slice_key(column)}[1]" if column in labels else column)
        groups.append(counted(runs).with_columns(by=pl.lit(column)))
    return pl.concat(groups, how="diagonal").drop_nulls("value")


def worst_slices(sample: Sample) -> list[Json]:
    """Values of any label, of a few columns, or tools, whose runs fail more often than the others."""
    slices = counted_slices(sample, _SEARCHED).drop("unknown")
    total, failures = len(sample), len(sample.where("passed IS false"))
    size, share = pl.col("runs").cast(pl.Float64), failures / total
    spread = (size * share * (1 - share) * (total - size) / max(total - 1, 1)).sqrt()
    excess = (pl.col("failed") - size * share) / spread
    notable = slices.filter(spread > 0, excess >= _NOTABLE, pl.col("failed") >= 3).sort(-excess, "by", "value")
    return (
        notable.with_columns(others_failed=failures - pl.col("failed"), others=total - pl.col("runs"))
        .head(_MOST_SLICES)
        .to_dicts()
    )


def divergences(sample: Sample) -> list[Json]:
    """The runs that did not pass, grouped by their first broken rule, or else by their failed check."""
    runs = sample.where("passed IS false").select(
        run_id="run_id",
        rule_id="first_rule",
        step_name="first_step_name",
        check="CASE WHEN first_rule IS NULL THEN failed_check END",
    )
    groups = runs.group_by("rule_id", "step_name", "check").agg(
        runs=pl.len(), example_runs=pl.col("run_id").sort().head(MOST_EXAMPLES)
    )
    return (
        groups.sort(["runs", "rule_id", "step_name", "check"], descending=[True, False, False, False])
        .head(_MOST_GROUPS)
        .to_dicts()
    )


def crashed_rules(sample: Sample, findings: pa.Table) -> list[Json]:
    crashes = pl.DataFrame(findings.filter(findings["crashed"]))
    crashes = crashes.join(sample.select(run_id="run_id"), on="run_id").sort("run_id")
    grouped = crashes.group_by("rule_id").agg(
        pl.col("reason").first(), runs=pl.len(), example_runs=pl.col("run_id").head(MOST_EXAMPLES)
    )
    return grouped.sort("rule_id").to_dicts()
