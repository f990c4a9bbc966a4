"""Is anything missing from a release that its baseline had? A run that dies before its export leaves no other sign."""

from collections.abc import Iterator

import polars as pl

from spangate.core import duck
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern, Level
from spangate.evidence.subject import Subject, examples
from spangate.scoring.sample import MOST_EXAMPLES, NO_VALUE, TOOL, Sample, slice_value

_FIX = "Find out why they did not arrive. To gate a part on purpose, choose it with --where."
# Live traffic may miss a rare slice by chance. At this many expected runs, that is under 1 in 1,000.
_EXPECTED_RUNS = 7


def missing_tasks(subject: Subject) -> Iterator[Concern]:
    if not subject.baseline or subject.rollout or subject.is_subset:
        return
    before = subject.baseline.task_ids
    if len(gone := before.filter(~subject.baseline.shares_tasks(subject.runs))):
        yield Concern(
            _level(subject),
            f"{len(gone):,} of the baseline's {count(len(before), 'task')} have no run in this release: "
            f"{listed(gone)}.",
            _FIX,
            _one_run_each(subject.baseline, gone),
        )


def missing_trials(subject: Subject) -> Iterator[Concern]:
    if not subject.baseline or subject.rollout or subject.is_subset:
        return
    both = _trials(subject.runs).join(_trials(subject.baseline), on="task_id", suffix="_before", maintain_order="left")
    # A few tasks that someone ran again for the baseline set no standard.
    expected = pl.min_horizontal("trials_before", pl.col("trials_before").median().ceil()).cast(pl.Int64)
    if len(short := both.with_columns(missing=expected - pl.col("trials")).filter(pl.col("missing") > 0)):
        # Without trial numbers, a baseline that was simply run twice looks the same.
        evenly = len(short) == len(both) and both["trials"].n_unique() == 1 and not both["numbered_before"].any()
        yield Concern(
            "warning" if evenly else _level(subject),
            f"{count(len(short), 'task')} lack {count(int(short['missing'].sum()), 'trial')} that the baseline has: "
            f"{listed(short['task_id'])}.",
            _FIX,
            _one_run_each(subject.runs, short["task_id"]),
        )


def missing_slices(subject: Subject) -> Iterator[Concern]:
    """A canary may be kept from some tenants on purpose."""
    if not subject.baseline or subject.is_subset:
        return
    # The runs of a task that is missing altogether are reported as that.
    before = subject.baseline
    if not subject.rollout:
        before = before.of_tasks(before.shares_tasks(subject.runs), unnamed=True)
    is_live = subject.rollout or subject.baseline.where("task_id IS NULL")
    sliced = dict.fromkeys(["task_family", "cohort", *(label for limit in subject.limits for label in limit.by)])
    labels = before.counts("map_keys(labels)")
    for label in [*sliced, *(name for name in labels if name not in sliced)] if before else []:
        if label == TOOL or (subject.rollout and label not in sliced):
            continue
        own, theirs = set(subject.runs.sizes(label)), before.sizes(label)
        # A label such as a build number differs between releases by nature, and a task may be labelled anew.
        if not (own < theirs.keys() or (label in sliced and is_live and (label != "cohort" or own & theirs.keys()))):
            continue
        share = len(subject.runs) / len(subject.baseline)
        gone = [v for v, runs in theirs.items() if v not in own and v != NO_VALUE and runs * share >= _EXPECTED_RUNS]
        if gone:
            runs = sum(theirs[value] for value in gone)
            yield Concern(
                "warning" if subject.rollout else _level(subject),
                f"The baseline has {count(runs, 'run')} with the {label} {listed(gone)}, and this release has none.",
                "Find out why they did not arrive." if subject.rollout else _FIX,
                examples(before, f"{slice_value(label)} = {duck.literal(gone[0])}"),
                label,
            )


def _level(subject: Subject) -> Level:
    """The scenario runner saw each of its runs end, so what is missing was taken out of the set."""
    return "warning" if subject.from_runner else "doubt"


def _trials(runs: Sample) -> pl.DataFrame:
    """For each task, its number of trials, and whether any has a number. Runs with one number are one trial."""
    trials = runs.select(trial="trial")["trial"]
    numbered = trials.is_not_null().to_numpy()
    distinct = ~numbered
    if numbered.any():
        distinct |= (
            pl.select(pl.struct(pl.Series("task", runs.tasks), trials).is_first_distinct()).to_series().to_numpy()
        )
    found = runs.per_task(trials=runs.count_by_task(distinct), numbered=runs.count_by_task(numbered) > 0)
    return found.drop_nulls("task_id")


def _one_run_each(runs: Sample, task_ids: pl.Series) -> list[str]:
    """For the first few tasks."""
    chosen = ((runs.task_ids == task).to_numpy() for task in task_ids.head(MOST_EXAMPLES))
    return [runs.of_tasks(mask).first_ids()[0] for mask in chosen]
