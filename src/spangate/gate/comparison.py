"""A release against its baseline, on the tasks that both ran, paired by task."""

from dataclasses import dataclass

import polars as pl

from spangate.contract import metrics
from spangate.contract.metrics import Metric
from spangate.core import duck
from spangate.reports.gate import Comparison, SomeTasks
from spangate.scoring.columns import FALSE, TRUE
from spangate.scoring.diagnosis import MOST_TASKS
from spangate.scoring.sample import Sample
from spangate.scoring.scorecard import budgets
from spangate.stats.means import TaskMean
from spangate.stats.rates import Tally

_VERSIONS = (
    "model",
    "provider",
    "prompt_version",
    "policy_version",
    "index_version",
    "tools_hash",
    "framework_version",
)
_VERSIONS_OF_TESTS = ("scenario_set_version", "environment_snapshot")
_GAP_AT_LEAST_AND_MOST = (
    "coalesce(claimed, false)::INT - coalesce(verified, true)::INT",
    "coalesce(claimed, true)::INT - coalesce(verified, false)::INT",
)


def per_task(sample: Sample, metric: Metric) -> pl.DataFrame:
    """The `least` and the `most` that each task's figure can be, given its unknown runs, and the task's `weight`."""
    if metric.form in ("pass_hat", "pass_at"):
        return _over_trials(sample, metric).with_columns(weight=1.0)
    sample = sample.among(metric)
    if metric.form == "gap":
        least, most = map(sample.numbers, _GAP_AT_LEAST_AND_MOST)
    else:
        truths = sample.truths(f"({metric.value})::BOOLEAN")
        least, most = truths == TRUE, truths != FALSE
    runs = sample.task_runs()
    return sample.per_task(least=runs.per_task(least), most=runs.per_task(most), weight=runs.task_weights)


def _over_trials(sample: Sample, metric: Metric) -> pl.DataFrame:
    counts, k = ["hits", "unknown", "runs"], metric.order
    # Leaving out the tasks with too few trials would leave out those whose runs crashed.
    missing = (k - pl.col("runs")).clip(0)
    tallies = sample.tallies(metric).with_columns(pl.col("unknown", "runs") + missing)
    chance = Tally.any_of if metric.form == "pass_at" else Tally.all_of
    distinct = (Tally(*row) for row in tallies.select(counts).unique().rows())
    rows = [(*t[:3], chance(t, k), chance(t._replace(hits=t.hits + t.unknown), k)) for t in distinct]
    schema = {**dict.fromkeys(counts, pl.Int64), "least": pl.Float64, "most": pl.Float64}
    return tallies.join(pl.DataFrame(rows, schema, orient="row"), on=counts).drop(counts)


def mean_of(tasks: pl.DataFrame, floor: float) -> TaskMean:
    return TaskMean.of(tasks["least"].to_numpy(), tasks["most"].to_numpy(), tasks["weight"].to_numpy(), floor)


@dataclass(frozen=True)
class Pair:
    release: Sample
    baseline: Sample

    def shared(self) -> "Pair":
        own, other = self.release, self.baseline
        return Pair(own.of_tasks(own.shares_tasks(other)), other.of_tasks(other.shares_tasks(own)))

    def changes(self, metric: Metric) -> pl.DataFrame:
        """For each shared task, the least and the most by which the release's figure is above the baseline's."""
        both = per_task(self.release, metric).join(per_task(self.baseline, metric), on="task_id", suffix="_before")
        return both.select(
            "task_id",
            least=pl.col("least") - pl.col("most_before"),
            most=pl.col("most") - pl.col("least_before"),
            # A task is shared only if sampling kept it on both sides.
            weight=pl.col("weight") * pl.col("weight_before"),
        )

    def summary(self) -> Comparison:
        shared = self.shared()
        own, other = self.release, self.baseline
        own.prepare([*_VERSIONS, *_VERSIONS_OF_TESTS, *(metrics.percentile(n, 50) for n in metrics.BUDGETS.values())])
        metric = metrics.HEADLINE["verified_completion"]
        changes = shared.changes(metric)
        gained, regressed = changes.filter(pl.col("least") > 1e-9), changes.filter(pl.col("most") < -1e-9)
        sides = {"release": shared.release, "baseline": shared.baseline}
        return {
            "shared_tasks": len(shared.release.task_ids),
            "only_in_release": _some(own.task_ids.filter(~own.shares_tasks(other))),
            "only_in_baseline": _some(other.task_ids.filter(~other.shares_tasks(own))),
            "gained": _some(gained.sort(-pl.col("least"), "task_id")["task_id"]),
            "regressed": _some(regressed.sort("most", "task_id")["task_id"]),
            "newly_broken": shared.newly_broken(),
            "verified_completion": {name: side.rate(metric).to_json() for name, side in sides.items()},
            "budgets": {name: budgets(side) for name, side in sides.items()},
            "differences": self._differences(),
        }

    def newly_broken(self) -> dict[str, SomeTasks]:
        """For each rule, the tasks where some run of the release breaks it and none of the baseline's is seen to."""
        found = {}
        for rule in self.release.counts("violated"):
            own, other = (side.where(f"{duck.literal(rule)} IN violated") for side in (self.release, self.baseline))
            if len(tasks := own.task_ids.filter(~own.shares_tasks(other))):
                found[rule] = _some(tasks)
        return dict(sorted(found.items(), key=lambda rule: -rule[1]["count"]))

    def _differences(self) -> dict[str, dict[str, list[str]]]:
        found = {}
        for column in (*_VERSIONS, *_VERSIONS_OF_TESTS):
            own, other = list(self.release.counts(column)), list(self.baseline.counts(column))
            if own != other:
                found[column] = {"release": own[:20], "baseline": other[:20]}
        return found


def _some(tasks: pl.Series) -> SomeTasks:
    return {"count": len(tasks), "tasks": tasks.head(MOST_TASKS).to_list()}
