"""The gates on a scenario set's trials. `eval run` applies them, and so does any later gate on the same runs."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from spangate.contract.model import Contract
from spangate.core.messages import count
from spangate.evidence.reason import Reason, shown
from spangate.evidence.run_checks import left_out_runs
from spangate.evidence.subject import Subject
from spangate.scoring.left_out import NOT_APPLICABLE
from spangate.scoring.sample import MOST_EXAMPLES
from spangate.store.store import Store

Json = dict[str, Any]

ENVIRONMENT = "eval"
# The checks under which the runner keeps how each trial ended, and whether its state and response were right.
JOURNAL, STATE, RESPONSE = "trial", "sandbox", "response"
# Ends the run id of a trial's second attempt.
AGAIN = "-again"


@dataclass(frozen=True)
class Terms:
    """What a trial is held to. The runner stores it before the trial starts, so that a gate needs no set."""

    # How many trials its evaluation has, and whether those are only some of the set's.
    trials: int
    subset: bool
    min_right_responses: float
    is_captured: bool
    has_expect: bool


@dataclass(frozen=True)
class Ended:
    # Like EVALUATION/TASK/NUMBER.
    run_id: str
    terms: Terms
    ending: str
    detail: str | None
    response: bool | None

    @property
    def task_id(self) -> str:
        return self.run_id.split("/")[1]

    @property
    def told(self) -> bool | None:
        """A right response counts only for a trial that finished."""
        return None if self.response and self.ending != "finished" else self.response


def last_entry(journal: Sequence[Json]) -> Json:
    """The one that says how a trial ended, given what each of its JOURNAL outcomes observed, in order."""
    ends = [each for each in journal if "calls" in each]
    if len(journal) - len(ends) > 1:
        return {"ending": "contested", "detail": "two runners took this trial at once"}
    return ends[-1] if ends else {"ending": "interrupted", "detail": "the runner was killed during this trial"}


def of_release(store: Store, subject: Subject) -> tuple[list[Reason], bool]:
    """The reasons about the trials among a release's runs, and whether those runs are all of subsets."""
    evaluated = subject.runs.where(f"environment = '{ENVIRONMENT}'")
    if not evaluated or not (trials := _stored(store, evaluated.select(run_id="run_id")["run_id"].to_list())):
        return [], False
    is_subset = len(trials) == len(subject.runs) and all(each.terms.subset for each in trials)
    evaluations = {_evaluation(each.run_id): each.terms.trials for each in trials}
    others = left_out_runs(subject).filter(pl.col("run_id").str.split("/").list.first().is_in(list(evaluations)))
    present = {*(each.run_id for each in trials), *others["run_id"]}
    # An agent that is killed never sends the span that names it, so these two would drop just the worst runs.
    nameless = others.filter(pl.col("why").is_in([NOT_APPLICABLE, "--agent"]))["run_id"].to_list()
    trials += [each for each in _stored(store, nameless) if each.ending != "finished"]
    passed = dict(evaluated.values(subject.contract.metric("pass_rate"))[["run_id", "value"]].rows())
    # A repeat never clears what a first attempt showed.
    trials = [each for each in trials if each.run_id + AGAIN not in present or passed.get(each.run_id) is False]
    by_evaluation = defaultdict(list)
    for each in trials:
        by_evaluation[_evaluation(each.run_id)].append(each)
    # Each evaluation meets its own set's minimum. The one that is furthest from it speaks for all.
    responded = [responses(own) for own in by_evaluation.values()]
    worst = sorted(responded, key=lambda each: (["fail", "inconclusive", "pass"].index(each.decision), each.value))
    reasons = [_expected(evaluations, present)]
    reasons += [finished(trials, limits_partial_runs(subject.contract)), *worst[:1]] if trials else []
    if captured := [each for each in trials if each.terms.is_captured]:
        reasons.append(all_pass("regressions", captured, passed))
    return reasons, is_subset


def _stored(store: Store, run_ids: list[str]) -> list[Ended]:
    """Those of the runs that are trials. Version 0.1.0 stored no terms, so its trials are left out."""
    columns = ["outcome_id", "run_id", "check_name", "passed", "observed", "observed_at"]
    rows = pl.DataFrame(store.lookup("outcomes", "run_id").rows(run_ids, columns))
    journals: defaultdict[str, list[Json]] = defaultdict(list)
    responded = {}
    for row in rows.unique("outcome_id").sort("observed_at").iter_rows(named=True):
        if row["check_name"] == RESPONSE:
            responded[row["run_id"]] = row["passed"]
        elif row["check_name"] == JOURNAL and isinstance(observed := json.loads(row["observed"] or "0"), dict):
            journals[row["run_id"]].append(observed)
    found = []
    for run_id, journal in sorted(journals.items()):
        if terms := next((each["terms"] for each in journal if "terms" in each), None):
            last = last_entry(journal)
            found.append(Ended(run_id, Terms(**terms), last["ending"], last["detail"], responded.get(run_id)))
    return found


