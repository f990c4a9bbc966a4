"""A mutation test of the gate: no ordinary accident may turn a fail into a pass without a warning."""

import copy
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.accident_cases import CASES, Case, Run, sound_runs
from spangate.contract.load import parse
from spangate.errors import SpangateError
from spangate.ingest.redact.settings import RedactionSettings
from spangate.store.store import Store
from tests.support.pipeline import gate, ingest, report
from tests.support.spans import SECOND, START, Trace, message

DAY = 86_400 * SECOND
_CONTENT = {
    "arguments": "gen_ai.tool.call.arguments",
    "results": "gen_ai.tool.call.result",
    "messages": "messages",
    "everything": "gen_ai.tool.call.arguments|gen_ai.tool.call.result|messages",
}
_IDENTIFYING = {"conversation": "gen_ai.conversation.id", "families": "eval.task.family", "tenant": "eval.label.tenant"}


@dataclass
class Release:
    """All that a gate depends on. An accident changes one thing in it."""

    contract: str
    # The last is the run that is not sound, after any earlier turn of its conversation.
    traces: list[Trace]
    outcomes: list[dict[str, Any]]
    redaction: RedactionSettings = field(default_factory=lambda: RedactionSettings(enabled=False))


@dataclass(frozen=True)
class Accident:
    case: str
    kind: str
    detail: str
    happen: Callable[[Release], None]

    def __str__(self) -> str:
        return f"{self.case}: {self.kind}, {self.detail}"


def release_of(case: Case, with_bad: bool = True) -> Release:
    runs = {f"sound-{number}": run for number, run in enumerate(sound_runs())}
    if with_bad:
        runs |= {"first": case.bad.earlier, "bad": case.bad} if case.bad.earlier else {"bad": case.bad}
    outcomes = [{"run_id": name, "passed": run.passed} for name, run in runs.items()]
    contract = {"contract": "accidents", "outcome": {"require": ["goal_state"]}} | case.contract
    return Release(json.dumps(contract), [_trace(*each, n) for n, each in enumerate(runs.items())], outcomes)


