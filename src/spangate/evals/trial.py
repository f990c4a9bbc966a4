"""One trial: a fresh sandbox, the agent, and the state before and after."""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spangate import clock
from spangate.evals import expectations, journal, spans
from spangate.evals.agents import Agent, Reply
from spangate.evals.expectations import State
from spangate.evals.faults import Schedule
from spangate.evals.fixtures import Fixture, SandboxError
from spangate.evals.gateway import Gateway
from spangate.evals.injection import Scene
from spangate.evals.journal import Entry
from spangate.evals.plan import Slot
from spangate.evals.recorder import Recorder
from spangate.evals.sandbox import Sandbox
from spangate.messages import suggest
from spangate.verify.source import SourceError


def run(slot: Slot, factory: Callable[..., Any], agent: Agent, gateway: Gateway, recorder: Recorder) -> Entry:
    """Raises only before the trial begins, or if the store fails."""
    agent.prepare()
    sandbox = _sandbox(slot, factory)
    scene, snapshot = sandbox.scene, _digest(sandbox.scene.before)
    try:
        _check_tables(slot, scene.before)
        recorder.hold(reported=[journal.begun(slot)])
        recorder.sync()
        with gateway.exposing(sandbox) as tools_url:
            start = time.time_ns()
            sandbox.open_for(slot.timeout)
            reply = agent.run(_document(slot, tools_url, gateway.otlp), slot.timeout)
            end = time.time_ns()
    except BaseException:
        with suppress(SandboxError):
            sandbox.finish()
        raise
    entry = _judged(slot, sandbox, reply)
    entry = replace(entry, calls=dict(scene.calls), faults=[fault.kind for fault in scene.schedule.struck])
    recorder.hold([spans.top(slot, start, end, reply.answer, snapshot)], journal.ended(slot, entry))
    return entry


def _sandbox(slot: Slot, factory: Callable[..., Any]) -> Sandbox:
    task, scenarios = slot.task, slot.plan.file.scenarios
    methods = [*scenarios.tools, *(fault.does for fault in task.faults if fault.does)]

    def fixture() -> Fixture:
        return Fixture(factory, scenarios.state | task.state, methods)

    try:
        return Sandbox(lambda: Scene(fixture, scenarios.tools, Schedule(task.faults, slot.seed)), slot.timeout)
    except SandboxError as error:
        raise SandboxError(f"{slot.plan.file.path}: task {task.id}: {scenarios.sandbox}: {error}") from None


def _check_tables(slot: Slot, state: State) -> None:
    for table in (table for each in slot.task.expectations for table in each.state if table not in state):
        cause = f"the sandbox's snapshot has no table {table!r}; {suggest(table, state)}"
        raise SandboxError(f"{slot.plan.file.path}: task {slot.task.id}: {cause}")


def _document(slot: Slot, tools_url: str, otlp_endpoint: str) -> dict[str, Any]:
    return {
        "request": slot.task.request,
        "user_id": slot.task.user,
        "run_id": slot.run_id,
        "seed": slot.seed,
        "tools": slot.plan.file.scenarios.tools,
        "tools_url": tools_url,
        "traceparent": f"00-{slot.trace_id}-{slot.span_id}-01",
        "otlp_endpoint": otlp_endpoint,
    }


def _judged(slot: Slot, sandbox: Sandbox, reply: Reply) -> Entry:
    entry = Entry(reply.ending, clock.now(), reply.detail)
    if reply.ending == "finished" and not (reply.answer or "").strip():
        entry = replace(entry, ending="silent", detail="it gave no answer")
    try:
        after = sandbox.finish()
        if not (accepted := slot.task.accepted(sandbox.scene.schedule.struck)):
            return entry
        answer = reply.answer if entry.ending == "finished" else None
        state, response = expectations.judge(accepted, sandbox.scene.before, after, answer)
    except (SandboxError, SourceError) as error:
        return replace(entry, ending="sandbox_error", detail=str(error)) if entry.ending == "finished" else entry
    return replace(entry, state=state, response=response)


def _digest(state: State) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:12]
