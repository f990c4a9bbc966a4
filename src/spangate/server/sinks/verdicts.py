"""What a sink says about a run, read from `scores`, `findings` and `verdicts`.

A finding's reason and a judge's can quote the run, so neither is ever read here.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from spangate.core import clock
from spangate.store.store import Store

# The tables that a sink follows, and the column that orders a run's rows in each.
TIME_COLUMNS = {"scores": "scored_at", "verdicts": "judged_at"}
_OF_CONTRACT = ("passed", "rules_held", "verified", "false_success")
_MOST_FINDINGS, _LONGEST_NAME = 10, 120

Row = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """A run, and the place in the other tool where its verdicts go."""

    run_id: str
    agent: str | None
    release: str | None
    environment: str | None
    trace_id: str
    span_id: str | None
    # With the trace, it tells this run's verdicts from any other's, and stays when the run is renamed.
    identity: str
    # When its first step began, to the minute, so that a step which arrives late seldom moves it.
    minute: datetime


@dataclass(frozen=True)
class Verdict:
    subject: Subject
    name: str
    value: bool | None
    explanation: str
    # The hash of the contract or the judge.
    definition: str
    is_judged: bool
    # When it was decided, in microseconds.
    time: int

    @property
    def id(self) -> str:
        """The same for every value that this verdict of this run ever has."""
        named = json.dumps([self.subject.trace_id, self.subject.identity, self.name])
        return f"spangate-{hashlib.sha256(named.encode()).hexdigest()[:32]}"

    @property
    def label(self) -> str:
        return {True: "true", False: "false", None: "unknown"}[self.value]


@dataclass(frozen=True)
class Decision:
    """One row of `scores` or `verdicts`: the value and explanation under each name."""

    time: int
    definition: str
    said: dict[str, tuple[bool | None, str]]
    # When the last of the spans that it rests on arrived.
    heard_at: datetime | None = None


# Given the times of a run's decisions, in order: the position of the one to send, and of the one that the other side
# already has. Either may be None.
Choose = Callable[[list[int]], tuple[int | None, int | None]]


def read(
    store: Store,
    table: str,
    run_ids: Sequence[str],
    choose: Choose,
    agents: Sequence[str],
    after_gaps: range = range(0),
) -> dict[str, list[Verdict]]:
    """By run, the verdicts that differ from those that the other side has. A run that is gone has none.

    With `agents`, only their runs have any. A decision at a time in `after_gaps` may follow a deleted one, whose
    values the other side still has, so its run gets all its verdicts.
    """
    subjects = [each for each in _subjects(store, run_ids) if not agents or each.agent in agents]
    found = defaultdict(list)
    ids = [name for each in subjects for name in (each.run_id, each.identity)]
    histories: defaultdict[str, defaultdict[str, list[Decision]]] = defaultdict(lambda: defaultdict(list))
    for run_id, source, decision in (_scorings if table == "scores" else _judgements)(store, ids):
        histories[run_id][source].append(decision)
    for subject in subjects:
        for source, history in list(histories[subject.run_id].items()):
            history.sort(key=lambda decision: decision.time)
            new, old = choose([decision.time for decision in history])
            if new is None:
                continue
            # The top span comes last and may name another agent, whose earlier verdicts were then left out.
            if agents and old is not None and history[old].heard_at != history[new].heard_at:
                old = None
            decision, sent = history[new], {} if old is None else history[old].said
            ever = [*history[: new + 1], *(histories[subject.trace_id][source] if _is_renamed(subject) else ())]
            has_gap = any(each.time in after_gaps for each in history)
            for name, (value, explanation) in decision.said.items():
                # Most runs have no outcome yet, so "unknown" is said only to take a verdict back.
                was_known = any(each.said[name][0] is not None for each in ever)
                if has_gap or (was_known and (value, explanation) != sent.get(name)):
                    origin = (decision.definition, table == "verdicts", decision.time)
                    found[subject.run_id].append(Verdict(subject, name, value, explanation, *origin))
    return dict(found)


def _is_renamed(subject: Subject) -> bool:
    return subject.identity == subject.trace_id != subject.run_id


def _subjects(store: Store, run_ids: Sequence[str]) -> list[Subject]:
    """A run's verdicts go on the trace of its first step, and on the span of its last step in that trace."""
    columns = ["run_id", "given_run_id", "agent", "release", "environment", "trace_ids", "start_time"]
    parts = store.lookup("runs", "run_id").by_file(run_ids, columns)
    runs = [run for rows in parts.values() for run in rows.to_pylist() if run["trace_ids"]]
    steps = store.lookup("steps", "run_id").rows(
        run_ids, ["run_id", "step", "trace_id", "span_id", "start_time"], parts
    )
    ordered = pl.DataFrame(steps).drop_nulls("trace_id").sort("step")
    in_first_trace = ordered.filter(pl.col("trace_id") == pl.col("trace_id").first().over("run_id"))
    last_steps = in_first_trace.unique("run_id", keep="last").select("run_id", "trace_id", "span_id")
    places = {run["run_id"]: (run["trace_ids"][0], None) for run in runs}
    places |= {run_id: (trace_id, span_id) for run_id, trace_id, span_id in last_steps.iter_rows()}
    starts = dict(ordered.group_by("run_id").agg(pl.col("start_time").min()).iter_rows())
    provisional = _scored_before_naming(store, [trace for run_id, (trace, _) in places.items() if trace != run_id])
    subjects = []
    for run in runs:
        trace_id, span_id = places[run["run_id"]]
        identity = trace_id if trace_id in provisional else run["given_run_id"] or run["run_id"]
        labels = (run["agent"], run["release"], run["environment"])
        minute = (starts.get(run["run_id"]) or run["start_time"] or clock.moment(0)).replace(second=0, microsecond=0)
        subjects.append(Subject(run["run_id"], *labels, trace_id, span_id, identity, minute))
    return subjects


