"""What became of each trial. It is kept as outcomes, so it lives in the store, where no agent can write it."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from spangate.app.backend import Backend
from spangate.core import clock, duck
from spangate.evals.expectations import Finding
from spangate.evals.runner.plan import Plan, Slot
from spangate.evals.runner.served import Call
from spangate.evals.setfile import JOURNAL, RESPONSE, STATE
from spangate.gate import trials
from spangate.store.outcomes import Outcome

Json = dict[str, Any]
# The last two are found only once the spans are in.
Ending = Literal[
    "finished",
    "crashed",
    "timed_out",
    "interrupted",
    "contested",
    "sandbox_error",
    "simulator_error",
    "silent",
    "untraced",
]


@dataclass(frozen=True)
class Entry:
    ending: Ending
    at: datetime
    detail: str | None = None
    # What the sandbox served, in order, and the tools that it offered.
    calls: list[Call] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    state: Finding | None = None
    response: bool | None = None
    # Of a simulated user's turns.
    recording: Json | None = None


def outcome(slot: Slot, check: str, passed: bool, at: datetime, **details: Any) -> Outcome:
    return Outcome(run_id=slot.run_id, check=check, passed=passed, observed_at=at, release=slot.plan.release, **details)


def of_state(slot: Slot, check: str, state: Finding, at: datetime) -> Outcome:
    details = {"effect": state.effect, "expected": state.expected, "observed": state.observed}
    return outcome(slot, check, state.passed, at, source=str(slot.plan.file.scenarios.sandbox), **details)


def begun(slot: Slot) -> Outcome:
    """Stored before the agent starts. It stands unless the trial ends, so no attempt goes unrecorded."""
    return outcome(slot, JOURNAL, False, clock.now(), observed={"ending": "interrupted", "terms": asdict(slot.terms)})


def ended(slot: Slot, entry: Entry) -> list[Outcome]:
    # Not keyed by the tool's name, which redaction could take for a secret's.
    calls = [asdict(call) for call in entry.calls]
    observed: Json = {"ending": entry.ending, "detail": entry.detail, "calls": calls, "faults": entry.faults}
    observed["tools"] = entry.tools
    observed |= {"recording": entry.recording} if entry.recording else {}
    written = [outcome(slot, JOURNAL, entry.ending == "finished", entry.at, observed=observed)]
    if entry.state is not None:
        written.append(of_state(slot, STATE, entry.state, entry.at))
    if entry.response is not None:
        written.append(outcome(slot, RESPONSE, entry.response, entry.at))
    return written


def latest(backend: Backend, plan: Plan) -> str | None:
    """The last evaluation that was begun with this very plan."""
    query = f"""
        SELECT split_part(given_run_id, '/', 1) AS evaluation FROM outcome_history
        WHERE starts_with(given_run_id, {duck.literal(f"e{plan.fingerprint}x")})
            AND check_name = {duck.literal(JOURNAL)}
        GROUP BY ALL ORDER BY min(observed_at) DESC LIMIT 1
    """
    return next(iter(backend.sql(query).read_all()["evaluation"].to_pylist()), None)


def read(backend: Backend, evaluation: str) -> dict[str, Entry]:
    """By run id."""
    query = f"""
        SELECT given_run_id AS run_id, check_name, passed, effect, epoch_us(observed_at) AS at_us,
            expected::VARCHAR AS expected, observed::VARCHAR AS observed
        FROM outcome_history
        WHERE starts_with(given_run_id, {duck.literal(f"{evaluation}/")})
        ORDER BY observed_at
    """
    runs: dict[str, dict[str, list[Json]]] = {}
    for row in backend.sql(query).read_all().to_pylist():
        row |= {name: json.loads(row[name] or "{}") for name in ("expected", "observed")}
        runs.setdefault(row["run_id"], {}).setdefault(row["check_name"], []).append(row)
    return {run_id: _entry(checks) for run_id, checks in runs.items() if JOURNAL in checks}


def _entry(checks: dict[str, list[Json]]) -> Entry:
    at = datetime.fromtimestamp(checks[JOURNAL][-1]["at_us"] / 1e6, UTC)
    said = trials.last_entry([row["observed"] for row in checks[JOURNAL]])
    if "calls" not in said:
        return Entry(said["ending"], at, said["detail"])
    calls = [call for each in said["calls"] for call in _calls(each)]
    entry = Entry(
        said["ending"],
        at,
        said["detail"],
        calls,
        said.get("tools", []),
        said["faults"],
        recording=said.get("recording"),
    )
    for row in checks.get(STATE, [])[-1:]:
        entry = replace(entry, state=Finding(row["effect"], row["expected"], row["observed"]))
    for row in checks.get(RESPONSE, [])[-1:]:
        entry = replace(entry, response=row["passed"])
    return entry


def _calls(stored: Json) -> list[Call]:
    """An evaluation that version 0.1.0 began has only a count for each tool."""
    return [Call(stored["tool"], None)] * stored["calls"] if "calls" in stored else [Call(**stored)]
