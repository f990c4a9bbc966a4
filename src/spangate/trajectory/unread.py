"""The safety net: spans and log records that look like a call, and that no call which was read accounts for."""

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.ingest.otlp.schema import ATTRIBUTES
from spangate.trajectory import events, frames, mapped, unread_signs
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.calls import Calls
from spangate.trajectory.tree import Tree
from spangate.trajectory.unread_signs import CERTAIN, CLEAR

_LOOKS_LIKE, _SIGN = pl.col("looks_like"), pl.col("sign")
_FOUND = pl.Schema({"run": pl.Int64, "shape": pl.String})
_NONE_LOGGED = unread_signs.NONE_FOUND.hstack(pl.DataFrame(schema={"trace_id": pl.String, "span_id": pl.String}))
_NONE_UNREAD = pl.DataFrame(schema={"run": pl.Int64, "unread_spans": pl.UInt32, "unread_shapes": pl.List(pl.String)})


def in_events(spans: pa.Table, logs: pa.Table, config: BuildConfig) -> tuple[pa.Table, pl.DataFrame]:
    """The spans, and the signs of the log records and span events that look like a call, with their ids.

    A trace that has such records and no span is given empty spans in their place, so that it can be a run.
    """
    gathered = events.gather(spans, logs)
    if gathered is None:
        return spans, _NONE_LOGGED
    records = pl.DataFrame(gathered.table.select(["name", "trace_id", "span_id"]))
    records = records.with_columns(row=pl.int_range(pl.len()), known=False)
    unmapped = pl.repeat(True, len(records), eager=True)
    for mapping in config.spans:
        if mapping.source == "log":
            unmapped &= ~mapped.chosen(gathered.table, gathered.attributes, mapping)
    found = unread_signs.find(gathered.attributes, records.filter(unmapped), "log")
    if found.is_empty():
        return spans, _NONE_LOGGED
    found = frames.attach(found, records[["row", "trace_id", "span_id"]], "row")
    # Content that is logged for a GenAI span shows only that the span is late, or was sampled out.
    alone = found.filter(_SIGN == CERTAIN, ~records["name"].gather(found["row"]).str.starts_with("gen_ai."))
    alone = alone.filter(~pl.col("trace_id").is_in(pl.Series(spans["trace_id"]).implode()))
    if not alone.is_empty():
        empty = gathered.table.take(alone["row"].to_numpy()).drop_columns(["attributes", "name"])
        empty = empty.append_column("attributes", pa.array([[]] * len(alone), ATTRIBUTES))
        made = events.as_spans(empty.append_column("name", pa.repeat("", len(alone))))
        spans = pa.concat_tables([spans.select(made.column_names), made])
    return spans, found


def count(tree: Tree, calls: Calls, steps: pl.DataFrame, logged: pl.DataFrame) -> pl.DataFrame:
    """`unread_spans` and their `unread_shapes`, for the runs that have any. `logged` is from `in_events`."""
    if logged.is_empty() and not frames.has_values(tree.nodes["sign"]):
        return _NONE_UNREAD
    found = [pl.DataFrame(schema=_FOUND)]
    doubted = tree.nodes.filter(_SIGN.is_not_null(), pl.col("role").fill_null("chain") == "chain").drop_nulls("run")
    if not doubted.is_empty():
        found += [_models(tree, calls, doubted), _tools(tree, steps, doubted)]
    if not logged.is_empty():
        found.append(_events(tree, steps, logged, doubted))
    rows = pl.concat([each.select(*_FOUND) for each in found], how="vertical_relaxed")
    return rows.group_by("run").agg(unread_spans=pl.len(), unread_shapes=pl.col("shape").sort())


def _models(tree: Tree, calls: Calls, doubted: pl.DataFrame) -> pl.DataFrame:
    """A span around, inside or at the same time as a model call that was read is about that call."""
    spans = doubted.filter(_LOOKS_LIKE == "model")
    if spans.is_empty():
        return spans
    read, rows = tree.has_role("model"), spans["row"].to_numpy()
    # Some tracers put a tool's span, and so all that the tool does, under the model call that asked for it.
    above = tree.nodes["role"].gather(
        frames.positions(tree.ancestors.nearest_above(read | tree.has_role("tool"))[rows])
    )
    related = _has_below(tree, read)[rows] | (above == "model").fill_null(False).to_numpy()
    beside = _overlaps(spans, calls.models, ["run"])
    spans = spans.filter(pl.Series(~related & ~beside), ((_SIGN >= CLEAR) | above.is_null()))
    # Of spans inside one another, the call is the innermost of those with the surest sign.
    keep = np.ones(len(spans), bool)
    for sign in spans["sign"].unique():
        as_sure, surer = (_among(tree, spans.filter(condition)) for condition in (sign <= _SIGN, sign < _SIGN))
        outdone = _has_below(tree, as_sure) | (tree.ancestors.nearest_above(surer) != NONE)
        keep &= ~(outdone[spans["row"].to_numpy()] & (spans["sign"] == sign).to_numpy())
    return spans.filter(keep)


