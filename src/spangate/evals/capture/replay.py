"""An incident as a task: the same turns, and faults that make the sandbox's tools behave as production's did."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from spangate.core.messages import count
from spangate.errors import SpangateError, TooLargeError
from spangate.evals.capture import dialogue
from spangate.evals.capture.incident import Incident, Row, Turn
from spangate.evals.capture.values import as_object, parsed
from spangate.evals.scenarios import ScenarioSet
from spangate.evals.turns import MAX_TURNS
from spangate.insight.drafting import effects
from spangate.trajectory.twins import has_prefix

Json = dict[str, Any]

# As the rule engine's `timed_out`.
_TIMEOUT = re.compile(
    r"time[ _-]?out|timed[ _-]?out|deadline|\b504\b|connection[ _-]?(reset|aborted|closed|lost)|ECONNRESET", re.I
)
_RATE_LIMIT = re.compile(r"rate[ _-]?limit|too[ _-]?many[ _-]?requests|^429$", re.I)
_NO_EFFECT = ("missing", "reversed")
_STEP_NUMBERS = ("step", "retry_of", "requested_by", "ended_before")


@dataclass(frozen=True)
class Replay:
    # The task's `request` or `turns`.
    words: Json
    faults: list[Json]
    # The steps of all the runs that it replays, as those of one run.
    steps: list[Row]
    # What the task cannot reproduce, or only guesses at.
    caveats: list[str]


def of(incident: Incident, scenarios: ScenarioSet, with_results: bool, request: str | None) -> Replay:
    """With a `request`, the task is that one turn, and meets only what the incident's own run met."""
    earlier = [run for run in incident.earlier if _is_earlier_turn(run, incident)]
    runs = [incident] if request else [*filter(_has_words, earlier), incident]
    steps = _joined(runs, incident.reported_failures)
    tools = _in_set({step["name"] for step in steps if step["name"] and step["kind"] != "model"}, scenarios)
    calls = list(filter(dialogue.has_run, steps))
    known = [step for step in calls if step["name"] in tools]
    script = dialogue.script(incident, runs, steps, tools)
    reader = _Reader(incident, known, with_results)

    def faults_of(step: Row) -> list[Json]:
        said = script.said_after.get(step["step"] - 1, [])
        return [*({"fault": "changed_requirement", "text": text} for text in said), *reader.faults(step)]

    faults = [fault | {"tool": tools[fault["tool"]]} for fault in _placed(known, list(map(faults_of, known)), reader)]
    caveats = []
    if unknown := sorted({step["name"] or "" for step in calls} - tools.keys()):
        caveats.append(f"The run called {', '.join(unknown)}, which the set's tools lack.")
    for run in (each.run for each in runs if each.run["evidence"] == "partial"):
        which = "The run" if run is incident.run else "An earlier turn"
        caveats.append(f"{which} is partial ({run['evidence_gap']}), so the task may lack a fault that it met.")
    if request and (earlier or len(script.turns) > 1):
        caveats.append("The task has only one turn of the conversation. Put the others in its request and state.")
    elif unheard := len(earlier) + 1 - len(runs):
        caveats.append(f"The task lacks {count(unheard, 'earlier turn')}, whose words the store does not have.")
    caveats += [] if request else script.caveats
    words = {"request": request} if request else _words(incident, script.turns)
    return Replay(words, faults, steps, list(dict.fromkeys([*caveats, *reader.guesses])))


def _is_earlier_turn(turn: Turn, incident: Incident) -> bool:
    """Not another agent's share of the conversation, nor an earlier attempt at the same turn."""
    theirs, ours = turn.run, incident.run
    return bool(theirs["agent"] == ours["agent"] and theirs["given_run_id"] != ours["given_run_id"])


def _has_words(turn: Turn) -> bool:
    """A decision can stand for them."""
    return any(each.words for each in turn.hearings) or any(step["decision"] for step in turn.steps)


def _words(incident: Incident, turns: list[Json]) -> Json:
    run_id = incident.run["run_id"]
    if not turns or not _has_words(incident):
        raise SpangateError(f"run {run_id} did not record what the user asked; give it with --request")
    if len(turns) > MAX_TURNS:
        problem = f"run {run_id} ends {len(turns):,} turns, and a task can have {MAX_TURNS}"
        raise TooLargeError(f"{problem}; sum them up in --request")
    return {"turns": turns} if len(turns) > 1 else {"request": turns[0]["user"]}


def _joined(runs: Sequence[Turn], reported_failures: set[tuple[str, int]]) -> list[Row]:
    """Numbered from 1 through all the runs, each with `reports_failure`."""
    steps: list[Row] = []
    for run in runs:
        before = len(steps)
        for step in run.steps:
            moved = {name: step[name] and step[name] + before for name in _STEP_NUMBERS}
            steps.append(step | moved | {"reports_failure": (step["run_id"], step["step"]) in reported_failures})
    return steps


def _in_set(traced: set[str], scenarios: ScenarioSet) -> dict[str, str]:
    """The set's name for each traced tool that it has. An MCP client may have put a prefix before it."""
    if not (tools := scenarios.tools):
        # The set takes whatever its MCP server lists.
        return {name: name for name in traced}
    found = {name: name for name in traced if name in tools}
    is_over_mcp = scenarios.mcp_env or not isinstance(scenarios.sandbox, str)
    for name in traced - found.keys() if is_over_mcp else ():
        if bare := [tool for tool in tools if tool not in traced and has_prefix(name, tool)]:
            found[name] = max(bare, key=len)
    return found


