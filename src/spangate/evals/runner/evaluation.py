"""A whole evaluation: run the trials that remain, audit them, and gate."""

import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace

from spangate.app.backend import Backend
from spangate.core.messages import count
from spangate.errors import NotFoundError, SpangateError
from spangate.evals.runner import audit, cautions, conversation, holdout, journal, recordings, targets, trial, verdict
from spangate.evals.runner.agents import Agent
from spangate.evals.runner.gateway import Gateway
from spangate.evals.runner.journal import Entry
from spangate.evals.runner.mcp import addresses
from spangate.evals.runner.plan import Plan, Slot
from spangate.evals.runner.recorder import Recorder
from spangate.evals.runner.simulator import Simulator
from spangate.gate.trials import ENVIRONMENT
from spangate.judge.settings import SimulatorSettings
from spangate.reports.gate import Evaluation, GateReport
from spangate.trajectory.build_config import Price

# Called after each trial, with how many are done and how many there are.
Progress = Callable[[Slot, Entry, int, int], None]


@dataclass(frozen=True)
class Options:
    """How to run a plan."""

    jobs: int = 4
    resume: bool = False
    baseline: str | None = None
    grpc: bool = False
    otlp_port: int = 0
    # How long to wait for an HTTP agent's last spans. SDKs send theirs every 5 seconds.
    span_wait: float = 6.0
    every_run: bool = False
    # Every warning is a doubt.
    strict: bool = False
    # Adds what the HTML report draws.
    overview: bool = False
    simulator: SimulatorSettings = field(default_factory=SimulatorSettings)
    prices: dict[str, Price] = field(default_factory=dict)
    progress: Progress = lambda *_: None
    # Once set, the trials that have begun end, and no other begins.
    stop: threading.Event = field(default_factory=threading.Event)


def evaluate(backend: Backend, plan: Plan, options: Options) -> GateReport:
    if options.baseline == plan.release:
        raise SpangateError("a release cannot be its own baseline")
    is_simulated = any(task.simulated_user for task in plan.tasks)
    with closing(Simulator(options.simulator, options.prices)) if is_simulated else nullcontext() as simulator:
        return _evaluate(backend, plan, options, simulator)


def _evaluate(backend: Backend, plan: Plan, options: Options, simulator: Simulator | None) -> GateReport:
    supply = trial.Supply(plan.file)
    evaluation = journal.latest(backend, plan) if options.resume else plan.new_evaluation()
    if evaluation is None:
        raise NotFoundError(
            "there is nothing to resume: the store has no evaluation with this set, contract, agent, release, seed, "
            "tasks and trials; leave out --resume to start one"
        )
    entries = journal.read(backend, evaluation) if options.resume else {}
    slots = [_attempt(slot, entries) for slot in plan.slots(evaluation)]
    uses, recorder = holdout.record(plan, evaluation), Recorder(backend)
    crew = _Crew(slots, entries, supply, simulator, recorder, options)
    resumed = crew.done
    try:
        crew.work()
    finally:
        recorder.commit()
    if crew.done < len(slots):
        raise SpangateError(f"stopped after {crew.done:,} of {count(len(slots), 'run')}; add --resume to go on")
    cut_short = [replace(slot, is_repeat=False) for slot in slots if slot.is_repeat]
    # From the store, where another runner's use of the same trials would show.
    settled = audit.settle(backend, recorder, [*slots, *cut_short], journal.read(backend, evaluation))
    results, dropped = verdict.sift(backend, settled[: len(slots)], settled[len(slots) :])
    report = verdict.decide(
        backend, results, dropped, options.baseline, options.every_run, options.strict, options.overview
    )
    return report | {"evaluation": _summary(plan, results, uses, resumed, simulator)}


def _attempt(slot: Slot, entries: dict[str, Entry]) -> Slot:
    """A trial that the runner's own death cut short gets one more attempt. No other trial ever does."""
    first = entries.get(slot.run_id)
    return slot.again() if slot.again().run_id in entries or (first and first.ending == "interrupted") else slot


