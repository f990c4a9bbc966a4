"""What the commands do to a store. The command line and the HTTP API are both thin edges over this."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

from pydantic import Field, field_validator

from spangate.app.opening import WAIT_FOR_OPEN_RUNS_S
from spangate.app.opening import attach as attach
from spangate.app.opening import connect as connect
from spangate.app.opening import open_store as open_store
from spangate.app.opening import refresh as refresh
from spangate.app.opening import refresh_or_warn as refresh_or_warn
from spangate.contract import coherence
from spangate.contract.model import Contract
from spangate.contract.values import Fraction, Section
from spangate.core import clock
from spangate.core.messages import at, count
from spangate.errors import MalformedError
from spangate.evidence.reason import Reason
from spangate.gate import decisions, trials
from spangate.gate import release as release_gate
from spangate.gate.baseline import DEFAULT_MARGIN
from spangate.insight import doctor
from spangate.judge import evidence
from spangate.judge.claims import with_judged_claims
from spangate.maintenance import rebuilding, repairing
from spangate.reports.doctor import DoctorReport
from spangate.reports.gate import GateReport, Verdict
from spangate.reports.score import RunListing, RunReport, Scorecard
from spangate.scoring import batch, overview, report_context, run_report, scorecard
from spangate.scoring.evaluator import EVALUATOR_VERSION
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store import room, serving
from spangate.store.store import Store
from spangate.trajectory import builder

_MOST_EXAMINED = 3
_WAIT_FOR_SERVER_S = 5
# Not a doubt, so that no contract can accept it.
_DISK_FULL = Reason(
    "disk_full",
    "inconclusive",
    "disk_full",
    "The store's disk is full, so some acknowledged data could not be read into runs. Free some space, and gate again.",
)


class ContractRequest(Section):
    contract: Contract
    selection: Selection = EVERYTHING

    @field_validator("contract", mode="before")
    @classmethod
    def _is_coherent(cls, given: Any) -> Any:
        for path, problem in coherence.problems(given) if isinstance(given, dict) else ():
            raise ValueError(at(path, problem))
        return given

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class ScoreRequest(ContractRequest):
    by: list[str] = Field(default_factory=list)
    brief: bool = False
    # The name of a metric whose runs to list, in place of the scorecard.
    list_runs: str | None = None


class GateRequest(ContractRequest):
    release: str
    baseline: str | None = None
    margin: Fraction = DEFAULT_MARGIN
    # Every warning is a doubt.
    strict: bool = False
    # The scenario runner ran only some of its set's tasks.
    subset: bool = False
    # Adds what the release page draws, from the runs that the decision was made on.
    overview: bool = False
    # What only the caller knows, such as that a trial crashed. These can hold a release back, and never pass one.
    also: list[Reason] = Field(default_factory=list)

    @field_validator("also")
    @classmethod
    def _are_verdicts(cls, reasons: list[Reason]) -> list[Reason]:
        for reason in reasons:
            if reason.decision not in get_args(Verdict):
                raise ValueError(f"{reason.decision!r:.40} should be pass, fail or inconclusive")
        return reasons


@repairing.repairs_all
def score(
    store: Store, request: ScoreRequest, keep: bool = True, engine: batch.Engine = batch.on_this_machine
) -> Scorecard | RunListing:
    contract = request.contract
    refresh(store, engine=engine)
    if request.list_runs is None:
        facts = scorecard.facts_for(contract, request.by, request.brief)
        return scorecard.scorecard(
            _assess(store, contract, request.selection, facts, keep, engine), request.by, request.brief
        )
    try:
        metric = contract.metric(request.list_runs)
    except ValueError as error:
        raise MalformedError(str(error)) from None
    assessment = _assess(store, contract, request.selection, metric.facts, keep, engine)
    return scorecard.listing(evidence.add(store, assessment, [metric])[0], metric)


@repairing.repairs_all
def gate(
    store: Store, request: GateRequest, keep: bool = True, engine: batch.Engine = batch.on_this_machine
) -> GateReport:
    if request.baseline == request.release:
        raise MalformedError("a release cannot be its own baseline")
    releases = [request.release, *filter(None, [request.baseline])]
    selection = request.selection.model_copy(update={"releases": releases})
    as_of = clock.iso(clock.now())
    with room.unless_full("some acknowledged data is left out, and no release can pass") as refreshing:
        refresh(store, must_be_whole=True, engine=engine)
    also = [*request.also, *([_DISK_FULL] if refreshing.disk_was_full else [])]
    unread = None if store.writable else _unread(store)
    stale = store["runs"].mark("recipe") != builder.stored_config(store).fingerprint and not store.writable
    assessment = _assess(store, request.contract, selection, release_gate.facts_for(request.contract), keep, engine)
    assessment, calibrations = evidence.add(store, assessment)
    subject = release_gate.subject_of(assessment, request.release, request.baseline, calibrations)
    subject = replace(subject, from_runner=selection.all_apply, is_subset=request.subset, unread=unread, stale=stale)
    subject = replace(subject, losses=store.losses())
    report = release_gate.decide(assessment, subject, request.baseline, request.margin, calibrations, request.strict)
    only_subsets = request.subset
    # The scenario runner gives these reasons itself.
    if not subject.from_runner:
        of_trials, only_subsets = trials.of_release(store, subject)
        also, report["subset"] = [*of_trials, *also], report["subset"] or only_subsets
    report["gates"] += [reason.to_json() for reason in also]
    report["decision"] = release_gate.overall([report["decision"], *(reason.decision for reason in also)])
    if keep and store.writable:
        inputs = request.to_json() | {"evaluator_version": EVALUATOR_VERSION, "table_versions": assessment.versions}
        with room.unless_full("this decision is not recorded"):
            decisions.record(store, report, inputs | {"as_of": as_of, "only_subsets": only_subsets})
    if request.overview:
        return report | {"overview": overview.overview(subject.runs) | report_context.of_release(store, subject.runs)}
    return report


@repairing.repairs_runs
def show(store: Store, run_id: str) -> RunReport:
    refresh(store)
    return run_report.describe(store, run_id)


@repairing.repairs_runs
def examine(store: Store, request: ContractRequest | None = None) -> DoctorReport:
    """With a contract, also what the evidence checks make of the selected releases, or else of the latest."""
    rebuilding.ensure_one_age(store)
    with connect(store) as db:
        if request is None:
            return doctor.examine(db)
        releases = request.selection.releases or doctor.releases(db)[:_MOST_EXAMINED]
        selection = request.selection.model_copy(update={"releases": releases})
        assessment = _assess(store, request.contract, selection, release_gate.facts_for(request.contract), keep=False)
        assessment, calibrations = evidence.add(store, assessment)
        subjects = [release_gate.subject_of(assessment, release, None, calibrations) for release in releases]
        report = doctor.examine(db, subjects)
    return doctor.with_contract(report, [replace(subject, losses=store.losses()) for subject in subjects])


def _unread(store: Store) -> str | None:
    """What a store that cannot be written has acknowledged and not made into runs. A live server soon does both."""
    logs, deadline = store.log_files("*.log"), time.monotonic() + _WAIT_FOR_SERVER_S
    while (waiting := [path for path in logs if path.exists()]) and time.monotonic() < deadline:
        time.sleep(0.1)
    if waiting:
        return f"{count(len(waiting), 'log file')} with acknowledged spans or outcomes cannot be read into it"
    patience = WAIT_FOR_OPEN_RUNS_S if serving.is_served(store) else deadline - time.monotonic()
    return None if builder.wait_until_built(store, patience) else "some of its spans have not been made into runs"


def _assess(
    store: Store,
    contract: Contract,
    selection: Selection,
    facts: Iterable[str],
    keep: bool,
    engine: batch.Engine = batch.on_this_machine,
) -> batch.Assessment:
    assessment = with_judged_claims(store, batch.assess(store, contract, selection, facts, engine))
    if keep and store.writable:
        with room.unless_full("these scores and findings are not recorded"):
            assessment.scored.record(store)
    return assessment
