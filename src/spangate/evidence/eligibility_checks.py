"""Could `outcome.eligible` be hiding runs that should have been checked?"""

import math
from collections.abc import Iterator

from spangate.contract import syntax
from spangate.core.messages import count, listed
from spangate.evidence.concern import Concern
from spangate.evidence.reason import shown
from spangate.evidence.subject import Subject, examples
from spangate.scoring.columns import FALSE
from spangate.scoring.eligibility import RULED_OUT
from spangate.scoring.sample import Sample

# What is settled before the agent acts. It can change any other column by doing less.
_OF_THE_REQUEST = {
    *("user_input", "labels", "task_id", "task_family", "cohort", "trial", "user_id", "conversation_id", "run_id"),
    *("user_request", "agent", "environment", "release", "origin"),
}
# Standard errors. Equal releases differ by this much in about one comparison of 700.
_SURPRISING = 3
_READ_THEM = "Read that run. If it should have done something, make outcome.eligible cover it."


def none_eligible(subject: Subject) -> Iterator[Concern]:
    if subject.contract.outcome.eligible and not subject.runs.where("eligible"):
        yield Concern(
            "doubt",
            f"None of {count(len(subject.runs), 'run')} is eligible for an outcome, so nothing shows that the agent "
            "does its job.",
            _READ_THEM,
            examples(subject.runs),
        )


def fewer_eligible(subject: Subject) -> Iterator[Concern]:
    """A release that stops acting must not pass on the few runs in which it still does."""
    if not (let_off := _let_off(subject)):
        return
    if not subject.contract.mutating_tools and (acted := let_off.where("tool_calls > 0")):
        yield Concern(
            "warning",
            f"outcome.eligible leaves unchecked {count(len(acted), 'run')} that called a tool, and the contract does "
            "not say which tools change things.",
            "List those under tools.mutating. A run that calls one always needs an outcome.",
            examples(acted),
            "calls",
        )
    runs, before = subject.runs, subject.baseline
    if not before:
        assert subject.contract.outcome.eligible
        read = {each.column for each in syntax.reads(syntax.of_expression(subject.contract.outcome.eligible))}
        if conduct := sorted(read - _OF_THE_REQUEST):
            yield Concern(
                "doubt",
                f"outcome.eligible reads what the agent did ({listed(conduct)}), so the {count(len(let_off), 'run')} "
                "that it leaves unchecked may be requests that the agent ignored.",
                "Compare with a baseline, or base it on the request: user_request, task_family or a label.",
                examples(let_off),
                "no_baseline",
            )
        return
    always = before.count_by_task(before.truths("eligible") == FALSE)[: len(before.task_ids)] == 0
    if not subject.rollout and (dropped := let_off.of_tasks(let_off.shares_tasks(before.of_tasks(always)))):
        yield Concern(
            "doubt",
            f"{count(len(dropped.task_ids), 'task')} needed an outcome in every run of the baseline, and not in this "
            f"release: {listed(dropped.task_ids)}.",
            _READ_THEM,
            examples(dropped),
            "tasks",
        )
    theirs = len(before.where("NOT eligible"))
    pooled = (len(let_off) + theirs) / (len(runs) + len(before))
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(runs) + 1 / len(before)))
    if len(let_off) / len(runs) - theirs / len(before) > _SURPRISING * error:
        yield Concern(
            "doubt",
            f"{len(let_off):,} of {count(len(runs), 'run')} ({shown(len(let_off) / len(runs))}) are not eligible for "
            f"an outcome, against {shown(theirs / len(before))} of the baseline's.",
            _READ_THEM,
            examples(let_off),
            "share",
        )


def eligible_by_default(subject: Subject) -> Iterator[Concern]:
    """Says why runs that the contract meant to let off still count as lacking an outcome."""
    if subject.contract.outcome.eligible and (
        runs := subject.runs.where(f"{RULED_OUT} AND claimed IS NULL AND verified IS NULL")
    ):
        yield Concern(
            "warning",
            f"outcome.eligible leaves out {count(len(runs), 'run')} that may have claimed success, so they still need "
            "an outcome.",
            "Record their answers and give outcome.claim a pattern, or set eval.claimed_success to false in them.",
            examples(runs),
        )


def _let_off(subject: Subject) -> Sample | None:
    """The runs that need no outcome, unless that is all of them, which `none_eligible` reports."""
    if not subject.contract.outcome.eligible:
        return None
    runs = subject.runs.where("NOT eligible")
    return runs if len(runs) < len(subject.runs) else None