def _evaluation(run_id: str) -> str:
    return run_id.partition("/")[0]


def _expected(evaluations: Mapping[str, int], present: set[str]) -> Reason:
    """The trials that an evaluation never reached could be the ones that fail."""
    stored = Counter(map(_evaluation, {run_id.removesuffix(AGAIN) for run_id in present}))
    total = sum(evaluations.values())
    value = sum(min(stored[name], trials) for name, trials in evaluations.items()) / total
    for name in (name for name, trials in evaluations.items() if stored[name] < trials):
        sentence = (
            f"The store has {stored[name]:,} of the {count(evaluations[name], 'trial')} of evaluation {name}. "
            "Finish it with `eval run --resume`, or leave it out with --since."
        )
        return _reason("trials", "inconclusive", sentence, [], value=value, limit=1)
    sentence = f"The store has every trial of {count(len(evaluations), 'evaluation')}: {total:,} in all."
    return _reason("trials", "pass", sentence, [], value=value, limit=1)


def _reason(name: str, decision: str, sentence: str, trials: Sequence[Ended], **figures: Any) -> Reason:
    examples = [each.run_id for each in trials[:MOST_EXAMPLES]]
    return Reason(name, decision, name, sentence, example_runs=examples, **figures)


def limits_partial_runs(contract: Contract) -> bool:
    return any(gate.metric == "partial_runs" and gate.max is not None and gate.where is None for gate in contract.gates)


def finished(trials: Sequence[Ended], allowed: bool) -> Reason:
    """Runs that did not finish could hide anything, so they hold a release back unless a gate says how many may."""
    total = len(trials)
    if not (broken := [each for each in trials if each.ending != "finished"]):
        return _reason("finished", "pass", f"{count(total, 'run')} finished, with each call traced.", [], value=1)
    endings = Counter(each.ending for each in broken)
    listed = ", ".join(f"{number:,} {ending.replace('_', ' ')}" for ending, number in endings.most_common())
    sentence = f"Of {count(total, 'run')}: {listed}. Run {broken[0].run_id}: {broken[0].detail}."
    sentence += " The gate on partial_runs decides." if allowed else ""
    return _reason("finished", "pass" if allowed else "inconclusive", sentence, broken, value=1 - len(broken) / total)


def responses(trials: Sequence[Ended]) -> Reason:
    """For trials of one evaluation."""
    limit, total = trials[0].terms.min_right_responses, len(trials)
    wrong = [each for each in trials if each.response is False]
    unknown = [each for each in trials if each.told is None]
    right = total - len(wrong) - len(unknown)
    sentence = f"{right:,} of {count(total, 'run')} ({shown(right / total)}) gave the required response"
    if (right + len(unknown)) / total < limit:
        decision, sentence = "fail", f"{sentence}, below the minimum of {shown(limit)}."
    elif right / total < limit:
        decision = "inconclusive"
        sentence = f"{sentence}, with {len(unknown):,} unknown; the minimum is {shown(limit)}."
    else:
        decision, sentence, wrong, unknown = "pass", f"{sentence}.", [], []
    return _reason("response", decision, sentence, wrong or unknown, value=right / total, limit=limit)


def all_pass(name: str, trials: Sequence[Ended], passed: Mapping[str, bool | None]) -> Reason:
    """`passed` says whether each run is verified and breaks no rule."""
    verdicts = [(each, (passed.get(each.run_id), each.told)) for each in trials]
    failed = [each for each, found in verdicts if False in found]
    unknown = [each for each, found in verdicts if None in found and False not in found]
    total = len(trials)
    runs = count(total, "run") + (" of captured tasks" if name == "regressions" else "")
    value = (total - len(failed) - len(unknown)) / total
    if failed:
        tasks = ", ".join(list(dict.fromkeys(each.task_id for each in failed))[:10])
        return _reason(name, "fail", f"{len(failed):,} of {runs} did not pass: {tasks}.", failed, value=value, limit=1)
    if unknown:
        drafts = [each.task_id for each in unknown if not each.terms.has_expect]
        hint = f" Write the expect of task {drafts[0]}." if drafts else ""
        sentence = f"{len(unknown):,} of {runs} cannot be shown to pass.{hint}"
        return _reason(name, "inconclusive", sentence, unknown, value=value, limit=1)
    return _reason(name, "pass", f"{total:,} of {runs} passed.", [], value=value, limit=1)
