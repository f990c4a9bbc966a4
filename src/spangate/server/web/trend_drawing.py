"""Where the marks of a chart over time go. As in `drawing`, across is in percent and down is in pixels."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from spangate.canary import history
from spangate.canary.canary import Canary
from spangate.evidence.reason import shown
from spangate.scoring.sample import NO_VALUE
from spangate.server.web import links
from spangate.server.web.periods import Periods
from spangate.server.web.trends import Series

Json = dict[str, Any]
_MOST_MARKS, _LONGEST_LABEL = 30, 12
# The share of a narrow chart's width that one letter of a label takes, in percent.
_LETTER = 3.4


def chart(series: Series, periods: Periods, height: int) -> Json:
    top = _round_top(max(max(point.value, point.other or 0) for point in series.points.values()), series)
    width = 100 / periods.count

    def down(value: float) -> float:
        return round(height * (1 - value / top), 1)

    points: list[Json] = [
        {
            "place": place,
            "left": round(place * width, 2),
            "x": round((place + 0.5) * width, 2),
            "y": down(point.value),
            "other": None if point.other is None else down(point.other),
            "said": f"{periods.name(place)}: {point.said}",
            "address": links.runs(**series.filters, **periods.bounds(place)),
        }
        for place, point in series.points.items()
    ]
    return {
        "width": round(width, 2),
        "points": points,
        "line": _path(points, "y"),
        "median": _path(points, "other") if series.kind == "spread" else None,
        "ticks": [(down(value), _short(value, series)) for value in (0, top)],
    }


def marks(periods: Periods, parts: list[Json], canaries: Iterable[Canary]) -> Json:
    """Where each release had its first run, and when each canary ran. `parts` are one agent's in the run index."""
    firsts = {part["release"]: part for part in sorted(parts, key=lambda part: part["first_at"], reverse=True)}
    began = sorted((part for name, part in firsts.items() if name != NO_VALUE), key=lambda part: part["first_at"])
    releases: list[Json] = [part | {"x": x} for part in began if 0 <= (x := periods.across(part["first_at"])) < 100][
        -_MOST_MARKS:
    ]
    # The latest release gets its label first, and an earlier one only where there is room.
    free_until = math.inf
    for mark in reversed(releases):
        name = mark["release"]
        label = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
        size = _LETTER * (len(label) + 1)
        mark["ends_at_line"] = mark["x"] + size > min(free_until, 100)
        # Before its line, a label has an arrow after it.
        size += 2 * _LETTER * mark["ends_at_line"]
        left = mark["x"] - size * mark["ends_at_line"]
        mark["label"] = label if left >= -15 and left + size <= free_until else None
        free_until = left if mark["label"] else free_until
    return {"releases": releases, "canaries": list(_canaries(periods, canaries))[-_MOST_MARKS:]}


def _canaries(periods: Periods, canaries: Iterable[Canary]) -> Iterator[Json]:
    for canary in sorted((each for each in canaries if not each.is_monitor), key=lambda each: each.since):
        ended = history.ended_at(canary)
        left, right = periods.across(canary.since), periods.across(ended) if ended else 100
        if left < 100 and right >= 0:
            left = min(max(left, 0), 98)
            yield {
                "canary": canary,
                "x": left,
                "width": round(max(min(right, 100) - left, 2), 2),
                "aborted": right if canary.decision == "abort" and right <= 100 else None,
            }


def _path(points: list[Json], height: str) -> str:
    """A period without a value breaks the line."""
    stretches = groupby(enumerate(points), key=lambda numbered: numbered[1]["place"] - numbered[0])
    return "".join("M" + "L".join(f"{point['x']},{point[height]}" for _, point in own) for _, own in stretches)


def _round_top(highest: float, series: Series) -> float:
    if highest <= 0:
        return 0.1 if series.kind == "rate" else 1
    power = 10.0 ** math.floor(math.log10(highest))
    return next(power * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10) if power * factor >= highest * (1 - 1e-9))


def _short(value: float, series: Series) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}{' s' if series.unit == 'seconds' else ''}"
    return shown(value, series.unit) if value else "0"
