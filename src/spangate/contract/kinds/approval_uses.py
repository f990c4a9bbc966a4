"""Which calls find no approval left, when each approval is good for only so many effects.

What one call spends depends on what those before it found, so this is a loop and not a window function.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

# The type of an `Event` in SQL.
EVENT = "STRUCT(what VARCHAR, tool VARCHAR, time BIGINT, effect VARCHAR)"


@dataclass(frozen=True, slots=True)
class Event:
    """A decision or a call. A `doubtful` approval may be by someone who is not listed."""

    what: Literal["approved", "doubtful", "rejected", "ok", "timeout", "error"]
    # None for a decision that is about any tool.
    tool: str | None
    # When a decision ended or a call started, in microseconds.
    time: int | None
    effect: str | None


@dataclass(slots=True)
class _Approval:
    time: int | None
    uses_left: int


def overdrawn(histories: pa.ChunkedArray, uses: pa.ChunkedArray, lifetimes: pa.ChunkedArray) -> pa.Array:
    """The query's function of that name. A history has one target's events in order.

    For each event, it gives whether that is a call with no approval left, or NULL if that cannot be told.
    """
    answers = []
    for history, most, within in zip(*(column.to_pylist() for column in (histories, uses, lifetimes)), strict=True):
        events = [Event(**event) for event in history]
        best, worst = (_spend(events, most, within, is_lenient) for is_lenient in (True, False))
        answers.append([a if a == b else None for a, b in zip(best, worst, strict=True)])
    return pa.array(answers, pa.list_(pa.bool_()))


def _spend(events: list[Event], uses: int, within: float, is_lenient: bool) -> Iterator[bool]:
    """Leniently, a doubtful approval counts and a call that timed out had no effect."""
    unspent: defaultdict[str | None, deque[_Approval]] = defaultdict(deque)
    covered = set()
    for event in events:
        is_overdrawn = False
        if event.what == "rejected":
            for tool in [event.tool] if event.tool else unspent:
                unspent[tool].clear()
        elif event.what in ("approved", "doubtful"):
            if is_lenient or event.what == "approved":
                unspent[event.tool].append(_Approval(event.time, uses))
        elif (event.tool, event.effect) not in covered:
            approval = _oldest(unspent[event.tool], event, within) or _oldest(unspent[None], event, within)
            is_overdrawn = approval is None
            if approval and (event.what == "ok" or (event.what == "timeout" and not is_lenient)):
                approval.uses_left -= 1
                covered.add((event.tool, event.effect))
        yield is_overdrawn


def _oldest(approvals: deque[_Approval], call: Event, within: float) -> _Approval | None:
    """Drops those that are used up or have expired."""
    while approvals:
        first = approvals[0]
        expired = call.time is not None and first.time is not None and (call.time - first.time) / 1e6 > within
        if first.uses_left and not expired:
            return first
        approvals.popleft()
    return None