def _tools(tree: Tree, steps: pl.DataFrame, doubted: pl.DataFrame) -> pl.DataFrame:
    """A span that names another tool than the calls around it is a call of its own."""
    spans = doubted.filter(_LOOKS_LIKE == "tool")
    if spans.is_empty():
        return spans
    read = tree.has_role("tool", "approval", "handoff")
    related = _has_below(tree, read) | (tree.ancestors.nearest_above(read) != NONE)
    spans = spans.with_columns(related=related[spans["row"].to_numpy()])
    ran = steps.filter(pl.col("kind") != "model", source="span").select("run", "call_id", "start", "end", tool="name")
    named = _with_known_tool(spans, ran)
    same_id = spans.filter(pl.col("seen_tool").is_null()).join(
        ran, left_on=["run", "seen_call_id"], right_on=["run", "call_id"], how="semi"
    )
    same_tool = named.filter((_SIGN < CERTAIN) | pl.col("related") | _overlaps(named, ran, ["run", "tool"]))
    explained = pl.col("row").is_in(pl.concat([same_id["row"], same_tool["row"]]).implode())
    # A tool that runs an agent has other calls inside it, and may be named by nothing but its span.
    runs_an_agent = _has_below(tree, tree.has_role("agent", "model"))[spans["row"].to_numpy()]
    anonymous = pl.col("seen_tool").is_null() & ~((_SIGN == CERTAIN) & pl.Series(runs_an_agent))
    spans = spans.filter(~explained, ~(pl.col("related") & (anonymous | (_SIGN < CLEAR))))
    return _outermost_tools(tree, spans)


def _outermost_tools(tree: Tree, spans: pl.DataFrame) -> pl.DataFrame:
    """One span for each call: not its phases, nor a span around several calls."""
    rows = spans["row"].to_numpy()
    names_a_tool = _among(tree, spans.drop_nulls("seen_tool"))
    sure = _among(tree, spans.filter(_SIGN == CERTAIN))
    wraps = pl.Series(_has_below(tree, names_a_tool | sure)[rows])
    spans = spans.filter(~(wraps & pl.col("seen_tool").is_null() & (_SIGN < CERTAIN)))
    outer = tree.nodes.select(
        pl.col("seen_tool", "sign").gather(frames.positions(tree.ancestors.nearest_above(_among(tree, spans))))
    )
    outer = outer[spans["row"]]
    phase = pl.col("seen_tool").is_null() | (pl.col("seen_tool") == outer["seen_tool"]).fill_null(False)
    return spans.filter(~(phase & outer["sign"].is_not_null()))


def _events(tree: Tree, steps: pl.DataFrame, logged: pl.DataFrame, doubted: pl.DataFrame) -> pl.DataFrame:
    """A call is often logged several times and at other moments than its span, so any call of that name will do."""
    nodes = tree.nodes.drop_nulls("run")
    logged = (
        logged.filter(_SIGN >= CLEAR)
        .join(doubted, on=["trace_id", "span_id", "looks_like"], how="anti")
        .join(nodes.select("trace_id", "span_id", "run"), on=["trace_id", "span_id"], how="left")
        .join(nodes.group_by("trace_id").agg(first_run=pl.col("run").min()), on="trace_id")
        .with_columns(run=pl.coalesce("run", "first_run"), name=pl.lit(None, pl.String))
    )
    steps = steps.filter((pl.col("status") != "requested") | (pl.col("kind") == "approval"))
    acted = steps.filter(pl.col("kind") != "model").select("run", tool="name")
    tools = logged.filter(_LOOKS_LIKE == "tool")
    tools = tools.filter(pl.col("seen_tool").is_not_null() | ~pl.col("run").is_in(acted["run"].implode()))
    tools = tools.join(_with_known_tool(tools, acted), on="row", how="anti")
    models = logged.filter(_LOOKS_LIKE == "model").join(steps.filter(kind="model"), on="run", how="anti")
    return pl.concat([tools, models])


def _with_known_tool(records: pl.DataFrame, ran: pl.DataFrame) -> pl.DataFrame:
    """Each record with every `tool` of its run that it names, be it with a prefix or without."""
    tools = ran.select("run", "tool").drop_nulls().unique()
    names = records.select("run", label=pl.coalesce("seen_tool", "name"), by_name=pl.col("seen_tool").is_null())
    label, tool = pl.col("label"), pl.col("tool")

    def prefixes(longer: pl.Expr, shorter: pl.Expr) -> pl.Expr:
        return longer.str.ends_with(shorter) & longer.str.strip_suffix(shorter).str.contains(r"(^|[-_.:/ ])$")

    alike = prefixes(label, tool) | prefixes(tool, label) | pl.col("by_name") & label.str.starts_with(tool + ".")
    pairs = names.unique().join(tools, on="run").filter(alike)
    return records.hstack(names.drop("run")).join(pairs, on=["run", "label", "by_name"])


def _overlaps(spans: pl.DataFrame, others: pl.DataFrame, by: list[str]) -> np.ndarray:
    """Whether the middle of each span falls within one of `others` that agrees with it in `by`."""
    reach = others.select(*by, "start", "end").drop_nulls().sort("start")
    reach = reach.select(*by, at="start", reach=pl.col("end").cum_max().over(by))
    middles = spans.select(*by, at=pl.col("start") + (pl.col("end") - pl.col("start")) // 2).with_row_index()
    found = middles.sort("at").join_asof(reach, on="at", by=by, check_sortedness=False).sort("index")
    return (found["at"] <= found["reach"]).fill_null(False).to_numpy()


def _among(tree: Tree, spans: pl.DataFrame) -> np.ndarray:
    mask = np.zeros(len(tree.nodes), bool)
    mask[spans["row"].to_numpy()] = True
    return mask


def _has_below(tree: Tree, mask: np.ndarray) -> np.ndarray:
    """Which spans have a descendant in `mask`."""
    up = np.append(tree.ancestors.parent, NONE)
    found = np.zeros(len(up), bool)
    found[up[:-1][mask]] = True
    while (up != NONE).any():
        found[up[found]] = True
        up = up[up]
    return found[:-1]
