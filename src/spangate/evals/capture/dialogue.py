"""The user's side of an incident's conversation, as a task's turns. It may be one run, or a run for each turn."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spangate.contract.kinds.require_approval import RequireApproval
from spangate.core.messages import count
from spangate.evals import turns as scripted
from spangate.evals.capture.incident import Incident, Row, Turn
from spangate.evals.capture.values import as_object
from spangate.evals.setfile import EVALUATION_LABEL
from spangate.trajectory.hearings import Hearing, Words

Json = dict[str, Any]

_ASKS_FOR_APPROVAL = re.compile(r"approval|(ask|request).*(confirm|permission|human|user)", re.I)


@dataclass
class Start:
    """The agent is called anew: with words of the user, or to go on after a pause."""

    # How many steps of the conversation came before.
    place: int
    words: list[str] = field(default_factory=list)
    # What the user added while the agent worked, each with its place.
    interjections: list[tuple[int, str]] = field(default_factory=list)
    # It is known only from the history that a later call was given, so its steps are not.
    is_recalled: bool = False


def starts_of(runs: Sequence[Turn]) -> list[Start]:
    listener, before = _Listener(), 0
    for run in runs:
        listener.begin(before, [_started(step) for step in run.steps])
        for hearing in run.hearings:
            listener.hear(hearing)
        before += len(run.steps)
    return listener.starts


def _started(step: Row) -> float:
    return round(step["start_time"].timestamp() * 1e6) if step["start_time"] else float("inf")


class _Listener:
    """Tells new words from history. An input may hold the whole conversation, its end, or only the newest message."""

    def __init__(self) -> None:
        self.starts: list[Start] = []
        self._known = Counter[str]()

    def begin(self, before: int, times: Sequence[float]) -> None:
        """Another run, with the number of steps before it and the times at which its own started."""
        self._before, self._times = before, times
        # The first agent that each trace names.
        self._agents: dict[str, str | None] = {}
        self._start(before)

    def _place(self, time: int) -> int:
        return self._before + bisect_left(self._times, time)

    def _start(self, place: int) -> None:
        self.starts.append(Start(place))
        # When the first agent span of this call ended, and when its last model call did, if that was an answer.
        self._end: int | None = None
        self._answered: int | None = None
        self._has_input = self._has_model = False

    def hear(self, hearing: Hearing) -> None:
        is_new_trace = hearing.trace_id not in self._agents
        if self._end is not None and hearing.start >= self._end and (is_new_trace or not hearing.is_model):
            self._start(self._place(self._end))
        elif self._agents and is_new_trace and self._end is None:
            self._start(self._place(self._answered or hearing.start))
        elif self._answered is not None and hearing.start >= self._answered:
            # It may be a draft, and then nothing is heard or decided here and no turn comes of it.
            self.starts.append(Start(self._place(self._answered)))
        first = self._agents[hearing.trace_id] = self._agents.get(hearing.trace_id) or hearing.agent
        # What one agent tells the next is not the user's word.
        is_delegate = hearing.agent not in (None, first)
        new = [each for each in self._new(hearing, is_new_trace, is_delegate) if each.follows_answer or not is_delegate]
        if hearing.is_model and not self._has_model and self.starts[-1].words:
            self._take_history(new, hearing)
        else:
            self._take(new, self._place(hearing.start))
        self._has_input |= bool(hearing.words)
        if hearing.is_model:
            self._has_model, self._answered = True, hearing.end if hearing.answers else None
        else:
            self._end = min(self._end or hearing.end, hearing.end)

    def _new(self, hearing: Hearing, is_new_trace: bool, is_delegate: bool) -> list[Words]:
        seen, new = Counter[str](), []
        for words in hearing.words:
            seen[words.text] += 1
            if seen[words.text] > self._known[words.text]:
                new.append(words)
        # A user may say "yes" twice. The opening request again, in the same trace, is rather a second try at it.
        if not (new or self._has_input or is_delegate) and hearing.ends_with_user:
            last = hearing.words[-1]
            new = [last] if is_new_trace or last.text != next(iter(self._known)) else []
        self._known.update(words.text for words in new)
        return new

    def _take(self, new: Sequence[Words], place: int) -> None:
        is_working = self._has_model and self._answered is None
        for words in new:
            current = self.starts[-1]
            if words.follows_answer and current.words and is_working:
                self.starts.append(Start(place, [words.text]))
            elif words.follows_answer and current.words:
                self.starts.append(Start(current.place, [words.text]))
                current.is_recalled = True
            elif is_working and any(each.words for each in self.starts):
                current.interjections.append((place, words.text))
            else:
                current.words.append(words.text)

    def _take_history(self, new: Sequence[Words], hearing: Hearing) -> None:
        """The agent span had the user's words, so the model's prompt adds only the turns that no stored run has."""
        asked = max((number for number, words in enumerate(hearing.words) if words.follows_answer), default=0)
        if len(self.starts) == 1:
            earlier: list[Start] = []
            for words in (words for words in hearing.words[:asked] if words in new):
                if words.follows_answer or not earlier:
                    earlier.append(Start(self.starts[0].place, is_recalled=True))
                earlier[-1].words.append(words.text)
            self.starts[:0] = earlier


@dataclass(frozen=True)
class Script:
    # As a task's `turns` are written. Empty if the user's words were not recorded.
    turns: list[Json]
    # For the place of a call, what the user said after it while the agent worked.
    said_after: dict[int, list[str]]
    caveats: list[str]


def script(incident: Incident, runs: Sequence[Turn], steps: Sequence[Row], tools: dict[str, str]) -> Script:
    """`steps` are those of all the runs, and `tools` gives the set's name for each traced tool that it has."""
    found, starts = Script([], {}, []), starts_of(runs)
    calls = [place for place, step in enumerate(steps) if has_run(step) and step["name"] in tools]
    waiting: list[Row] = []
    is_paused = False
    for start, end in zip(starts, [*(each.place for each in starts[1:]), len(steps)], strict=True):
        words = list(start.words)
        for place, text in start.interjections:
            last_call = calls[before - 1] if (before := bisect_left(calls, place)) else -1
            (words if last_call < start.place else found.said_after.setdefault(last_call, [])).append(text)
        turn: Json = {"user": "\n".join(words)} if words else {}
        own = steps[start.place : end]
        decided = list(_decisions(incident, own))
        # A decision can be recorded where the call was asked for. If no call ran after it, it came with the next turn.
        last_call = max((step["step"] for step in own if has_run(step)), default=0)
        asked_here = (step for step in decided if not found.turns or (step["requested_by"] or 0) > start.place)
        later = [step for step in asked_here if step["step"] > last_call and start is not starts[-1]]
        decided, waiting = [*(step for step in decided if step not in later), *waiting], later
        if decided and found.turns:
            turn |= _approval(incident, decided, tools, found.caveats)
        elif decided:
            found.caveats.append(
                f"A person decided on {decided[0]['name']} during the first turn, so no turn of the task does. "
                "Add one if the agent stops to ask."
            )
        elif is_paused and not turn:
            found.caveats.append("The agent went on after a pause, and the trace has no clear decision. Add that turn.")
        is_paused = any(step["status"] == "requested" or step["decision"] == "pending" for step in own)
        if found.turns and (usual := scripted.approval_in(turn.get("user"))) is not None:
            turn = {"approve": usual} | {key: value for key, value in turn.items() if key != "user"}
        found.turns.extend([turn] if turn else [])
    if recalled := sum(start.is_recalled for start in starts):
        turns = count(recalled, "earlier turn")
        found.caveats.append(f"The store has the words of {turns} and not the calls, so the sandbox answers those.")
    return found


