"""A stored run that went wrong: read, judged afresh by a set's contract, and redacted again. Nothing is stored."""

import json
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pyarrow as pa

from spangate.app import endpoints
from spangate.app.backend import Backend, Local
from spangate.app.settings import Settings
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.messages import suggest
from spangate.errors import NotFoundError, SpangateError
from spangate.evals.setfile import HOLDOUT_LABEL, SetFile
from spangate.ingest.otlp.schema import LOGS, SPANS
from spangate.ingest.redact.redactor import Redactor
from spangate.scoring import context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.selection import Selection
from spangate.store.lookup import having
from spangate.store.schemas import RUNS, STEPS
from spangate.trajectory import build, builder
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.hearings import Hearing

Row = dict[str, Any]

_STEP_TEXTS = ("arguments", "result", "error_message", "user_input", "idempotency_key", "approver")


@dataclass(frozen=True)
class Turn:
    run: Row
    steps: list[Row]
    hearings: list[Hearing]


@dataclass(frozen=True)
class Incident(Turn):
    # The contract's path, as the set writes it.
    contract_path: str
    contract: Contract
    # The earlier runs of its conversation.
    earlier: list[Turn]
    # The later ones, if a rule reads them.
    later: list[Turn]
    findings: list[Row]
    # The violation to keep. Without one, it is a required check that failed.
    violation: Row | None
    # Those of the required checks.
    outcomes: list[Row]
    # The run and step of each result that `failed_when` takes for a failure.
    reported_failures: set[tuple[str, int]]

    @property
    def failed_checks(self) -> list[Row]:
        return [outcome for outcome in self.outcomes if not outcome["passed"]]


def read(backend: Backend, wanted: str, file: SetFile, rule: str | None, settings: Settings) -> Incident:
    """Raises unless the run shows a fault that would keep it from passing."""
    shown = backend.call(endpoints.SHOW, None, wanted)
    run_id = shown["run"]["run_id"]
    _check_usable(shown["run"])
    runs, steps = _conversation(backend, shown["run"])
    path, evaluator, own = _applying(
        file, rule, having(runs, "run_id", pa.array([run_id])), _context(backend, runs, steps)
    )
    contract = evaluator.contract
    findings = evaluator.check(own, steps).findings.to_pylist()
    required = contract.outcome.by_family.get(shown["run"]["task_family"] or "", contract.outcome.require)
    outcomes = [outcome for outcome in shown["outcomes"] if outcome["check_name"] in required]
    violation = _violation(run_id, findings, rule)
    if violation is None and all(outcome["passed"] for outcome in outcomes):
        raise SpangateError(_nothing_wrong(run_id, path, findings, {*required} - {o["check_name"] for o in outcomes}))
    place = runs["run_id"].to_pylist().index(run_id)
    runs = runs if contract.looks_ahead else runs.slice(0, place + 1)
    steps = having(steps, "run_id", runs["run_id"])
    judged = evaluator.as_judged(evaluator.select(runs, Selection(all_apply=True)), steps)
    turns = _redacted(runs, steps, _hearings(backend, runs, settings), outcomes, settings)
    earlier, turn, later = turns[:place], turns[place], turns[place + 1 :]
    reported = _having_status(judged, "error") & _having_status(steps, "ok")
    return Incident(
        turn.run, turn.steps, turn.hearings, path, contract, earlier, later, findings, violation, outcomes, reported
    )


def _having_status(steps: pa.Table, status: str) -> set[tuple[str, int]]:
    rows = steps.select(["run_id", "step", "status"]).to_pylist()
    return {(step["run_id"], step["step"]) for step in rows if step["status"] == status}


def _check_usable(run: Row) -> None:
    if run["sampled_at"]:
        cause = "its request, arguments and results are gone"
        raise SpangateError(f"run {run['run_id']} was sampled, so {cause}; send its spans again, or write the task")
    if (run["labels"] or {}).get(HOLDOUT_LABEL) == "true":
        raise SpangateError(f"run {run['run_id']} is of a holdout task, and a copy of it would give the holdout away")


def _rows(backend: Backend, table: str, where: str, schema: pa.Schema) -> pa.Table:
    return backend.sql(f"FROM {table} WHERE {where}").read_all().select(schema.names).cast(schema)


def _conversation(backend: Backend, run: Row) -> tuple[pa.Table, pa.Table]:
    column = "run_id" if run["conversation_id"] is None else "conversation_id"
    runs = _rows(backend, "stored_runs", f"{column} = {duck.literal(run[column])}", RUNS)
    ids = runs["run_id"].to_pylist()
    if run["run_id"] not in ids:
        raise NotFoundError(f"run {run['run_id']} changed while it was read; try again")
    steps = _rows(backend, "stored_steps", f"run_id IN ({', '.join(map(duck.literal, ids))})", STEPS)
    return runs.sort_by([("start_time", "ascending"), ("run_id", "ascending")]), steps.sort_by("step")


def _hearings(backend: Backend, runs: pa.Table, settings: Settings) -> list[Hearing]:
    traces = ", ".join(duck.literal(trace) for own in runs["trace_ids"].to_pylist() for trace in own or [])
    config = builder.stored_config(backend.store) if isinstance(backend, Local) else settings.config or BuildConfig()
    where = f"trace_id IN ({traces or 'NULL'})"
    return build.hearings_in(
        _rows(backend, "stored_spans", where, SPANS), _rows(backend, "stored_logs", where, LOGS), config
    )


