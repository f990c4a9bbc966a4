"""Cut a session at its prompts, and say of each whether the work on it is over and all of it has arrived."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from operator import attrgetter

from spangate.trajectory.sessions.records import SECOND, Reader, Record, Sent

_CALLS = ("model", "tool")
# How long before the span of its turn a prompt can be logged.
_LEAD = 2 * SECOND


@dataclass(eq=False)
class Prompt:
    start: int
    id: str | None = None
    # The record of the user's words, and the span of the turn. Either or both may not have arrived.
    opening: Record | None = None
    turn: Record | None = None
    trace_id: str | None = None
    records: list[Record] = field(default_factory=list)
    calls: list[Record] = field(default_factory=list)
    # Whether something shows that no more is to come: the span of its turn, or the next prompt.
    closed: bool = False
    # How many of its numbered events are missing, and how many between its last and the next prompt's first.
    missing: int = 0
    missing_after: int = 0

    @property
    def sent(self) -> list[Sent]:
        return [view.sent for record in self.records for view in record.views]

    @property
    def last_call(self) -> Record | None:
        """The model call that ends the work, as far as is known: it asked for no tool, and nothing began after it."""
        last = next((c for c in reversed(self.calls) if c.kind == "model" and not (c.aside or c.sub_agent)), None)
        if last is None or last.wants_tool:
            return None
        # A tool can start, and even end, while the response that asks for it is still streaming.
        tools = any(call.kind == "tool" and not call.sub_agent and call.start > last.start for call in self.calls)
        asked = any(record.kind == "request" and record.start > last.end for record in self.records)
        return None if (tools or asked) and last.wants_tool is None else last

    @property
    def is_over(self) -> bool:
        last = self.last_call
        return self.closed or (last is not None and not self._awaited())

    def gap(self) -> str | None:
        """Why its run is partial, or None."""
        if not all(sent.timed for sent in self.sent):
            return "a step has no valid start or end time"
        if gap := next((call.gap for call in self.records if call.gap), None):
            return gap if self.turn else "its top span has not arrived"
        if not (self.opening or self.turn) and any(sent.form == "log" for sent in self.sent):
            return "its prompt has not arrived"
        lost = self.missing + (0 if self.last_call else self.missing_after)
        if lost and not (self.turn and all(call.span for call in self.calls)):
            return f"{lost} of its numbered events {'has' if lost == 1 else 'have'} not arrived"
        if waiting := self._awaited():
            return f"the result of a call of {waiting.name or 'a tool'} has not arrived"
        if any(call.kind == "tool" and not call.name for call in self.calls):
            return "a tool call has no name; Claude Code names MCP tools only with OTEL_LOG_TOOL_DETAILS=1"
        if any(call.view == "reply" for call in self.calls):
            return "a reply has arrived without its model call"
        if not self.turn and not any(call.kind == "model" for call in self.calls):
            return "no model call has followed its prompt"
        return None if self.is_over else "neither its last model call nor the next prompt has arrived"

    def _awaited(self) -> Record | None:
        return next((call for call in self.calls if call.kind == "tool" and is_awaited(call)), None)


def is_awaited(call: Record) -> bool:
    """Whether a tool call was not refused, and nothing says how it went."""
    return call.failed is None and not call.blocked


def cut(records: list[Record], reader: Reader) -> list[Prompt]:
    """`records` are a session's, merged and in time order. Each goes to one prompt, unless there is none at all."""
    prompts = _recorded(records)
    by_turn = {prompt.turn.sent: prompt for prompt in prompts if prompt.turn and reader.nests_calls}
    by_id: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        if prompt.id:
            by_id.setdefault(prompt.id, []).append(prompt)
    early = []
    for record in records:
        if record.kind in ("prompt", "turn"):
            continue
        around = (span for view in record.views for span in view.sent.ancestors())
        owner = next((by_turn[span] for span in around if span in by_turn), None)
        if owner is None and record.prompt_id in by_id:
            same = by_id[record.prompt_id or ""]
            owner = _latest(same, record.end) or same[0]
        if owner is None:
            owner = _latest(prompts, record.end if record.view == "report" else record.start)
            if record.kind in _CALLS and not record.aside and not (owner and _fits(owner, record, reader)):
                owner = Prompt(record.start)
                insort(prompts, owner, key=lambda prompt: prompt.start)
        if owner is None:
            early.append(record)
            continue
        owner.records.append(record)
        # What the agent does for itself on another prompt's behalf is no step of this one.
        is_stray = record.aside and record.prompt_id not in (None, owner.id or record.prompt_id)
        if record.kind in _CALLS and not is_stray:
            owner.calls.append(record)
            owner.trace_id = owner.trace_id or (record.span.trace_id if record.span and not record.aside else None)
            if record.prompt_id and not owner.id:
                owner.id = record.prompt_id
                by_id.setdefault(record.prompt_id, []).append(owner)
    return _finished(prompts, early)


