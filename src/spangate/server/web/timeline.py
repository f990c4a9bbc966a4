"""A run's steps and spans placed in time."""

from collections import defaultdict
from typing import Any

from spangate.server.web.formats import moment

Json = dict[str, Any]


def placed(steps: list[Json]) -> list[Json]:
    """Each with its `seconds`, and its `left` and `width` as percentages of the run, where it has times."""
    times = {
        number: (moment(step["start_time"]), moment(step["end_time"]))
        for number, step in enumerate(steps)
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

    return [step | place(number) for number, step in enumerate(steps)]


def as_tree(spans: list[Json]) -> list[Json]:
    """Each with its `depth`, after its parent and its earlier siblings. One whose parent is missing is at the top."""
    spans = sorted(spans, key=lambda span: span["start_unix_nano"] or 0)
    known, children = {(span["trace_id"], span["span_id"]) for span in spans}, defaultdict(list)
    for place, span in enumerate(spans):
        parent = span["trace_id"], span["parent_span_id"]
        children[parent if parent in known else None].append(place)
    ordered: dict[int, Json] = {}
    # Spans that are each other's parents hang from no top, and so come last.
    waiting = [(place, 0) for place in reversed([*children[None], *range(len(spans))])]
    while waiting:
        place, depth = waiting.pop()
        if place not in ordered:
            ordered[place] = span = spans[place] | {"depth": depth}
            waiting += [(child, depth + 1) for child in reversed(children[span["trace_id"], span["span_id"]])]
    return list(ordered.values())