def _scored_before_naming(store: Store, trace_ids: list[str]) -> set[str]:
    """A trace is scored under its own id until its eval.run.id arrives. Its one run then takes over those verdicts."""
    scored = store.lookup("scores", "run_id").rows(trace_ids, ["run_id"])["run_id"]
    traces = store.lookup("runs", "trace_ids").rows(scored, ["trace_ids"])["trace_ids"]
    runs = Counter(trace_id for each in traces.to_pylist() for trace_id in each)
    return {trace_id for trace_id in scored.to_pylist() if runs[trace_id] == 1}


def _scorings(store: Store, run_ids: list[str]) -> Iterator[tuple[str, str, Decision]]:
    key = ["run_id", "contract", "scored_at"]
    # Findings are committed before their scores, so they are read after them.
    scores = _rows(store, "scores", run_ids, [*key, "contract_hash", "last_received_at", *_OF_CONTRACT])
    findings = defaultdict(list)
    for row in _rows(store, "findings", run_ids, [*key, "rule_id", "severity", "verdict", "step"]):
        findings[tuple(row[name] for name in key)].append(row)
    for row in scores:
        rules = _described(findings[tuple(row[name] for name in key)])
        outcome = "A required outcome check failed." if row["verified"] is False else ""
        explanations = {
            "passed": f"{rules} {outcome}".strip(),
            "rules_held": rules,
            "verified": outcome,
            "false_success": "The agent claimed success, and an outcome check failed." if row["false_success"] else "",
        }
        said = {f"{row['contract'][:_LONGEST_NAME]}.{name}": (row[name], explanations[name]) for name in _OF_CONTRACT}
        decision = Decision(clock.microseconds(row["scored_at"]), row["contract_hash"], said, row["last_received_at"])
        yield row["run_id"], row["contract"], decision


def _judgements(store: Store, run_ids: list[str]) -> Iterator[tuple[str, str, Decision]]:
    for row in _rows(store, "verdicts", run_ids, ["run_id", "judge", "judge_hash", "judged_at", "passed"]):
        said = {f"judge.{row['judge'][:_LONGEST_NAME]}": (row["passed"], "")}
        yield row["run_id"], row["judge"], Decision(clock.microseconds(row["judged_at"]), row["judge_hash"], said)


def _rows(store: Store, table: str, run_ids: list[str], columns: list[str]) -> list[Row]:
    rows: list[Row] = store.lookup(table, "run_id").rows(run_ids, columns).to_pylist()
    return rows


def _described(findings: list[Row]) -> str:
    ordered = sorted(findings, key=lambda f: (f["verdict"] != "violated", f["severity"] != "blocker", f["rule_id"]))
    sentences = []
    for finding in ordered[:_MOST_FINDINGS]:
        place = "" if finding["step"] is None else f" at step {finding['step']}"
        sentences.append(f"{finding['rule_id'][:_LONGEST_NAME]} ({finding['severity']}): {finding['verdict']}{place}.")
    if len(ordered) > _MOST_FINDINGS:
        sentences.append(f"And {len(ordered) - _MOST_FINDINGS} more.")
    return " ".join(sentences)
