"""Compare each run's trace with what its sandbox saw, and only then let its state count as the required check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from spangate.app.backend import Backend
from spangate.core import clock, duck
from spangate.evals.runner import journal, served, spans
from spangate.evals.runner.journal import Entry
from spangate.evals.runner.plan import Slot
from spangate.evals.runner.recorder import Recorder
from spangate.store.outcomes import Outcome

Json = dict[str, Any]


@dataclass(frozen=True)
class Result:
    slot: Slot
    entry: Entry


def settle(backend: Backend, recorder: Recorder, slots: Sequence[Slot], entries: dict[str, Entry]) -> list[Result]:
    """Repeating this changes no result, so an evaluation can be resumed at any point."""
    traced, results = _traced(backend, slots), []
    prefixes: set[str] = set()
    for run_id in traced.keys() & entries.keys():
        prefixes |= served.prefixes_shown(entries[run_id].calls, _steps(traced[run_id]), entries[run_id].tools)
    for slot in slots:
        entry = _audited(slot, entries[slot.run_id], traced.get(slot.run_id), prefixes)
        if entry.ending != "finished":
            at_ns = round(entry.at.timestamp() * 1e6) * 1000
            # The first copy of a span counts, so this adds a top span only where the trial left none.
            stand_in = (
                [spans.top(slot, at_ns, at_ns, None, None)] if entry.ending in ("interrupted", "contested") else []
            )
            recorder.hold([*stand_in, spans.gap(slot, at_ns, _gap(entry))])
        if entry != entries[slot.run_id]:
            entry = replace(entry, at=clock.now())
            recorder.hold(reported=journal.ended(slot, entry)[:1])
        recorder.hold(reported=_required(slot, entry))
        results.append(Result(slot, entry))
    recorder.commit()
    return results


def _gap(entry: Entry) -> str:
    how = {"crashed": "crashed", "timed_out": "timed out"}.get(entry.ending, f"ended as {entry.ending}")
    return f"the trial {how}: {entry.detail}"


def _audited(slot: Slot, entry: Entry, run: Json | None, prefixes: set[str]) -> Entry:
    if entry.ending != "finished":
        return entry
    recorded_by_runner = sum(turn.tool is not None for turn in slot.task.script)
    if run is None or not (run["has_agent"] or run["step_count"] > recorded_by_runner):
        return replace(entry, ending="silent", detail="it sent no spans")
    ignored = slot.plan.file.scenarios.untraced_arguments
    if detail := served.mismatch(entry.calls, _steps(run), entry.tools, ignored, prefixes):
        return replace(entry, ending="untraced", detail=detail)
    return entry


def _steps(run: Json) -> list[served.Step]:
    return [served.step_of(**step) for step in run["calls"] or []]


def _required(slot: Slot, entry: Entry) -> list[Outcome]:
    """A wrong state always counts. A right one counts only for a run that finished in plain sight."""
    check, state = slot.plan.file.scenarios.check, entry.state
    if state is not None and (entry.ending == "finished" or not state.passed):
        return [journal.of_state(slot, check, state, entry.at)]
    if entry.ending in ("crashed", "timed_out"):
        return [journal.outcome(slot, check, False, entry.at, observed={"ending": entry.ending})]
    return []


def _traced(backend: Backend, slots: Sequence[Slot]) -> dict[str, Json]:
    ours = f"starts_with(run_id, {duck.literal(f'{slots[0].evaluation}/')})"
    # The runner's spans name no agent, and every SDK's resource does.
    query = f"""
        SELECT run_id, step_count, has_agent, calls
        FROM (SELECT run_id, steps AS step_count, agent IS NOT NULL AS has_agent FROM runs WHERE {ours})
        LEFT JOIN (
            SELECT run_id, list({{'name': name, 'arguments': arguments, 'status': status}} ORDER BY step) AS calls
            FROM steps
            WHERE {ours} AND kind IN ('tool', 'handoff') AND status <> 'requested'
            GROUP BY run_id
        ) USING (run_id)
    """
    return {row["run_id"]: row for row in backend.sql(query).read_all().to_pylist()}
