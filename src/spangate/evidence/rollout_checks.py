"""Checks that only a canary needs."""

from collections.abc import Iterator

from spangate.contract.thresholds import Gate
from spangate.core import near_names
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern, Level
from spangate.evidence.reason import Reason, shown
from spangate.evidence.subject import Subject, examples
from spangate.gate import thresholds
from spangate.scoring.sample import MOST_EXAMPLES, SLICE_COLUMNS, TOOL, Sample, slice_key

ONE_USER_DECIDES, SAMPLE_RATIO = "one_user_decides", "sample_ratio"


def sample_ratio(subject: Subject) -> Iterator[Concern]:
    if (rollout := subject.rollout) is None:
        return
    if found := rollout.share_mismatch:
        short = "its" if found.runs / found.of < found.expected else "the baseline's"
        yield Concern(
            "doubt",
            f"The canary has {found.runs:,} of {count(found.of, 'run')} ({shown(found.runs / found.of)}), where its "
            f"weight should give it {shown(found.expected)}. Some of {short} runs may be lost on the way. "
            "A conversation counts here as one run.",
            "Look for crashes and dropped spans, or state the real share with `spangate canary weight`.",
        )
    elif rollout.states_weight and subject.baseline is not None and len(rollout.settled) and not len(subject.baseline):
        yield Concern(
            "warning",
            f"The baseline has no runs beside the canary's {len(subject.runs):,}, so its share could not be checked.",
            "Check the baseline's name, and that it sends spans.",
        )


def one_user_decides(subject: Subject) -> Iterator[Concern]:
    if subject.rollout and (found := subject.rollout.deciding_user):
        who = f"{found.kind}{'s' if len(found.names) > 1 else ''} {listed(found.names)}"
        yield Concern(
            "doubt",
            f"The {found.decision} would rest on {who}, with {found.runs:,} of {count(found.of, 'run')}: "
            "without those runs the decision differs.",
            f"Wait for more runs from others, set canary.unit to {found.kind}, or leave a probe out with applies_to.",
            found.example_runs,
        )


def release_gates(subject: Subject) -> Iterator[Concern]:
    """Only a fail holds the canary back. It need not also gather the runs that would pass each gate."""
    if subject.rollout is None or not subject.contract.gates:
        return
    runs = subject.runs
    settled = runs.keep(runs.select(run_id="run_id")["run_id"].is_in(subject.rollout.settled.implode()))
    for gate in subject.contract.gates:
        metric = subject.contract.metric(gate.metric)
        # Live runs have no judge's verdict, no repeated trials and no shared tasks. Health watches lost runs.
        if gate.worse_than_baseline or metric.judge or metric.form not in ("rate", "percentile", "mean", "gap"):
            continue
        # Younger runs can fail it too, as a gate counts their missing outcomes in their favour.
        younger = len(settled) < len(runs) and metric.category != "evidence"
        samples = [settled, *([runs.where("evidence = 'complete'")] if younger else [])]
        if failed := next((reason for sample in samples for reason in _fails(subject, gate, sample)), None):
            where = f" for {failed.slice}" if failed.slice else ""
            yield Concern(
                "doubt",
                f"The canary's runs fail the release gate {gate.name}{where}. {failed.reason}",
                "To abort on this, add the metric to canary.abort_on.",
                failed.example_runs,
                about=gate.name,
            )


def backdated_runs(subject: Subject) -> Iterator[Concern]:
    if subject.rollout and (found := subject.rollout.backdated):
        yield Concern(
            "warning",
            f"{count(len(found), 'run')} arrived during the canary with times from before it began, and counted "
            "by the time of arrival.",
            "Check the clock of the host that sent them, and whether an exporter is replaying old spans.",
            found[:MOST_EXAMPLES],
        )


def uncompared_slices(subject: Subject) -> Iterator[Concern]:
    for found in subject.rollout.uncompared if subject.rollout else ():
        yield Concern(
            "doubt" if 2 * found.runs > found.of else "warning",
            f"{found.runs:,} of the canary's {count(found.of, 'run')} have a {found.label} that no run of the baseline "
            f"has ({listed(found.values)}), so they are compared with nothing.",
            f"Send each {found.label} to both releases, or give the signal a limit of its own.",
            [found.example_run],
            about=found.label,
        )


def signal_labels(subject: Subject) -> Iterator[Concern]:
    """A `by` label that no run has makes one slice of all the runs."""
    if subject.rollout is None or len(complete := subject.runs.where("evidence = 'complete'")) == 0:
        return
    for label in dict.fromkeys(label for signal in subject.contract.canary.abort_on for label in signal.by):
        if label == TOOL or _has_values(complete, label):
            continue
        labels = complete.counts("map_keys(labels)")
        close = (name for name in (*labels, *SLICE_COLUMNS) if near_names.similar(label.removeprefix("labels."), name))
        likely = next((name for name in close if _has_values(complete, name)), None)
        level: Level = "doubt" if likely else "warning"
        yield Concern(
            level,
            f"None of {count(len(complete), 'run')} has a value for {label}, so a signal's slices by it test nothing.",
            f"Did you mean {likely!r}?" if likely else "Record that label on the runs, or take it out of `by`.",
            about=label,
        )


def no_unit(subject: Subject) -> Iterator[Concern]:
    """Without the id that `canary.unit` groups by, runs that are alike count as separate evidence."""
    if not subject.rollout or (unit := subject.contract.canary.unit) == "run":
        return
    complete = subject.runs.where("evidence = 'complete'")
    if complete and not complete.where(f"{unit}_id IS NOT NULL"):
        yield Concern(
            "warning",
            f"canary.unit is {unit}, and none of {count(len(complete), 'run')} has a {unit} id, so each counts alone.",
            "Record that id, or name your own attribute under [runs.attributes] in the settings.",
            examples(complete),
        )


def _fails(subject: Subject, gate: Gate, sample: Sample) -> Iterator[Reason]:
    # On `point`, one of many small slices would always be failing by chance.
    tested = gate.model_copy(update={"basis": "bound"})
    reasons = thresholds.judge(tested, subject.contract.metric(gate.metric), sample, None) if len(sample) else ()
    return (reason for reason in reasons if reason.decision == "fail")


def _has_values(runs: Sample, label: str) -> bool:
    return len(runs.where(f"{slice_key(label)}[1] IS NOT NULL")) > 0
