"""Put together the shifts that are one change: a new error, its retries, and the steps and time that they add."""

import math
from collections.abc import Sequence

import numpy as np

from spangate.insight.changes import setup
from spangate.insight.changes.shifts import Shift

_COUNTS = ("calls_of_tool", "tool_calls", "model_calls", "steps")
_TOKENS = ("input_tokens", "output_tokens")
# For each kind of number, the kinds that can account for it. A kind comes after those that only cause it.
_CAUSES = {
    **dict.fromkeys(_COUNTS, _COUNTS),
    "answer_length": (),
    "input_tokens": _COUNTS,
    "output_tokens": (*_COUNTS, "answer_length"),
    "cost": (*_COUNTS, *_TOKENS),
    "tool_time": ("tool_time",),
    "model_time": _TOKENS,
    "duration": (*_COUNTS, "output_tokens", "model_time"),
}
# Shares that sum up others, and so lead a change only when none of those does.
_SUMMARIES = ("error_rate", "failed_last_call")
_ADD_CALLS = ("tool_rate", "loop", "repeated_call", "retry", "handoff")
_FEWEST_RUNS = 5


def fold(shifts: Sequence[Shift]) -> list[list[Shift]]:
    """Each change with its cause first, the weightiest change first."""
    changes: list[list[Shift]] = []
    for shift in sorted(shifts, key=_turn):
        if (home := _home(shift, changes)) is not None:
            home.append(shift)
        elif (home := next((each for each in changes if _is_behind(shift, each[0])), None)) is not None:
            home.insert(0, shift)
        else:
            changes.append([shift])
    return sorted(changes, key=lambda change: -max(shift.effect for shift in change))


def _turn(shift: Shift) -> tuple[float, ...]:
    """Causes come before what they may explain, and one tool before all tools if it is nearly the whole change."""
    feature = shift.feature
    if feature.unit != "rate":
        level = 2 + (0 if feature.kind in _COUNTS else list(_CAUSES).index(feature.kind))
    else:
        level = feature.kind in _SUMMARIES
    # An order concerns two tools, and breaks as well when one of them is only called less.
    weight = 0.8 if feature.kind == "order" or not feature.tools else 1
    is_after = feature.kind == "order" and str(feature.topic).endswith(" after")
    return level, -shift.effect * weight, not shift.rose, is_after


def _home(shift: Shift, changes: list[list[Shift]]) -> list[Shift] | None:
    for change in changes:
        if any(_is_alike(each, shift) or _accounts_for(each, shift) for each in change):
            return change
    if shift.feature.kind in setup.KINDS:
        return None
    events = [each for each in changes if each[0].feature.unit == "rate" and each[0].feature.kind not in setup.KINDS]
    for change in events:
        if _explains(change, shift):
            return change
    # Several new errors together can be all of a rise in errors, or in steps.
    if len(events) > 1 and not shift.feature.tools and _is_gone(shift, [each[0] for each in events], surely=True):
        return events[0]
    return None


def _is_behind(shift: Shift, first: Shift) -> bool:
    """A tool that is called less everywhere is the cause of an order that breaks, even if that is the starker."""
    is_about_it = shift.feature.kind == "tool_rate" and shift.feature.tools == first.feature.tools[:1]
    return is_about_it and first.feature.kind == "order" and _is_gone(first, [shift], surely=False) is not False


def _is_alike(first: Shift, second: Shift) -> bool:
    """The same thing in another tool, or more of the same text."""
    one, other = first.feature, second.feature
    is_same = one.topic is not None and (one.kind, one.topic) == (other.kind, other.topic)
    return is_same and (first.rose == second.rose or one.kind in setup.KINDS)


def _accounts_for(cause: Shift, shift: Shift) -> bool:
    """Between numbers: twice the steps account for twice the tokens, and not for ten times."""
    if cause.rose != shift.rose:
        return False
    if (cause.feature.kind, shift.feature.kind) == ("tool_time", "duration"):
        return True
    return cause.feature.kind in _CAUSES.get(shift.feature.kind, ()) and shift.size <= 2 * cause.size


def _explains(change: list[Shift], shift: Shift) -> bool:
    cause, feature = change[0], shift.feature
    kinds = (cause.feature.kind, feature.kind)
    # How often a tool is called, and with which arguments, are two changes. The same runs always show both.
    if "tool_rate" in kinds and any(kind.startswith("argument") for kind in kinds):
        return False
    tools = {tool for each in change if each is cause or replaces(cause, each) for tool in each.feature.tools}
    shares_tool = not tools.isdisjoint(feature.tools)
    is_related = shares_tool or not feature.tools or not cause.feature.tools
    gone = _is_gone(shift, [each for each in change if each is cause or _is_alike(cause, each)], not is_related)
    if gone is not None:
        return gone
    # The cause is in nearly every run, so the runs cannot tell, and only the kinds can.
    if feature.kind in _COUNTS:
        return cause.feature.kind in _ADD_CALLS and cause.rose == shift.rose and is_related
    if feature.kind in (*_SUMMARIES, "retry", "loop", "repeated_call"):
        return cause.feature.kind in ("error", "loop", "retry", "repeated_call") and is_related
    return (shares_tool and feature.unit == "rate") or replaces(cause, shift)


def replaces(first: Shift, second: Shift) -> bool:
    """One tool is gone, and a new one is called in about as many runs."""
    lost, gained = sorted((first, second), key=lambda shift: shift.rose)
    are_tools = first.feature.kind == second.feature.kind == "tool_rate"
    return are_tools and lost.after == gained.before == 0 and 0.8 <= gained.after / lost.before <= 1.25


def _is_gone(shift: Shift, causes: Sequence[Shift], surely: bool) -> bool | None:
    """Whether less than half of a shift is left in the runs that show none of the causes. None if too few do.

    With `surely`, what is left must also be less than the whole by more than chance.
    """
    shown = np.zeros(len(shift.is_release), bool)
    for cause in causes:
        shown[cause.shown_by] = True
    is_left = ~shown[shift.feature.among.rows]
    before, after = (shift.feature.values[is_left & side].astype(float) for side in (~shift.sides, shift.sides))
    if min(len(before), len(after)) < _FEWEST_RUNS:
        return None
    whole = shift.after - shift.before
    left = (after.mean() - before.mean()) / whole
    # By the spread of all the runs, since a few can agree by chance.
    error = float(shift.feature.values.std()) * math.sqrt(1 / len(before) + 1 / len(after)) / abs(whole)
    return bool(left < 0.5 and (not surely or left + 2 * error < 1))
