"""Compare the calls that a sandbox served with those in the run's trace."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from spangate.core.messages import count
from spangate.trajectory.twins import has_prefix

Json = dict[str, Any]
# Stands for a value that the store cannot hold, and matches any.
_UNSTORED = "[not stored]"
_MAX_DEPTH = 50


@dataclass(frozen=True)
class Call:
    """One that the sandbox served."""

    tool: str
    arguments: Json | None
    # The tool's own, which a tracer may fill in or leave out.
    defaults: Json = field(default_factory=dict)
    over_mcp: bool = False
    # Whether the agent was sent a result, and not an error or a refusal.
    is_ok: bool = False


@dataclass(frozen=True)
class Step:
    """One that the trace shows. Its `arguments` are None if they were not recorded as a JSON object."""

    name: str
    arguments: Json | None
    is_ok: bool = True
    # Blocked calls count as not having run, so most rules do not look at them.
    is_blocked: bool = False


def storable(value: Any, depth: int = 0) -> Any:
    """Without what the store's JSON refuses: NaN, infinity, half a surrogate pair, or very deep nesting."""
    if depth > _MAX_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        return _UNSTORED
    if isinstance(value, dict):
        return {storable(key): storable(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [storable(inner, depth + 1) for inner in value]
    return _UNSTORED if isinstance(value, str) and re.search("[\ud800-\udfff]", value) else value


def step_of(name: str | None, arguments: str | None, status: str) -> Step:
    parsed = _decoded(arguments)
    return Step(name or "", parsed if isinstance(parsed, dict) else None, status == "ok", status == "blocked")


def mismatch(
    calls: Sequence[Call],
    steps: Sequence[Step],
    tools: Collection[str],
    ignored: Collection[str] = (),
    prefixes: Collection[str] = (),
) -> str | None:
    """The first way in which the trace is untrue, if any. Arguments named in `ignored` are not compared.

    `prefixes` are the `prefixes_shown` by the agent's other trials.
    """
    known = dict.fromkeys([*(call.tool for call in calls), *tools])
    tool_of = _tools_by_traced_name({step.name for step in steps}, calls, known)
    for tool in known:
        served = [call for call in calls if call.tool == tool]
        traced = [step for step in steps if tool_of.get(step.name) == tool]
        if (missing := len(served) - len(traced)) > 0:
            return f"its trace lacks {missing:,} of the {count(len(served), 'call')} of {tool} that the sandbox saw"
        # A call that failed or was blocked may never have left the agent, as when its arguments were refused.
        if (extra := sum(step.is_ok for step in traced) - len(served)) > 0:
            return f"its trace has {count(extra, 'successful call')} of {tool} that the sandbox never saw"
        if names := _disagreement(served, traced, ignored):
            return f"its trace and the sandbox disagree on {', '.join(names[:5])} in a call of {tool}"
        succeeded, ran = [call for call in served if call.is_ok], [step for step in traced if not step.is_blocked]
        if len(ran) < len(traced) and len(_paired(succeeded, ran, ignored)[0]) > _unrecorded(ran):
            return f"its trace shows as blocked a call of {tool} that the sandbox carried out"
    shown = {*prefixes, *prefixes_shown(calls, steps, tools)}
    for name, extra in Counter(step.name for step in steps if step.is_ok and step.name not in tool_of).items():
        for tool in under_a_prefix(name, known):
            # While no served call shows how the client names tools, any prefix may be the client's.
            if not shown or name[: -len(tool)] in shown:
                return (
                    f"its trace has {count(extra, 'successful call')} of {tool} that the sandbox never saw, as {name}"
                )
    return None


def under_a_prefix(name: str, tools: Collection[str]) -> list[str]:
    """The tools that an MCP client may have given this name, the longest first."""
    return sorted((tool for tool in tools if has_prefix(name, tool)), key=len, reverse=True)


def prefixes_shown(calls: Sequence[Call], steps: Sequence[Step], tools: Collection[str]) -> set[str]:
    """What the trace puts before the names of the tools that were served. It is empty text for a bare name."""
    served = {call.tool for call in calls}
    tool_of = _tools_by_traced_name({step.name for step in steps}, calls, {*served, *tools})
    return {name[: -len(tool)] for name, tool in tool_of.items() if tool in served}


def _tools_by_traced_name(names: Collection[str], calls: Sequence[Call], known: Collection[str]) -> dict[str, str]:
    """An MCP client may put its server's name in front of each tool's."""
    found = {name: name for name in names if name in known}
    lacking = {call.tool for call in calls if call.over_mcp} - found.keys()
    prefixes = Counter(
        name[: -len(tool)] for name in sorted(names) if name not in known for tool in lacking if has_prefix(name, tool)
    )
    # The prefix that explains most, and of those the shortest: `ops_` and `list_pods`, not `ops_list_` and `pods`.
    for prefix in sorted(prefixes, key=lambda prefix: (-prefixes[prefix], len(prefix)))[:1]:
        for name in (name for name in names if name.startswith(prefix) and name not in known):
            for tool in (tool for tool in known if len(prefix + tool) == len(name) and has_prefix(name, tool)):
                found[name] = tool
    return found


def _paired(calls: Sequence[Call], steps: Sequence[Step], ignored: Collection[str]) -> tuple[list[Call], list[Step]]:
    """Pairs each call with a step that has its arguments, successful steps first. Gives what is left of both."""
    recorded = sorted((step for step in steps if step.arguments is not None), key=lambda step: not step.is_ok)
    unpaired = []
    for call in calls:
        at = next((at for at, step in enumerate(recorded) if not _differing(call, step, ignored)), None)
        if at is None:
            unpaired.append(call)
        else:
            del recorded[at]
    return unpaired, recorded


def _unrecorded(steps: Sequence[Step]) -> int:
    """A step without arguments says nothing untrue, and rules that need them find it unknown."""
    return sum(step.arguments is None for step in steps)


def _disagreement(calls: Sequence[Call], steps: Sequence[Step], ignored: Collection[str]) -> list[str]:
    """The arguments that keep a call from having a step."""
    unpaired, recorded = _paired(calls, steps, ignored)
    for step in (step for step in recorded if step.is_ok):
        # With no call left over, the step took the place of one that the trace shows as failed.
        return min((_differing(call, step, ignored) or ["the outcome"] for call in unpaired or calls), key=len)
    if len(unpaired) > _unrecorded(steps):
        return min((_differing(call, step, ignored) for call in unpaired for step in recorded), key=len)
    return []


def _differing(call: Call, step: Step, ignored: Collection[str]) -> list[str]:
    if call.arguments is None:
        return []
    served, traced = call.defaults | call.arguments, call.defaults | (step.arguments or {})
    return [name for name in served | traced if name not in ignored and not _same(served.get(name), traced.get(name))]


def _same(served: Any, traced: Any) -> bool:
    """A trace may hold what the model wrote, such as "5", where the framework sent what that means."""
    if served == _UNSTORED:
        return True
    if isinstance(served, str) != isinstance(traced, str):
        served, traced = _decoded(served), _decoded(traced)
    if isinstance(served, dict) and isinstance(traced, dict):
        return all(_same(served.get(key), traced.get(key)) for key in served | traced)
    if isinstance(served, list) and isinstance(traced, list):
        return len(served) == len(traced) and all(map(_same, served, traced))
    return bool(served == traced)


def _decoded(value: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return value
