"""One call that two tracers recorded side by side, with neither span inside the other."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

from spangate.trajectory import frames, statements

Span = dict[str, Any]

# Two tracers, or a client and a server, do not read the clock at the same moment.
_SLACK_NS = 50_000_000
_SEPARATORS = re.compile(r"[-_.:/ ]+")
_PLACE = ("row", "run", "start", "end", "above", "tracer")


def plain_name(name: pl.Expr) -> pl.Expr:
    """A framework may change the separators in a tool's name to those that its model accepts."""
    return name.str.replace_all(_SEPARATORS.pattern, "_")


def has_prefix(name: str, bare: str) -> bool:
    """Whether `name` is `bare` under the prefix of a server or a namespace, as in mcp__depot__track."""
    return _SEPARATORS.sub("_", name).endswith("_" + _SEPARATORS.sub("_", bare))


def of_models(models: pl.DataFrame) -> dict[int, int]:
    """For the `row` of each inner twin, that of the outer."""
    spans = _overlapping(models, ["scope_name"])
    if spans.is_empty():
        return {}
    # Only one of two tracers may record the ids of the calls that the model asked for.
    part = pl.element().struct
    reply = pl.col("output").list.eval(pl.concat_str(part.field("name"), part.field("text"), ignore_nulls=True))
    reply = reply.list.join("").str.replace_all(r"\s", "")
    return _pairs(spans.select(*_PLACE, "response_id", "input_tokens", "output_tokens", reply=reply), _same_model_call)


def of_tools(actions: pl.DataFrame) -> dict[int, int]:
    spans = _overlapping(
        frames.where(actions, frames.is_any(actions["role"], "tool")), ["scope_name", "over_mcp", "serves"]
    )
    if spans.is_empty():
        return {}
    same = statements.query("SELECT try(canonical(as_json(arguments))) AS same FROM input", spans.select("arguments"))
    return _pairs(spans.select(*_PLACE, "tool", "call_id", "over_mcp").hstack(same), _same_tool_call)


def _overlapping(spans: pl.DataFrame, tracer: list[str]) -> pl.DataFrame:
    """In time order, the spans that overlap another, in the runs that have several tracers."""
    if all(spans[name].n_unique() < 2 for name in tracer):
        return spans.head(0)
    start, end = pl.col("start"), pl.col("end")
    overlaps = (start < end.cum_max().shift().over("run")) | (start.shift(-1).over("run") < end)
    spans = frames.put(spans, tracer=spans[tracer].hash_rows())
    mixed = spans[["row", "run", "tracer", "start", "end", "span_id"]].lazy()
    mixed = mixed.filter(pl.col("tracer").n_unique().over("run") > 1).drop_nulls(["start", "end"])
    rows = frames.collect(mixed.sort("run", "start", "span_id").filter(overlaps))["row"]
    return frames.take(spans, frames.places(rows.to_numpy(), spans["row"].to_numpy()))


def _pairs(spans: pl.DataFrame, same: Callable[[Span, Span], bool]) -> dict[int, int]:
    """Each span is the inner of at most one pair, and the outer of at most one."""
    pairs: dict[int, int] = {}
    outers: set[int] = set()
    running: list[Span] = []
    for span in spans.iter_rows(named=True):
        running = [other for other in running if other["run"] == span["run"] and other["end"] > span["start"]]
        for other in (other for other in running if other["tracer"] != span["tracer"]):
            outer, inner = sorted((other, span), key=lambda each: each["start"] - each["end"])
            within = outer["start"] - _SLACK_NS <= inner["start"] and inner["end"] <= outer["end"] + _SLACK_NS
            free = inner["row"] not in pairs and outer["row"] not in outers and inner["above"] != outer["row"]
            if within and free and same(outer, inner):
                pairs[inner["row"]] = outer["row"]
                outers.add(outer["row"])
        running.append(span)
    return pairs


def _same_model_call(outer: Span, inner: Span) -> bool:
    # LangChain and others make up an id of their own, so equal counts are enough.
    same_counts = all(outer[name] and outer[name] == inner[name] for name in ("input_tokens", "output_tokens"))
    # A streamed call often has no counts.
    uncounted = not (outer["output_tokens"] and inner["output_tokens"])
    if same_counts or (uncounted and outer["reply"] and outer["reply"] == inner["reply"]):
        return len({outer["response_id"], inner["response_id"]} - {None}) < 2 or outer["above"] == inner["above"]
    return bool(outer["response_id"] and outer["response_id"] == inner["response_id"])


def _same_tool_call(outer: Span, inner: Span) -> bool:
    over_mcp = outer["over_mcp"] or inner["over_mcp"]
    if not (outer["tool"] and inner["tool"]):
        return False
    if outer["tool"] != inner["tool"] and not (over_mcp and has_prefix(outer["tool"], inner["tool"])):
        return False
    if outer["call_id"] and inner["call_id"] and (outer["call_id"] == inner["call_id"] or not over_mcp):
        return bool(outer["call_id"] == inner["call_id"])
    return bool(outer["same"] == inner["same"] if outer["same"] and inner["same"] else over_mcp)