def _recorded(records: list[Record]) -> list[Prompt]:
    """The prompts that have a record or a span of their own."""
    prompts = [Prompt(r.start, r.prompt_id, opening=r, records=[r]) for r in records if r.kind == "prompt"]
    starts, turns = [prompt.start for prompt in prompts], []
    by_parent: dict[Sent | None, list[Prompt]] = {}
    for opened in prompts:
        by_parent.setdefault(opened.records[0].sent.parent, []).append(opened)
    for turn in (record for record in records if record.kind == "turn"):
        during = prompts[bisect_left(starts, turn.start - _LEAD) : bisect_right(starts, turn.end)]
        near, inside = ([p for p in some if not p.turn] for some in (during, by_parent.get(turn.sent, [])))
        prompt = min(inside or near, key=lambda p: abs(p.start - turn.start), default=None)
        if prompt is None:
            turns.append(prompt := Prompt(turn.start, turn.prompt_id))
        prompt.start, prompt.turn, prompt.trace_id = min(prompt.start, turn.start), turn, turn.sent.trace_id
        prompt.records.append(turn)
    return sorted(prompts + turns, key=lambda prompt: prompt.start)


def _latest(prompts: list[Prompt], time: int) -> Prompt | None:
    position = bisect_right(prompts, time, key=lambda prompt: prompt.start)
    return prompts[position - 1] if position else None


def _fits(prompt: Prompt, call: Record, reader: Reader) -> bool:
    """False if the call must be of a later prompt, which has not arrived."""
    if prompt.id and call.prompt_id:
        return False
    if reader.nests_calls and call.span and prompt.trace_id not in (None, call.span.trace_id):
        return False
    return not (prompt.turn and call.start > prompt.turn.end and not call.sub_agent)


def _finished(prompts: list[Prompt], early: list[Record]) -> list[Prompt]:
    """A command that started no work makes no run. Its records are kept, and erased, with a neighbour."""
    kept: list[Prompt] = []
    numbered = [_numbers(prompt) for prompt in prompts]
    for position, prompt in enumerate(prompts):
        following = prompts[position + 1 : position + 2]
        prompt.closed = bool(prompt.turn) or any(later.opening or later.turn for later in following)
        if own := numbered[position]:
            # Work in the background can mix its events with those of the prompts around it.
            around = set[int]().union(
                *numbered[max(0, position - 2) : position + 3], _numbers(Prompt(0, records=early))
            )
            prompt.missing = max(own) - min(own) + 1 - sum(min(own) <= number <= max(own) for number in around)
            after = min(numbered[position + 1], default=0) if following else 0
            prompt.missing_after = max(0, after - max(own) - 1)
        if prompt.opening and prompt.opening.aside and not prompt.calls:
            (kept[-1].records if kept else early).extend(_as_notes(prompt.records))
        else:
            _complete_calls(prompt)
            kept.append(prompt)
    if kept:
        kept[0].records += _as_notes(early)
    return kept


def _as_notes(records: list[Record]) -> list[Record]:
    return [Record("note", view.sent) for record in records for view in record.views]


def _numbers(prompt: Prompt) -> set[int]:
    """Claude Code numbers its events from the start of the process, so a session that is resumed starts again."""
    logged = sorted(
        (sent.end, number)
        for sent in prompt.sent
        if sent.form == "log" and (number := sent.total("event.sequence")) is not None
    )
    return {number for _, number in logged if number >= logged[0][1]}


def _complete_calls(prompt: Prompt) -> None:
    """Give each call what only its neighbours tell."""
    for call in prompt.calls:
        call.start = min(max(call.start, prompt.start), call.end)
    requests = [record for record in prompt.records if record.kind == "request"]
    for call in sorted((c for c in prompt.calls if c.kind == "model" and not c.aside), key=lambda c: c.end):
        # Codex does not say how long a response took, so it is timed from the last request before it.
        timed = call.start < call.end
        if request := _pop_nearest(requests, call.start, call.start + _LEAD if timed else call.end):
            call.start = call.start if timed else request.start
            call.responses = call.responses or request.responses
    prompt.calls.sort(key=lambda call: call.order)
    asker = None
    for call in prompt.calls:
        if call.kind == "model" and not call.aside:
            asker = call
        elif call.kind == "tool" and asker and not call.span:
            call.sub_agent = call.sub_agent or asker.sub_agent


def _pop_nearest(requests: list[Record], time: int, latest: int) -> Record | None:
    """Of the requests that start by `latest`, the first of those nearest to `time`. They are in time order."""
    start = attrgetter("start")
    stop = bisect_right(requests, latest, key=start)
    after = bisect_left(requests, time, hi=stop, key=start)
    before = [bisect_left(requests, requests[after - 1].start, key=start)] if after else []
    places = [*before, *([after] if after < stop else [])]
    return requests.pop(min(places, key=lambda place: abs(requests[place].start - time))) if places else None