def has_run(step: Row) -> bool:
    return step["kind"] == "tool" and step["status"] in ("ok", "error")


def _decisions(incident: Incident, steps: Sequence[Row]) -> Iterator[Row]:
    """Those that the user made. One that follows a tool for approvals is that tool's answer."""
    for step in steps:
        if has_run(step) and _ASKS_FOR_APPROVAL.search(step["name"] or ""):
            return
        # Unless the runner recorded it, `pending` is the agent's own pause.
        if step["decision"] in ("approved", "rejected") or (step["decision"] and _is_runners(incident, step)):
            yield step


def _is_runners(incident: Incident, step: Row) -> bool:
    is_trial = EVALUATION_LABEL in incident.run["labels"]
    return is_trial and step["kind"] == "approval" and step["start_time"] == step["end_time"]


def _approval(incident: Incident, decided: Sequence[Row], tools: dict[str, str], caveats: list[str]) -> Json:
    step = decided[0]
    turn: Json = {"approve": {"approved": True, "rejected": False}.get(step["decision"], "late")}
    turn |= {"by": step["approver"]} if step["approver"] not in (None, "", incident.run["user_id"]) else {}
    if len({(each["name"], each["decision"], each["arguments"]) for each in decided}) > 1:
        caveats.append(f"A turn had several decisions, and keeps only the one on {step['name']}.")
    # A decision on the call itself is the framework's record, which a trial will have too.
    if step["kind"] != "approval" or step["name"] not in tools:
        return turn
    counts_uses = any(isinstance(rule.kind, RequireApproval) and rule.kind.uses for rule in incident.contract.rules)
    if counts_uses and not _is_runners(incident, step):
        caveats.append(
            "An approval that is recorded twice has twice the uses, so the turns name no tool. "
            "If the agent does not record its approvals, give them tool and args."
        )
        return turn
    return turn | {"tool": tools[step["name"]]} | ({"args": args} if (args := as_object(step["arguments"])) else {})
