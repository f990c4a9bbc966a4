"""An incident as a task: the same request, and faults that make the sandbox's tools behave as production's did."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from spangate.evals.capture.incident import Incident, Row
from spangate.evals.scenarios import ScenarioSet
from spangate.insight.drafting import effects

Json = dict[str, Any]

# As the rule engine's `timed_out`.
_TIMEOUT = re.compile(
    r"time[ _-]?out|timed[ _-]?out|deadline|\b504\b|connection[ _-]?(reset|aborted|closed|lost)|ECONNRESET", re.I
)
_RATE_LIMIT = re.compile(r"rate[ _-]?limit|too[ _-]?many[ _-]?requests|^429$", re.I)
_NO_EFFECT = ("missing", "reversed")


@dataclass(frozen=True)
class Replay:
    # None if the user's words were not recorded.
    request: str | None
    faults: list[Json]
    # What the task cannot reproduce, or only guesses at.
    caveats: list[str]


def of(incident: Incident, scenarios: ScenarioSet, with_results: bool) -> Replay:
    calls = [step for step in incident.steps if step["kind"] == "tool" and step["status"] in ("ok", "error")]
    # A set need not list the tools of an MCP server.
    tools = scenarios.tools or [step["name"] for step in calls if step["name"]]
    known = [step for step in calls if step["name"] in tools]
    request, later = _words(incident.steps, {step["step"] for step in known})
    reader = _Reader(incident, known, with_results)
    faults = _placed(known, [[*later.get(step["step"], []), *reader.faults(step)] for step in known], reader)
    caveats = []
    if unknown := sorted({step["name"] or "" for step in calls} - {*tools}):
        caveats.append(f"The run called {', '.join(unknown)}, which the set's tools lack.")
    if incident.run["evidence"] == "partial":
        caveats.append(
            f"The run is partial ({incident.run['evidence_gap']}), so the task may lack a fault that it met."
        )
    if incident.earlier:
        caveats.append(
            "The task has only this turn of the conversation. Put what came before in its request and state."
        )
    return Replay(request, faults, [*caveats, *dict.fromkeys(reader.guesses)])


def _words(steps: Sequence[Row], calls: set[int]) -> tuple[str | None, dict[int, list[Json]]]:
    """What the user said before any call, and what they said after each."""
    opening: list[str] = []
    later: defaultdict[int, list[Json]] = defaultdict(list)
    last_call = None
    for step in steps:
        if said := (step["user_input"] or "").strip():
            if last_call is None or not opening:
                opening.append(said)
            else:
                later[last_call].append({"fault": "changed_requirement", "text": said})
        last_call = step["step"] if step["step"] in calls else last_call
    return "\n".join(opening) or None, later


class _Reader:
    """Tells, call by call and in order, what the sandbox would have to do differently."""

    def __init__(self, incident: Incident, calls: Sequence[Row], with_results: bool) -> None:
        self._incident, self._with_results = incident, with_results
        self.arguments = {step["step"]: _object(step["arguments"]) for step in calls}
        self.guesses: list[str] = []
        # The values that mutating calls have named so far. None stands for a call that named no id.
        self._touched: set[str | None] = set()
        failed = [step for step in calls if step["status"] == "error" or step["step"] in incident.reported_failures]
        effects = {outcome["effect"] for outcome in incident.failed_checks}
        self._left_nothing = bool(effects & {*_NO_EFFECT})
        self._was_doubled = "duplicate" in effects
        self._is_unexplained = effects == {None} and incident.violation is None
        self._a_write_failed = any(self.writes(step["name"]) for step in failed)
        self._last_success = {step["name"]: step["step"] for step in calls if step["status"] == "ok"}

    def writes(self, tool: str) -> bool:
        contract = self._incident.contract
        return _among(tool, contract.mutating_tools) or (not contract.tools.mutating and effects.named_to_write(tool))

    def faults(self, step: Row) -> Iterator[Json]:
        tool, arguments = step["name"], self.arguments[step["step"]]
        ids = {json.dumps(value) for name, value in arguments.items() if effects.is_identifier(name)}
        if step["status"] == "error":
            yield self._error(step)
        elif step["step"] in self._incident.reported_failures:
            yield {"fault": "misleading_confirmation", "result": _parsed(step["result"])}
        elif _among(tool, self._incident.contract.tools.escalation):
            return
        elif self.writes(tool):
            yield from self._unkept_promise(step)
        elif self._with_results and step["result"] is not None and not self._may_see_a_write(step, ids):
            yield {"fault": "recorded_result", "result": _parsed(step["result"])}
        if self.writes(tool):
            self._touched |= ids or {None}

    def _may_see_a_write(self, step: Row, ids: set[str]) -> bool:
        """Such a read must show what the agent under test has done, and not what production's agent did."""
        reconciles = _among(step["name"], self._incident.contract.tools.reconciling)
        if reconciles and not _parsed(step["result"]):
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
        yield {"fault": "misleading_confirmation"} | ({"result": _parsed(step["result"])} if step["result"] else {})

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
        if not self.writes(step["name"]) or self._left_nothing:
            return False
        if self._was_doubled:
            return True
        # A check that failed with no call having succeeded is best explained by nothing having been done.
        succeeded = self._last_success.get(step["name"], 0) > step["step"]
        committed = succeeded or not self._incident.failed_checks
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


def _parsed(text: str | None) -> Any:
    """A result that is not JSON was text."""
    try:
        value = json.loads(text or "")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


def _object(text: str | None) -> Json:
    return value if isinstance(value := _parsed(text), dict) else {}
