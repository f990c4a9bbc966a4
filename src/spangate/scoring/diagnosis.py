"""Where to look when a scorecard is red: the worst tasks and slices, and what goes wrong first."""

from typing import Any

import polars as pl
import pyarrow as pa

from spangate.scoring.sample import MOST_EXAMPLES, TOOL, Sample, slice_key

MOST_TASKS = 1000
_MOST_SLICES, _MOST_GROUPS = 10, 20
_SEARCHED = ("task_family", "cohort", "environment", "model", "prompt_version", TOOL)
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


def worst_slices(sample: Sample) -> list[Json]:
    """Values of any label, of a few columns, or tools, whose runs fail more often than the others."""
    keys = [f"list_transform({slice_key(by)}, lambda value: {{'by': '{by}', value: value}})" for by in _SEARCHED]
    keys.append("list_transform(map_entries(labels), lambda entry: {'by': entry.key, value: entry.value})")
    runs = sample.select(failed="passed IS false", key=f"list_concat({', '.join(keys)})")
    total, failures = len(runs), int(runs["failed"].sum())
    slices = (
        runs.explode("key")
        .unnest("key")
        .drop_nulls()
        .group_by("by", "value")
        .agg(pl.col("failed").sum(), runs=pl.len())
    )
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