class _Reader:
    """Tells, call by call and in order, what the sandbox would have to do differently."""

    def __init__(self, incident: Incident, calls: Sequence[Row], with_results: bool) -> None:
        self._incident, self._with_results = incident, with_results
        self.arguments = {step["step"]: as_object(step["arguments"]) for step in calls}
        self.guesses: list[str] = []
        # The values that mutating calls have named so far. None stands for a call that named no id.
        self._touched: set[str | None] = set()
        failed = [step for step in calls if step["status"] == "error" or step["reports_failure"]]
        effects = {outcome["effect"] for outcome in incident.failed_checks}
        self._left_nothing = bool(effects & {*_NO_EFFECT})
        self._was_doubled = "duplicate" in effects
        self._is_unexplained = effects == {None} and incident.violation is None
        self._a_write_failed = any(self.writes(step["name"]) for step in failed if self._is_own(step))
        self._last_success = {step["name"]: step["step"] for step in calls if step["status"] == "ok"}

    def _is_own(self, step: Row) -> bool:
        """The failed checks are about the incident's run, and say nothing of the earlier turns."""
        return bool(step["run_id"] == self._incident.run["run_id"])

    def writes(self, tool: str) -> bool:
        contract = self._incident.contract
        return _among(tool, contract.mutating_tools) or (not contract.tools.mutating and effects.named_to_write(tool))

    def faults(self, step: Row) -> Iterator[Json]:
        tool, arguments = step["name"], self.arguments[step["step"]]
        ids = {json.dumps(value) for name, value in arguments.items() if effects.is_identifier(name)}
        if step["status"] == "error":
            yield self._error(step)
        elif step["reports_failure"]:
            yield {"fault": "misleading_confirmation", "result": parsed(step["result"])}
        elif _among(tool, self._incident.contract.tools.escalation):
            return
        elif self.writes(tool):
            yield from self._unkept_promise(step) if self._is_own(step) else ()
        elif self._with_results and step["result"] is not None and not self._may_see_a_write(step, ids):
            yield {"fault": "recorded_result", "result": parsed(step["result"])}
        if self.writes(tool):
            self._touched |= ids or {None}

    def _may_see_a_write(self, step: Row, ids: set[str]) -> bool:
        """Such a read must show what the agent under test has done, and not what production's agent did."""
        reconciles = _among(step["name"], self._incident.contract.tools.reconciling)
        if reconciles and not parsed(step["result"]):
            return True
        unclear = None in self._touched or not ids or reconciles
        return bool(self._touched) and (unclear or not self._touched.isdisjoint(ids))

    def _unkept_promise(self, step: Row) -> Iterator[Json]:
        if self._is_unexplained and not self._a_write_failed:
            self.guesses.append(
                f"The failed check gives no effect, so the task assumes that {step['name']} answered and did nothing. "
                "If not, remove its misleading_confirmation."
            )
        elif not self._left_nothing:
            return
        yield {"fault": "misleading_confirmation"} | ({"result": parsed(step["result"])} if step["result"] else {})

    def _error(self, step: Row) -> Json:
        kind, message = step["error_type"] or "", step["error_message"] or ""
        if _TIMEOUT.search(f"{kind} {message[:300]}"):
            return {"fault": "timeout_after_commit" if self._committed(step) else "timeout_before_commit"}
        if _RATE_LIMIT.search(kind):
            return {"fault": "rate_limit"}
        # A tracer may record the class with its module, and the agent catches it by name.
        name = re.sub(r"[^\w-]", "_", kind.rpartition(".")[2])[:200] or "ToolError"
        return {"fault": "recorded_error", "error": name} | ({"text": message} if message else {})

    def _committed(self, step: Row) -> bool:
        if not self.writes(step["name"]) or (self._left_nothing and self._is_own(step)):
            return False
        if self._was_doubled:
            return True
        # A check that failed with no call having succeeded is best explained by nothing having been done.
        succeeded = self._last_success.get(step["name"], 0) > step["step"]
        committed = succeeded or not (self._incident.failed_checks and self._is_own(step))
        when = "after" if committed else "before"
        self.guesses.append(f"No outcome shows if {step['name']} timed out before or after its commit; assumed {when}.")
        return committed


def _placed(calls: Sequence[Row], faults: Sequence[Sequence[Json]], reader: _Reader) -> list[Json]:
    """Gives each fault its tool and the calls that it strikes. Those of calls in a row become one."""
    names = _telling_names(calls, reader)
    seen = Counter[str]()
    placed: list[Json] = []
    latest: dict[str, Json] = {}
    for step, own in zip(calls, faults, strict=True):
        tool = step["name"]
        args = {name: reader.arguments[step["step"]][name] for name in names[tool]}
        seen[call := json.dumps([tool, args])] += 1
        for fault in own:
            last = latest.get(same := call + json.dumps(fault))
            # The first of a call's faults is outermost, so a message cannot follow a fault that answers by itself.
            if last and len(own) == 1 and last["from_call"] + last["times"] == seen[call]:
                last["times"] += 1
            else:
                where = {"tool": tool, "args": args, "from_call": seen[call], "times": 1}
                latest[same] = {"fault": fault["fault"], **where, **fault}
                placed.append(latest[same])
    usual = {"args": {}, "from_call": 1, "times": 1}
    return [{key: value for key, value in each.items() if usual.get(key, ...) != value} for each in placed]


def _telling_names(calls: Sequence[Row], reader: _Reader) -> dict[str, list[str]]:
    """The arguments that tell a tool's calls apart. Ids alone where they can, as a model words the others anew."""
    shared: dict[str, list[str]] = {}
    for step in calls:
        arguments = reader.arguments[step["step"]]
        shared[step["name"]] = [name for name in shared.get(step["name"], arguments) if name in arguments]
    return {
        tool: list(filter(effects.is_identifier, names)) or ([] if reader.writes(tool) else names)
        for tool, names in shared.items()
    }


def _among(tool: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
