"""Calls that a tracer records as a span for each of their events: one for the start, and one for the end."""

from collections import defaultdict

import polars as pl

from spangate.trajectory import facts, frames
from spangate.trajectory.columns import Columns


def fold(spans: pl.DataFrame, names: list[str], columns: Columns) -> pl.DataFrame:
    """One row a call, with the facts in `names` from all its events. An event happens when its span starts."""
    events = facts.read(columns, ["event", "event_of"], spans["row"].to_numpy())
    if not frames.has_values(events["event"]):
        return spans
    events = events.drop_nulls("event")
    ordered = spans.join(events, on="row").sort("start", "span_id", nulls_last=True)
    calls: list[dict[str, object]] = []
    running: dict[tuple[str, str], list[dict[str, object]]] = defaultdict(list)
    unreported: dict[tuple[str, str], dict[str, object]] = {}
    for span in ordered.iter_rows(named=True):
        span["end"] = span["start"]
        waiting, in_trace = running[span["trace_id"], span["event_of"]], (span["trace_id"], span["role"])
        if span["event"] == "report" and in_trace in unreported:
            # The agent's report has the name by which the model knows the tool.
            unreported.pop(in_trace)["tool"] = span["tool"]
        elif span["event"] == "end" and waiting:
            # The latest, since an earlier call's end may have been dropped.
            call = unreported[in_trace] = waiting.pop()
            call |= {name: span[name] for name in (*names, "end") if span[name] is not None}
        else:
            calls.append(span)
            if span["event"] == "start":
                waiting.append(span)
            elif span["event"] == "end":
                unreported[in_trace] = span
    folded = pl.DataFrame(calls, ordered.schema).select(spans.columns)
    return pl.concat([spans.join(events, on="row", how="anti"), folded]).sort("row")