def _context(backend: Backend, runs: pa.Table, steps: pa.Table) -> context.Context:
    if isinstance(backend, Local):
        return context.of_store(backend.store)

    @cache
    def pseudonym(value: str) -> str:
        return str(backend.sql(f"SELECT pseudonym({duck.literal(value)})").read_all()[0][0])

    def conversations(ids: pa.ChunkedArray) -> tuple[pa.Table, pa.Table]:
        query = f"FROM stored_gaps WHERE conversation_id = {duck.literal(ids[0].as_py() or '')}"
        return context.with_gaps(runs, backend.sql(query).read_all()), steps

    return context.Context(conversations, pseudonym)


def _applying(
    file: SetFile, rule: str | None, run: pa.Table, known: context.Context
) -> tuple[str, Evaluator, pa.Table]:
    """The first of the set's contracts that covers the run, and has the rule if one is named."""
    contracts = {path: each for path, each in file.contracts.items() if rule in (None, *(r.id for r in each.rules))}
    if not contracts:
        ids = [each.id for contract in file.contracts.values() for each in contract.rules]
        raise NotFoundError(f"no contract of {file.path} has a rule {rule!r}; {suggest(rule, ids)}")
    for path, contract in contracts.items():
        evaluator = Evaluator(contract, known)
        if (own := evaluator.select(run)).num_rows:
            return path, evaluator, own
    name, agent = run["run_id"][0].as_py(), run["agent"][0].as_py()
    raise SpangateError(f"the applies_to of {', '.join(contracts)} leaves out run {name}, whose agent is {agent!r}")


def _violation(run_id: str, findings: Sequence[Row], rule: str | None) -> Row | None:
    """The first divergence, unless a rule is named."""
    if crashed := [finding for finding in findings if finding["crashed"]]:
        raise SpangateError(f"rule {crashed[0]['rule_id']} cannot judge run {run_id}. {crashed[0]['reason']}")
    serious = [each for each in findings if each["verdict"] == "violated" and each["severity"] != "warning"]
    if rule is None:
        return min(serious, key=lambda each: (each["step"] is None, each["step"], each["rule_id"]), default=None)
    found = next((finding for finding in findings if finding["rule_id"] == rule), None)
    if found in serious:
        return found
    if found is None:
        others = f"; it breaks {', '.join(each['rule_id'] for each in serious)}" if serious else ""
        raise SpangateError(f"run {run_id} does not break {rule}{others}")
    if found["verdict"] == "unknown":
        raise SpangateError(f"whether run {run_id} breaks {rule} is unknown. {found['reason']}")
    raise SpangateError(f"{rule} is a warning, so no task would fail by it; raise its severity to error")


def _nothing_wrong(run_id: str, contract: str, findings: Sequence[Row], unreported: set[str]) -> str:
    lines = [f"there is nothing to capture: run {run_id} breaks no error or blocker of {contract}, and failed no check"]
    for finding in findings:
        state = "is only a warning" if finding["verdict"] == "violated" else "is unknown"
        lines.append(f"{finding['rule_id']} {state}. {finding['reason']}")
    lines += [f"{check} has no outcome." for check in sorted(unreported)]
    return "\n".join(
        [*lines, "If the run went wrong, add a rule that it breaks or load a failed outcome, and try again."]
    )


def _redacted(
    runs: pa.Table, steps: pa.Table, heard: Sequence[Hearing], outcomes: Sequence[Row], settings: Settings
) -> list[Turn]:
    """Under today's settings, even if they turn redaction off: a repository has more readers than a store."""
    redactor = Redactor(settings.redaction.model_copy(update={"enabled": True}), secrets.token_bytes(32))
    run_rows, step_rows = runs.to_pylist(maps_as_pydicts="lossy"), steps.to_pylist()
    places = [(step, column) for step in step_rows for column in _STEP_TEXTS]
    places += [(run, "final_answer") for run in run_rows]
    places += [(outcome, column) for outcome in outcomes for column in ("expected", "observed")]
    for (row, column), text in zip(places, redactor.texts([row[column] for row, column in places]), strict=True):
        row[column] = text
    # As attributes, so that a name in `redaction.keys` finds them.
    named = [{"user.id": run["user_id"], "labels": run["labels"] or {}, "keys": run["keys"] or {}} for run in run_rows]
    for run, text in zip(run_rows, redactor.texts(list(map(json.dumps, named))), strict=True):
        hidden = json.loads(text or "")
        run.update(user_id=hidden.pop("user.id"), **hidden)
    by_run = defaultdict(list)
    for step in step_rows:
        by_run[step["run_id"]].append(step)
    texts = list({words.text for each in heard for words in each.words})
    hidden = dict(zip(texts, redactor.texts([*texts]), strict=True))
    by_trace = defaultdict(list)
    for each in heard:
        by_trace[each.trace_id].append(replace(each, words=[replace(w, text=hidden[w.text] or "") for w in each.words]))
    return [Turn(run, by_run[run["run_id"]], _heard_in(run, by_trace)) for run in run_rows]


def _heard_in(run: Row, by_trace: Mapping[str, list[Hearing]]) -> list[Hearing]:
    """A trace can hold several runs. A server's settings may name them otherwise than ours, so ids come second."""
    heard = sorted(
        (each for trace in run["trace_ids"] or [] for each in by_trace.get(trace, [])), key=lambda each: each.start
    )
    return [each for each in heard if each.given_run_id == run["given_run_id"]] or heard