class _Crew:
    """Threads that each have an agent, and take the next trial until none is left."""

    def __init__(
        self,
        slots: Sequence[Slot],
        entries: dict[str, Entry],
        supply: trial.Supply,
        simulator: Simulator | None,
        recorder: Recorder,
        options: Options,
    ) -> None:
        self._plan, self._total = slots[0].plan, len(slots)
        self._pending = deque(slot for slot in slots if slot.run_id not in entries)
        self.done = len(slots) - len(self._pending)
        self._supply, self._recorder, self._options = supply, recorder, options
        self._simulator = simulator
        self._gateway, self._guard = Gateway(recorder), threading.Lock()
        self._errors: list[BaseException] = []

    def work(self) -> None:
        plan, options, gateway = self._plan, self._options, self._gateway
        if not self._pending:
            return
        with gateway.serving(options.grpc, options.otlp_port):
            protocol = "grpc" if options.grpc else "http/protobuf"
            environment = targets.environment_for(plan.release, ENVIRONMENT, gateway.otlp, protocol)
            jobs = 1 if self._supply.is_shared else min(options.jobs, len(self._pending))
            crew = [self._start(environment) for _ in range(jobs)]
            threads = [threading.Thread(target=self._take_trials, args=(agent,), daemon=True) for agent in crew]
            try:
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
            except BaseException:
                # Killing the agents below is no crash of theirs, and must not be recorded as one.
                self._recorder.seal()
                raise
            finally:
                for agent in crew:
                    agent.stop()
            if plan.target.kind == "url" and self.done:
                time.sleep(options.span_wait)
        if self._errors:
            raise self._errors[0]

    def _start(self, environment: dict[str, str]) -> Agent:
        """With an MCP address that lasts through all of its trials."""
        scenarios, target, gateway = self._plan.file.scenarios, self._plan.target, self._gateway
        if scenarios.mcp_env or addresses.PLACEHOLDER in target.given or not isinstance(scenarios.sandbox, str):
            gateway.mcp.load()
        token = secrets.token_hex(16)
        url = f"{gateway.http}/mcp/{token}"
        variables = dict.fromkeys(filter(None, [addresses.VARIABLE, scenarios.mcp_env]), url)
        target = replace(target, given=target.given.replace(addresses.PLACEHOLDER, url))
        agent = target.start(environment | variables, gateway.http)
        gateway.mcp.assign(agent, token)
        return agent

    def _take_trials(self, agent: Agent) -> None:
        try:
            while slot := self._next():
                entry = trial.run(slot, self._supply, self._user(slot), agent, self._gateway, self._recorder)
                with self._guard:
                    self.done += 1
                    self._options.progress(slot, entry, self.done, self._total)
        except BaseException as error:
            self._errors.append(error)

    def _user(self, slot: Slot) -> conversation.User:
        if self._simulator and slot.task.simulated_user:
            return self._simulator.user(slot)
        return conversation.scripted(slot.task.script)

    def _next(self) -> Slot | None:
        with suppress(IndexError):
            return None if self._errors or self._options.stop.is_set() else self._pending.popleft()
        return None


def _summary(
    plan: Plan, results: Sequence[audit.Result], holdout_uses: int | None, resumed: int, simulator: Simulator | None
) -> Evaluation:
    declared = Counter[str](kind for each in results for kind in {fault.kind for fault in each.slot.task.faults})
    struck = Counter(kind for each in results for kind in set(each.entry.faults))
    return {
        "id": results[0].slot.evaluation,
        "set": plan.file.scenarios.name,
        "version": plan.file.scenarios.version,
        "seed": plan.seed,
        "tasks": len(plan.tasks),
        "trials": plan.trials,
        "holdout_uses": holdout_uses,
        "warnings": cautions.of(plan.file, results),
        "resumed": resumed,
        "repeated": sum(each.slot.is_repeat for each in results),
        "faults": {kind: {"runs": runs, "struck": struck[kind]} for kind, runs in sorted(declared.items())},
        "simulator": simulator.spent if simulator else None,
        "runs": [
            {
                "run_id": each.slot.run_id,
                "task_id": each.slot.task.id,
                "trial": each.slot.trial,
                "ending": each.entry.ending,
                "detail": each.entry.detail,
                "state": each.entry.state.passed if each.entry.state else None,
                "response": each.entry.response,
                "faults": each.entry.faults,
                "turns": recordings.turns(each.slot.task, each.entry.recording) if each.entry.recording else None,
            }
            for each in results
        ],
    }
