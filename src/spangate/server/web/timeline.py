"""A run's steps placed in time, and lined up with another run's."""

from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from spangate.server.web.formats import moment

Json = dict[str, Any]
MOST_COMPARED = 300


def placed(steps: list[Json]) -> list[Json]:
    """Each with its `seconds`, and its `left` and `width` as percentages of the run, where it has times."""
    times = {
        step["step"]: (moment(step["start_time"]), moment(step["end_time"]))
        for step in steps
        if step["start_time"] and step["end_time"]
    }
    if not times:
        return [step | {"seconds": None} for step in steps]
    first = min(start for start, _ in times.values())
    whole = (max(end for _, end in times.values()) - first).total_seconds() or 1

    def place(number: int) -> Json:
        if number not in times:
            return {"seconds": None}
        start, end = times[number]
        seconds, left = max((end - start).total_seconds(), 0), min(100 * (start - first).total_seconds() / whole, 98.5)
        return {"seconds": seconds, "left": round(left, 2), "width": round(max(100 * seconds / whole, 1.5), 2)}

    return [step | place(step["step"]) for step in steps]


def aligned(own: list[Json], theirs: list[Json]) -> Json:
    """The actions of two runs in pairs. Model calls are left out: their words always differ."""
    actions = [[step for step in steps if step["kind"] != "model"] for steps in (own, theirs)]
    left, right = (side[:MOST_COMPARED] for side in actions)
    names = [[(step["kind"], step["name"]) for step in side] for side in (left, right)]
    pairs = [
        {"own": mine, "theirs": other, "difference": _difference(mine, other)}
        for _, start, end, other_start, other_end in SequenceMatcher(None, names[0], names[1], False).get_opcodes()
        for mine, other in zip_longest(left[start:end], right[other_start:other_end])
    ]
    return {"pairs": pairs, "cut_at": MOST_COMPARED if max(map(len, actions)) > MOST_COMPARED else None}


def _difference(own: Json | None, theirs: Json | None) -> str | None:
    if own is None or theirs is None:
        return "only in this run" if own else "missing from this run"
    for column, difference in (
        ("name", "another action"),
        ("status", "another status"),
        ("arguments", "other arguments"),
    ):
        if own[column] != theirs[column]:
            return difference
    return None
