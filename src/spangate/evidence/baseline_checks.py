"""Is anything missing from a release that its baseline had? A run that dies before its export leaves no other sign."""

from collections.abc import Iterator

import polars as pl

from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern, Level
from spangate.evidence.subject import Subject, examples
from spangate.scoring.sample import MOST_EXAMPLES, NO_VALUE, TOOL, Sample

_FIX = "Find out why they did not arrive. To gate a part on purpose, choose it with --where."
# Live traffic may miss a rare slice by chance. At this many expected runs, that is under 1 in 1,000.
_EXPECTED_RUNS = 7


def missing_tasks(subject: Subject) -> Iterator[Concern]:
    if not subject.baseline or subject.rollout or subject.is_subset:
        return
    before = _trials(subject.baseline)
    if len(gone := before.join(_trials(subject.runs), on="task_id", how="anti")):
        yield Concern(
            _level(subject),
            f"{len(gone):,} of the baseline's {count(len(before), 'task')} have no run in this release: "
            f"{listed(gone['task_id'])}.",
            _FIX,
            gone["run_id"].head(MOST_EXAMPLES).to_list(),
        )


def missing_trials(subject: Subject) -> Iterator[Concern]:
    if not subject.baseline or subject.rollout or subject.is_subset:
        return
    both = _trials(subject.runs).join(_trials(subject.baseline), on="task_id", suffix="_before")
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
            short["run_id"].head(MOST_EXAMPLES).to_list(),
        )


def missing_slices(subject: Subject) -> Iterator[Concern]:
    """A canary may be kept from some tenants on purpose."""
    if not subject.baseline or subject.is_subset:
        return
    # The runs of a task that is missing altogether are reported as that.
    tasks, kept = (runs.select(task_id="task_id")["task_id"] for runs in (subject.baseline, subject.runs))
    before = subject.baseline.keep(tasks.is_null() | tasks.is_in(kept.implode()) | bool(subject.rollout))
    sliced = dict.fromkeys(["task_family", "cohort", *(label for limit in subject.limits for label in limit.by)])
    labels = before.select(names="map_keys(labels)")["names"].explode().drop_nulls().unique().sort()
    for label in [*sliced, *(name for name in labels if name not in sliced)] if before else []:
        if label == TOOL or (subject.rollout and label not in sliced):
            continue
        own, theirs = {value for value, _ in subject.runs.by(label)}, dict(before.by(label))
        # A label such as a build number differs between releases by nature, and a task may be labelled anew.
        is_live = subject.rollout or tasks.is_null().any()
        if not (own < theirs.keys() or (label in sliced and is_live and (label != "cohort" or own & theirs.keys()))):
            continue
        share = len(subject.runs) / len(subject.baseline)
        gone = [v for v, runs in theirs.items() if v not in (*own, NO_VALUE) and len(runs) * share >= _EXPECTED_RUNS]
        if gone:
            runs = sum(len(theirs[value]) for value in gone)
            yield Concern(
                "warning" if subject.rollout else _level(subject),
                f"The baseline has {count(runs, 'run')} with the {label} {listed(gone)}, and this release has none.",
                "Find out why they did not arrive." if subject.rollout else _FIX,
                examples(theirs[gone[0]]),
                label,
            )


def _level(subject: Subject) -> Level:
    """The scenario runner saw each of its runs end, so what is missing was taken out of the set."""
    return "warning" if subject.from_runner else "doubt"


def _trials(runs: Sample) -> pl.DataFrame:
    """For each task, its number of trials and one of its runs."""
    trial = pl.col("trial")
    return (
        runs.select(task_id="task_id", trial="trial", run_id="run_id")
        .drop_nulls("task_id")
        .group_by("task_id")
        .agg(
            pl.col("run_id").min(),
            trials=(trial.drop_nulls().n_unique() + trial.null_count()).cast(pl.Int64),
            numbered=trial.is_not_null().any(),
        )
        .sort("task_id")
    )
