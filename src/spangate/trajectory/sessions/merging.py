"""Join the records of one call: its span, its log record, the decision on it and the text of its reply."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields

from spangate.trajectory.sessions.records import SECOND, Record

# In the order in which their values count. A span has the better times, and a log record the fuller content.
_VIEWS = ("report", "span", "summary", "decision", "reply")
_OWN_FIELDS = ("kind", "sent", "view", "start", "end", "others")
_FIELDS = [field.name for field in fields(Record) if field.name not in _OWN_FIELDS]
# How far apart in time two records of one call can be that share no id.
_CLOSE = 2 * SECOND
_LONGEST_CALL = 3600 * SECOND


def merge(records: list[Record]) -> list[Record]:
    """One record for each call and prompt of a session, in time order."""
    by_kind: defaultdict[str, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.order):
        by_kind[record.kind].append(record)
    merged = [*by_kind["note"], *by_kind["turn"]]
    for kind in ("prompt", "request", "model", "tool"):
        calls: list[Record] = []
        for view in _VIEWS:
            calls += _join(calls, [record for record in by_kind[kind] if record.view == view])
        merged += calls
    return sorted(merged, key=lambda record: record.order)


def _join(calls: list[Record], records: list[Record]) -> list[Record]:
    """Add each record to its call, the nearest pairs first. Returns those that begin a call of their own."""
    pairs = sorted(_candidates(calls, records), key=lambda pair: pair[0])
    joined: set[Record] = set()
    taken: set[Record] = set()
    for _, call, record in pairs:
        # A call can be decided on twice, as when Codex asks to retry it outside its sandbox.
        again = record.view == "decision" and record.id and record.id == call.id
        if record not in joined and (call not in taken or again):
            joined.add(record)
            taken.add(call)
            _absorb(call, record)
    return [record for record in records if record not in joined]


def _candidates(calls: list[Record], records: list[Record]) -> Iterator[tuple[tuple[bool, int], Record, Record]]:
    """Each pair that may be one call, after how unlikely that is."""
    by_id: defaultdict[str | None, list[Record]] = defaultdict(list)
    for call in calls:
        by_id[call.id].append(call)
    by_end = sorted(calls, key=lambda call: call.end)
    ends = [call.end for call in by_end]
    for record in records:
        # An id can repeat, but not while its call is going on.
        same = by_id.get(record.id, []) if record.id else []
        yield from (((False, _distance(call, record)), call, record) for call in same if _same_prompt(call, record))
        if same or (record.id and None not in by_id):
            continue
        is_allowed = record.view == "decision" and not record.blocked
        earliest = record.end if is_allowed else record.start - _CLOSE
        latest = record.end + (_LONGEST_CALL if is_allowed else _CLOSE)
        for call in by_end[bisect_left(ends, earliest) : bisect_right(ends, latest)]:
            if _agree(call, record):
                yield (True, _distance(call, record)), call, record


def _distance(call: Record, record: Record) -> int:
    return abs(call.start - record.start) if record.kind == "prompt" else abs(call.end - record.end)


def _same_prompt(call: Record, record: Record) -> bool:
    return not (call.prompt_id and record.prompt_id) or call.prompt_id == record.prompt_id


def _agree(call: Record, record: Record) -> bool:
    # A refusal is never about a call that is known to have worked.
    if (call.id and record.id) or (record.blocked and call.failed is False):
        return False
    return _same_prompt(call, record) and (not (call.name and record.name) or call.name == record.name)


def _absorb(call: Record, record: Record) -> None:
    # A span knows its place in the tree, and a log record only that some sub-agent wrote it.
    if record.view == "span":
        call.start, call.end = min(record.start, record.end), record.end
        if call.sub_agent in (None, "subagent"):
            call.sub_agent = record.sub_agent or call.sub_agent
    if record.blocked:
        call.decision = record.decision or call.decision
    for name in _FIELDS:
        if getattr(call, name) is None:
            setattr(call, name, getattr(record, name))
    call.others.append(record)
