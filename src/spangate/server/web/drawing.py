"""Where the marks of a chart go. Across is in percent, so that a chart fits any width; down is in pixels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from spangate.contract.metrics import Unit
from spangate.core import clock
from spangate.evidence.reason import shown

Json = dict[str, Any]
HEIGHT = 120
# Evidence for a healthy release falls without end. Below this it is drawn flat.
_LEAST_EVIDENCE = math.log(0.01)


def gauge(value: float, bound: float | None, limit: float, unit: Unit, side: str) -> Json:
    """A figure, its interval and its limit on one axis."""
    marks = [value, limit, *([] if bound is None else [bound])]
    low, high = min(marks), max(marks)
    margin = max((high - low) / 4, 0.02 if unit in ("rate", "points") else abs(high) / 10 or 1)
    if unit == "rate":
        low, high = max(low - margin, 0), min(high + margin, 1)
    else:
        low, high = low - margin if unit == "points" or low < 0 else 0, high + margin
    across = _scale(low, high, 0, 100)
    ends = sorted([across(value), across(value if bound is None else bound)])
    return {
        "value": across(value),
        "limit": across(limit),
        "interval": ends,
        "allowed": [across(limit), 100] if side == "min" else [0, across(limit)],
        "value_text": shown(value, unit),
        "bound_text": None if bound in (None, value) else shown(bound or 0, unit),
        "limit_text": f"{side} {shown(limit, unit)}",
    }


def rate_chart(signal: Json) -> Json:
    series = {"line": signal["rate"], "baseline": signal["baseline_rate"] or []}
    known = [value for values in (*series.values(), [signal["limit"]]) for value in values if value is not None]
    low, high = (
        max(math.floor(min(known, default=0) * 20 - 0.2), 0),
        min(math.ceil(max(known, default=1) * 20 + 0.2), 20),
    )
    limit = signal["limit"]
    rule = None if limit is None else (limit, f"{'max' if signal['high_is_bad'] else 'min'} {shown(limit)}")
    ticks = [(end / 20, shown(end / 20)) for end in (low, high)]
    return _chart(signal, series, low / 20, high / 20, ticks, rule, signal["high_is_bad"])


def evidence_chart(signal: Json, promotes: bool = False) -> Json:
    """The evidence for an abort, or for promotion, against the line at which it is enough."""
    line = signal["promote_at" if promotes else "abort_at"]
    values = [min(max(value, _LEAST_EVIDENCE), 3 * line) for value in signal["within" if promotes else "evidence"]]
    low, high = min(*values, -0.1 * line), max(*values, 1.3 * line)
    powers = range(math.ceil(low / math.log(10) - 1e-9), math.floor(high / math.log(10)) + 1)
    every = -(-len(powers) // 4)
    ticks = [(p * math.log(10), f"{10**p:,g}" if p < 5 else f"1e{p}") for p in powers if p % every == 0]
    rule = (line, f"{'promotes' if promotes else 'aborts'} at {math.exp(line):,.0f}")
    return _chart(signal, {"line": values}, low, high, ticks, rule, True)


def _chart(
    signal: Json,
    series: dict[str, Sequence[float | None]],
    low: float,
    high: float,
    ticks: list[tuple[float, str]],
    rule: tuple[float, str] | None,
    high_is_bad: bool,
) -> Json:
    times, crossed = signal["starts_us"], signal["crossed_at"]
    across, down = _scale(times[0], times[-1], 0, 100), _scale(low, high, HEIGHT, 0)
    points = {
        name: [(across(time), down(value)) for time, value in zip(times, values, strict=False) if value is not None]
        for name, values in series.items()
    }
    at_crossing = None if crossed is None else series["line"][crossed]
    pattern = "%H:%M:%S" if times[-1] - times[0] < 86_400e6 else "%b %d %H:%M"
    return {
        "height": HEIGHT,
        "lines": {name: " ".join(f"{x},{y}" for x, y in line) for name, line in points.items() if line},
        "last": points["line"][-1] if points["line"] else None,
        "crossing": None if at_crossing is None else (across(times[crossed]), down(at_crossing)),
        "ticks": [(down(value), text) for value, text in ticks],
        "rule": rule and {"y": down(rule[0]), "text": rule[1], "bad_above": high_is_bad},
        "times": [format(clock.moment(time), pattern) for time in (times[0], times[-1])],
    }


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 1), 2)
