"""One trial: a fresh sandbox, the agent, and the state before and after."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spangate.core import clock
from spangate.core.messages import count, suggest
from spangate.evals import expectations
from spangate.evals.expectations import Answer, State
from spangate.evals.faults import Schedule
from spangate.evals.runner import conversation, importing, journal, recordings, spans
from spangate.evals.runner.agents import Agent
from spangate.evals.runner.conversation import Conversation, Exchange, User
from spangate.evals.runner.fixtures import Fixture, SandboxError, SandboxLostError
from spangate.evals.runner.gateway import Gateway
from spangate.evals.runner.injection import Scene
from spangate.evals.runner.journal import Entry
from spangate.evals.runner.plan import Slot
from spangate.evals.runner.recorder import Recorder
from spangate.evals.runner.sandbox import Sandbox
from spangate.evals.setfile import SetFile
from spangate.scoring import claims
from spangate.verify.source import SourceError


class Supply:
    """Makes the user's sandboxes, and knows what they have started with."""

    def __init__(self, file: SetFile) -> None:
        self.make: Callable[[Mapping[str, Any], Sequence[str], float], Fixture]
        if isinstance(sandbox := file.scenarios.sandbox, str):
            factory = importing.find(sandbox, file.folders)
            self.make, self.is_shared = lambda state, methods, _: Fixture(factory, state, methods), False
        else:
            from spangate.evals.runner.mcp.fixture import Launcher

            launcher = Launcher(sandbox, file.folders)
            self.make, self.is_shared = launcher, launcher.is_shared
        self._sizes: dict[str, dict[str, int]] = {}
        self._left: set[tuple[str, str]] = set()

    def check(self, slot: Slot, state: State) -> None:
        """Rows that an earlier trial left would pass for this one's work. Times and ids may vary, so count rows."""
        place = f"{slot.plan.file.path}: task {slot.task.id}"
        for table in (table for each in slot.task.expectations for table in each.state if table not in state):
            raise SandboxError(f"{place}: the sandbox's snapshot has no table {table!r}; {suggest(table, state)}")
        sizes = {table: len(rows) for table, rows in state.items()}
        first = self._sizes.setdefault(json.dumps(slot.task.state), sizes)
        for table in (table for table in {**first, **sizes} if first.get(table) != sizes.get(table)):
            raise SandboxError(
                f"{place}: the sandbox is not fresh: from the same state, {table!r} began with "
                f"{count(sizes.get(table, 0), 'row')}, and earlier with {first.get(table, 0):,}; "
                "make each sandbox share nothing with the others"
            )
        if (json.dumps(slot.task.state), _digest(state)) in self._left:
            raise SandboxError(
                f"{place}: the sandbox is not fresh: it began as an earlier trial had left it; "
                "make each sandbox share nothing with the others"
            )

    def note(self, slot: Slot, start: str, state: State) -> None:
        """A row that was only edited changes no count, so remember what each trial left."""
        if (end := _digest(state)) != start:
            self._left.add((json.dumps(slot.task.state), end))


def run(slot: Slot, supply: Supply, user: User, agent: Agent, gateway: Gateway, recorder: Recorder) -> Entry:
    """Raises only before the trial begins, or if the store fails."""
    agent.prepare()
    sandbox = _sandbox(slot, supply)
    scene, snapshot = sandbox.scene, _digest(sandbox.scene.before)

    def record(exchange: Exchange) -> None:
        if slot.task.is_conversation:
            recorder.hold(spans.of_turn(slot, exchange, snapshot))

    try:
        supply.check(slot, scene.before)
        recorder.hold(reported=[journal.begun(slot)])
        recorder.sync()
        with gateway.exposing(sandbox, agent, slot.trace_id) as urls:
            document = _document(slot, scene.tools, gateway.otlp) | urls
            start = time.time_ns()
            held = conversation.hold(slot, user, agent, sandbox, document, record)
            end = time.time_ns()
    except BaseException:
        with suppress(SandboxError):
            sandbox.finish()
        raise
    entry = _judged(slot, sandbox, held, lambda after: supply.note(slot, snapshot, after))
    entry = replace(entry, calls=list(scene.calls), tools=scene.tools)
    entry = replace(entry, faults=[fault.kind for fault in scene.schedule.struck])
    if slot.task.simulated_user:
        entry = replace(entry, recording=recordings.of(slot.task, [each.turn for each in held.exchanges], slot.seed))
    if slot.task.is_conversation:
        top = spans.around_turns(slot, start, end)
    else:
        top = spans.top(slot, start, end, held.reply.answer, snapshot)
    recorder.hold([top], journal.ended(slot, entry))
    recorder.sync()
    return entry


def _sandbox(slot: Slot, supply: Supply) -> Sandbox:
    task, scenarios = slot.task, slot.plan.file.scenarios
    named = [*(fault.tool for fault in task.faults), *(fault.does for fault in task.faults)]
    methods = [*scenarios.tools, *filter(None, [*named, *(turn.tool for turn in task.turns or [])])]

    def fixture() -> Fixture:
        return supply.make(scenarios.state | task.state, methods, slot.timeout)

    try:
        return Sandbox(lambda: Scene(fixture, scenarios.tools, Schedule(task.faults, slot.seed)), slot.timeout)
    except SandboxError as error:
        raise SandboxError(f"{slot.plan.file.path}: task {task.id}: {scenarios.sandbox}: {error}") from None


def _document(slot: Slot, tools: list[str], otlp_endpoint: str) -> dict[str, Any]:
    """What is the same in every turn."""
    return {
        "user_id": slot.task.user,
        "run_id": slot.run_id,
        "seed": slot.seed,
        "tools": tools,
        "otlp_endpoint": otlp_endpoint,
    }


def _judged(slot: Slot, sandbox: Sandbox, held: Conversation, note: Callable[[State], None]) -> Entry:
    reply = held.reply
    entry = Entry(reply.ending, clock.now(), reply.detail)
    if reply.ending == "finished" and not (reply.answer or "").strip():
        entry = replace(entry, ending="silent", detail="it gave no answer")
    if entry.detail and slot.task.is_conversation:
        entry = replace(entry, detail=f"in turn {len(held.exchanges)}, {entry.detail}")
    try:
        note(after := sandbox.finish())
        if held.user_error:
            # The agent was not given the whole task, so even a wrong state says nothing of it.
            return replace(entry, ending="simulator_error", detail=held.user_error)
        claim = slot.plan.file.contract_of(slot.task).outcome.claim
        texts = [each.answer or "" for each in held.exchanges] if entry.ending == "finished" else []
        answers = [Answer(text, bool(claims.made_in(text, claim))) for text in texts]
        if not (accepted := slot.task.accepted(sandbox.scene.schedule.struck, answers)):
            return entry
        state, wrong = expectations.judge(accepted, sandbox.scene.before, after, answers)
    except (SandboxError, SourceError) as error:
        is_cause = entry.ending == "finished" or isinstance(error, SandboxLostError)
        return replace(entry, ending="sandbox_error", detail=str(error)) if is_cause else entry
    return replace(entry, state=state, response=wrong is None, detail=entry.detail or wrong)


def _digest(state: State) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:12]