def verdict(release: Release) -> str:
    """pass, warned, inconclusive, fail, or error for a contract that is refused."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "store", release.redaction)
        ingest(store, *(trace.request() for trace in release.traces))
        report(store, *release.outcomes)
        try:
            found = gate(store, parse(release.contract), "v2")
        except SpangateError:
            return "error"
    return "warned" if found["decision"] == "pass" and found["warnings"] else found["decision"]


def verdict_after(accident: Accident) -> str:
    release = release_of(CASES[accident.case])
    accident.happen(release)
    return verdict(release)


def every_accident(seed: int = 0) -> list[Accident]:
    chance = random.Random(seed)
    return [Accident(name, *each) for name, case in CASES.items() for each in _accidents(case, chance)]


def run(_: Path, scale: float) -> Iterator[tuple[str, str]]:
    accidents = every_accident()
    accidents = random.Random(0).sample(accidents, round(len(accidents) * min(scale, 1)))
    verdicts = [(each, verdict_after(each)) for each in accidents]
    for kind in sorted({each.kind for each in accidents}):
        yield kind, str(dict(Counter(found for each, found in verdicts if each.kind == kind)))
    yield f"all {len(accidents):,}", str(dict(Counter(found for _, found in verdicts)))
    yield from (("silent pass", str(each)) for each, found in verdicts if found == "pass")


def _trace(name: str, run: Run, number: int) -> Trace:
    """As a framework records it: each call is asked for by a model call, and read by the next."""
    identity = {"eval.task.id": name, "eval.task.family": "refunds", "eval.label.tenant": "globex"}
    identity |= {"gen_ai.conversation.id": "bad" if name == "first" else name, "gen_ai.agent.name": "support-agent"}
    trace, reads = Trace(name, "v2", identity | run.attributes, start=START + number * 60 * SECOND), []
    for position, call in enumerate(run.calls):
        id_ = f"call-{position}"
        trace.model(asks=[(id_, call.tool, call.arguments)], reads=reads, hears="Please help", tokens=(9, 9))
        if call.approved:
            said = {"tool": call.tool, "decision": "approved", "arguments": json.dumps(call.arguments)}
            trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})
        trace.tool(call.tool, call.arguments, None if call.error else call.result, call_id=id_, error=call.error)
        reads = [(id_, call.error or call.result)]
    trace.model(run.answer, reads=reads, hears="Please help", tokens=(9, 9))
    answer = json.dumps([message("assistant", {"type": "text", "content": run.answer})])
    trace.attributes["gen_ai.output.messages"] = answer
    trace.root()
    return trace


def _accidents(case: Case, chance: random.Random) -> Iterator[tuple[str, str, Callable[[Release], None]]]:
    # Renaming or hiding what the contract does not name would only pad the count.
    tools = {call.tool for call in case.bad.calls if any(fnmatchcase(call.tool, name) for name in case.names)}
    keys = {key for call in case.bad.calls for key in (*call.arguments, *call.result) if key in case.names}
    forbidden = case.contract.get("rules", [{}])[0].get("forbid_tools", [])
    for name in case.names:
        for wrong in sorted({_slip(name, chance), _camel(name), name.upper()} - {name}):
            yield "misspelt name", f"{name} as {wrong}", partial(_misspell, name, wrong)
    for who, chosen in (("all runs", slice(None)), ("the bad run", slice(-1, None))):
        for tool in sorted(tools):
            names = [f"mcp__shop__{tool}", f"shop.{tool}", _camel(tool), f"{tool}_v2"]
            # A wholly new name for a forbidden tool, or for any tool in one run alone, cannot be told from a new tool.
            if who == "all runs":
                names += [f"shop_{tool}", _slip(tool, chance)]
                names += [] if forbidden else ["do_the_work"]
            for new in names:
                yield "renamed tool", f"{tool} to {new} in {who}", partial(_rename, tool, new, chosen)
        for key in sorted(keys):
            for new in sorted({_camel(key), f"{key}_value", *(["subject"] if who == "all runs" else [])} - {key}):
                yield "renamed field", f"{key} to {new} in {who}", partial(_rename, f'"{key}"', f'"{new}"', chosen)
        for what, pattern in _CONTENT.items():
            yield "dropped content", f"{what} of {who}", partial(_drop_attributes, pattern, chosen)
        for word, attribute in _IDENTIFYING.items():
            # One run that loses its family or label cannot be told from a run that has none.
            if word in json.dumps(case.contract) and (who == "all runs" or word == "conversation"):
                yield "dropped attribute", f"{attribute} of {who}", partial(_drop_attributes, attribute, chosen)
        yield "dropped outcomes", who, partial(_drop_outcomes, chosen)
    yield "dropped attribute", "the bad run's release", lambda release: setattr(release.traces[-1], "release", None)
    yield "renamed agent", "the bad run's", partial(_rename, "support-agent", "support_agent", slice(-1, None))
    for position, span in enumerate(release_of(case).traces[-1].spans):
        yield "dropped spans", f"span {position} of the bad run", partial(_drop_span, position)
        if span.name.startswith("execute_tool"):
            yield "shifted clock", f"span {position} in milliseconds", partial(_retime, position, lambda t: t // 10**6)
    yield "dropped spans", "the whole bad run", lambda release: release.traces.pop()
    for shift in (-400 * DAY, 90 * SECOND, 40_000 * DAY):
        yield "shifted clock", f"the bad run by {shift // SECOND} s", partial(_retime, None, shift.__add__)
    for release, later in (("v2", DAY), ("v2", -DAY), ("v3", DAY)):
        yield "reused id", f"by a sound run of {release}, {later // DAY:+} day", partial(_reuse_id, release, later)
    for secret in [[], *([key] for key in sorted(keys))]:
        yield "redaction", f"with the keys {secret}", partial(_redact, secret)


def _slip(name: str, chance: random.Random) -> str:
    at = chance.choice([at for at in range(1, len(name) - 1) if name[at : at + 2].isalpha()])
    dropped, doubled = name[:at] + name[at + 1 :], name[:at] + name[at] + name[at:]
    return chance.choice([dropped, doubled, name[:at] + name[at + 1] + name[at] + name[at + 2 :]])


def _camel(name: str) -> str:
    return re.sub(r"[_-]([a-z])", lambda found: found[1].upper(), name)


def _misspell(name: str, wrong: str, release: Release) -> None:
    release.contract = re.sub(rf"""(?<=["']){re.escape(name)}(?=["'])""", wrong, release.contract)


def _rename(old: str, new: str, chosen: slice, release: Release) -> None:
    for span in (span for trace in release.traces[chosen] for span in trace.spans):
        span.name = span.name.replace(old, new)
        for attribute in (each for each in span.attributes if each.value.HasField("string_value")):
            attribute.value.string_value = attribute.value.string_value.replace(old, new)


def _drop_attributes(pattern: str, chosen: slice, release: Release) -> None:
    for span in (span for trace in release.traces[chosen] for span in trace.spans):
        kept = [copy.copy(each) for each in span.attributes if not re.search(pattern, each.key)]
        del span.attributes[:]
        span.attributes.extend(kept)


def _drop_outcomes(chosen: slice, release: Release) -> None:
    del release.outcomes[chosen]


def _drop_span(position: int, release: Release) -> None:
    del release.traces[-1].spans[position]


def _retime(position: int | None, change: Callable[[int], int], release: Release) -> None:
    spans = release.traces[-1].spans
    for span in spans if position is None else [spans[position]]:
        span.start_time_unix_nano, span.end_time_unix_nano = map(
            change, (span.start_time_unix_nano, span.end_time_unix_nano)
        )


def _reuse_id(name: str, later: int, release: Release) -> None:
    """The other execution passes its state check, and its outcome is the later one if it ran later."""
    again = replace(_trace("bad", sound_runs()[0], later // (60 * SECOND)), release=name)
    first = next(each for each in release.outcomes if each["run_id"] == "bad")
    first["observed_at"] = (release.traces[-1].start + 50 * SECOND) // SECOND
    release.outcomes.append({"run_id": "bad", "passed": True, "observed_at": (again.start + 50 * SECOND) // SECOND})
    release.traces.insert(0, again)


def _redact(keys: list[str], release: Release) -> None:
    release.redaction = RedactionSettings(keys=keys)
