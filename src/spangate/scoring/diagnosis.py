"""Where to look when a scorecard is red: the worst tasks and slices, and what goes wrong first."""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.core import near_names
from spangate.core.messages import listed
from spangate.scoring.columns import TRUE, UNKNOWN
from spangate.scoring.sample import MOST_EXAMPLES, PERIODS, SLICE_COLUMNS, TOOL, Sample, slice_value

MOST_TASKS = 1000
_MOST_SLICES, _MOST_GROUPS, _MOST_LABELS = 10, 20, 50
_SEARCHED = ("task_family", "cohort", "environment", "model", "prompt_version", TOOL)
_LABELS = "map_entries(labels)"
_PREFIXED = {name: f"labels.{name}" for name in (*SLICE_COLUMNS, "task", "family", TOOL)}
# How many standard errors worse than the other runs a slice must be. It ranks; it proves nothing.
_NOTABLE = 2.0

Json = dict[str, Any]


def per_task(sample: Sample) -> list[Json]:
    """The worst first."""
    sample = sample.where("eligible")
    verified, passed = sample.truths("verified"), sample.truths("passed")
    tasks = sample.per_task(
        verified=sample.count_by_task(verified == TRUE),
        passed=sample.count_by_task(passed == TRUE),
        runs=sample.count_by_task(),
        unknown=sample.count_by_task(verified == UNKNOWN),
    ).drop_nulls("task_id")
    failed = (pl.col("runs") - pl.col("verified") - pl.col("unknown")) / pl.col("runs")
    return tasks.sort(-failed, pl.col("passed") / pl.col("runs"), "task_id").head(MOST_TASKS).to_dicts()


def counted_slices(sample: Sample, columns: Iterable[str]) -> pl.DataFrame:
    """`by, value, failed, unknown, runs` for each value of each label, and of these columns or `tool`."""

    def counted(alike: pl.DataFrame, *keys: str) -> pl.DataFrame:
        passed, runs = pl.col("passed"), pl.col("runs")
        return alike.group_by(*keys, "value").agg(
            failed=(runs * ~passed).sum(), unknown=(runs * passed.is_null()).sum(), runs=runs.sum()
        )

    values = {column: "tools" if column == TOOL else slice_value(column) for column in columns}
    sample.prepare(["passed", _LABELS, *values.values()])
    entries = sample.groups(passed="passed", labels=_LABELS).values
    labelled = counted(entries.explode("labels").unnest("labels").rename({"key": "by"}), "by")
    # A filter on one of these names means the column, so a label of that name keeps its prefix.
    groups = [labelled.with_columns(pl.col("by").replace(_PREFIXED))]
    for column, value in values.items():
        alike = sample.groups(passed="passed", value=value).values
        groups.append(counted(alike.explode("value") if column == TOOL else alike).with_columns(by=pl.lit(column)))
    return pl.concat(groups, how="diagonal").drop_nulls("value")


def slicing_choices(mistaken: str, sample: Sample) -> str:
    """What to say in place of a label that none of the runs has."""
    labels = list(sample.counts("map_keys(labels)"))
    others = [*(name for name in SLICE_COLUMNS if sample.where(f"{name} IS NOT NULL")), TOOL, *PERIODS]
    likely = next((name for name in (*labels, *others) if near_names.similar(mistaken, name)), None)
    return (
        (f"Did you mean {likely!r}? " if likely else "")
        + (f"Their labels are {listed(labels, _MOST_LABELS)}" if labels else "They have no labels")
        + f", and they can also be sliced by {listed(others, len(others))}"
    )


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
    failed, causes = sample.where("passed IS false"), ["rule_id", "step_name", "check"]
    alike = failed.groups(
        rule_id="first_rule", step_name="first_step_name", check="CASE WHEN first_rule IS NULL THEN failed_check END"
    )
    merged = alike.values.group_by(causes).agg("group", pl.col("runs").sum())
    found = merged.sort(-pl.col("runs"), *causes).head(_MOST_GROUPS).to_dicts()
    for cause in found:
        cause["example_runs"] = failed.having(alike, cause.pop("group")).first_ids()
    return found


def crashed_rules(sample: Sample, findings: pa.Table) -> list[Json]:
    if len(crashes := findings.select(["run_id", "rule_id", "reason"]).filter(findings["crashed"])) == 0:
        return []
    crashes = pl.DataFrame(crashes).cast(pl.String)
    crashes = crashes.filter(pl.col("run_id").is_in(sample.own_ids(crashes["run_id"]).implode())).sort("run_id")
    grouped = crashes.group_by("rule_id").agg(
        pl.col("reason").first(), runs=pl.len(), example_runs=pl.col("run_id").head(MOST_EXAMPLES)
    )
    return grouped.sort("rule_id").to_dicts()
