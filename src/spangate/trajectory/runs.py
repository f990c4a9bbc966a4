"""One row a run: its identity, its totals, and what is missing from its evidence."""

from functools import cache

import numpy as np
import polars as pl

from spangate.trajectory import clocks, contradictions, definitions, frames, identity, unread
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.calls import Calls
from spangate.trajectory.steps import Steps
from spangate.trajectory.tree import STEP_ROLES, Tree, given

_TOTALS = ("input_tokens", "output_tokens", "cost_usd")
_FRAMEWORK = {"framework": "scope_name", "framework_version": "scope_version"}
_STANDARD = "otel-genai"
_OFFERED = ["run", "tool_definitions"]
_KIND, _STATUS = pl.col("kind"), pl.col("status")
_REPORTED = pl.when(pl.col(*_TOTALS).is_not_null().all()).then(pl.col(*_TOTALS).sum()).name.prefix("reported_")
_NONE_REPORTED = pl.DataFrame(schema={"run": pl.Int64, **{f"reported_{name}": pl.Float64 for name in _TOTALS}})
_EVIDENCE = (
    pl.when(pl.col("evidence_gap").is_null()).then(pl.lit("complete")).otherwise(pl.lit("partial")).alias("evidence")
)
_TRACE_IDS = pl.col("trace_id").sort().alias("trace_ids")


def summarize(tree: Tree, calls: Calls, steps: Steps, config: BuildConfig, logged: pl.DataFrame) -> pl.DataFrame:
    """In the order of the runs."""
    runs = frames.put(identity.identify(tree, config), **_extent(tree), **_tracer(tree))
    offered = definitions.of_runs(calls.models[_OFFERED].vstack(calls.tops[_OFFERED]))
    totals = steps.rows.group_by("run").agg(_totals())
    doubts = (unread.count(tree, calls, steps.rows, logged), contradictions.find(tree, calls, steps.rows))
    for more in (totals, _reported(calls.tops), steps.answers, steps.requests, offered, *doubts):
        runs = frames.attach(runs, more, "run")
    return frames.collect(runs.lazy().with_columns(_completed()).with_columns(_gap()).with_columns(_EVIDENCE))


def _reported(tops: pl.DataFrame) -> pl.DataFrame:
    """The totals that the outermost spans of a run give, where all of them do."""
    if not any(frames.has_values(tops[name]) for name in _TOTALS):
        return _NONE_REPORTED
    return frames.where(tops[["run", *_TOTALS]], tops["above"].to_numpy() < 0).group_by("run").agg(_REPORTED)


@cache
def _completed() -> list[pl.Expr]:
    low = {name: (pl.col(f"reported_{name}") < pl.col(f"known_{name}")).fill_null(False) for name in _TOTALS}
    needs_low_total = pl.any_horizontal(pl.col(name).is_null() & low[name] for name in _TOTALS if name != "cost_usd")
    start, end = pl.col("start"), pl.col("end")
    return [
        pl.col("steps", "span_steps", "model_calls", "tool_calls", "tool_errors", "unread_spans").fill_null(0),
        *(pl.coalesce(name, f"traced_{name}", scope) for name, scope in _FRAMEWORK.items()),
        # The top span's own total counts only where the steps give no whole one.
        *(pl.coalesce(name, pl.when(~low[name]).then(f"reported_{name}")) for name in _TOTALS),
        pl.coalesce("contradiction", pl.when(needs_low_total).then(pl.lit(contradictions.LOW_TOTAL))),
        pl.when(end >= start, ~pl.col("other_unit")).then((end - start) / 1e9).alias("duration_s"),
    ]


def _extent(tree: Tree) -> dict[str, pl.Series | np.ndarray]:
    """A run lasts as long as the framework's spans. Without any, it is the span around its calls."""
    nodes, runs, nearby, is_step = tree.nodes, tree.runs, tree.is_true("nearby"), tree.has_role(*STEP_ROLES)
    around = np.zeros(len(nodes) + 1, bool)
    around[tree.ancestors.parent[is_step]] = True
    framed = tree.traces_of_runs.any_beside(tree.has_role("agent", "chain"))
    own = tree.has_role() | ~framed & (around[:-1] | tree.is_known("declared"))
    # A run of which nothing was read is all the spans of the services that seem to have made calls.
    own |= ~runs.any_beside(own) & nearby
    start, end = runs.min(nodes["start"], own), runs.max(nodes["end"], own)
    lost = orphaned = tree.is_true("orphaned")
    if orphaned.any():
        # An orphan beside the run may be the child of a lost call.
        after, before = (frames.take_values(limit, runs.of_row) for limit in (start, end))
        lost = orphaned & (own | nearby & frames.is_true((after <= nodes["start"]) & (nodes["start"] <= before)))
    false_time = tree.is_true("false_time")
    traces = frames.take(nodes[["run", "trace_id"]], tree.traces_of_runs.first_rows)
    return {
        "start": start,
        "end": end,
        "has_top_span": runs.any(own & ~orphaned),
        "lost_parent": runs.any(lost),
        "lossy": runs.any(tree.is_true("lossy") & nearby),
        "trace_ids": traces.group_by("run", maintain_order=True).agg(_TRACE_IDS)["trace_ids"],
        "last_received_at": runs.max(nodes["received_at"]),
        "restart": runs.max(nodes["restart"]),
        "clock_problem": clocks.problems(tree, own),
        "other_unit": runs.any(own & tree.is_true("ancient") & ~false_time),
        "false_step_time": runs.any(is_step & false_time),
        "declared_gap": _declared_gap(tree),
        **_rare(tree),
    }


def _declared_gap(tree: Tree) -> pl.Series:
    """Why the run is partial, where its harness says so."""
    found = (tree.runs.first(values) for _, values in given(tree, ("eval.evidence.gap",)))
    return frames.coalesce(found, "declared_gap", len(tree.runs))


def _rare(tree: Tree) -> dict[str, pl.Series]:
    """`reuse_gap` and `sample_probability`, which few runs have."""
    if not (frames.has_values(tree.nodes["reuse_gap"]) or frames.has_values(tree.nodes["trace_state"])):
        return frames.nulls({"reuse_gap": pl.String(), "sample_probability": pl.Float64()}, len(tree.runs)).to_dict()
    spans = tree.nodes.lazy().select(
        "run", "reuse_gap", sample_probability=pl.when("nearby").then(_sample_probability())
    )
    found = spans.drop_nulls("run").group_by("run").agg(pl.col("reuse_gap").max(), pl.col("sample_probability").min())
    return frames.collect(found.sort("run").drop("run")).to_dict()


def _sample_probability() -> pl.Expr:
    """The chance that a span was kept, where its trace state says that it was below 1.

    OpenTelemetry's `ot=th:` gives the share that is rejected, as the leading hex digits of a 56-bit fraction.
    """
    digits = pl.col("trace_state").str.extract(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-fA-F]{1,14})\s*(?:[;,]|$)")
    rejected = digits.str.pad_end(14, "0").str.to_integer(base=16)
    return pl.when(rejected > 0).then((2**56 - rejected) / 2**56)


def _tracer(tree: Tree) -> dict[str, pl.Series]:
    """The instrumentation of the run's outermost span, and its most specific dialect."""
    nodes, traced = tree.nodes, tree.has_role()
    first = tree.runs.first_in(traced)
    specific = tree.runs.first(nodes["dialect"], traced & frames.is_true(nodes["dialect"] != _STANDARD))
    standard = frames.only(frames.repeat(_STANDARD, len(first)), first != NONE)
    dialect = frames.coalesce([specific, standard], "dialect", len(first))
    return frames.take(nodes[list(_FRAMEWORK.values())], first).to_dict() | {"dialect": dialect}


@cache
def _totals() -> list[pl.Expr]:
    """Aggregates of the steps of a run."""
    is_model, is_tool = _KIND == "model", _KIND == "tool"

    def whole(name: str) -> pl.Expr:
        """A sum that leaves out a successful model call would understate, so it is not given."""
        value = pl.col(name)
        left_out = is_model & (_STATUS == "ok") & value.is_null()
        return pl.when(value.is_not_null().any() & ~left_out.any()).then(value.sum())

    # A model call that asked for something unknown needs a span that no known request accounts for.
    unexplained = ~pl.col("has_requests") & (pl.coalesce("wants_tool", "garbled") | pl.col("shows_request"))
    # A request may have run, if a later model call's input would have shown its result and was not recorded.
    first_unanswered = pl.col("step").filter(is_tool & (_STATUS == "requested")).min()
    last_deaf = pl.col("step").filter(~pl.col("has_input")).max()
    counts = {
        "steps": pl.len(),
        "span_steps": (pl.col("source") == "span").sum(),
        "model_calls": is_model.sum(),
        "tool_calls": (is_tool & ((_STATUS == "ok") | (_STATUS == "error"))).sum(),
        "tool_errors": (_KIND.is_in(["tool", "retrieval", "memory"]) & (_STATUS == "error")).sum(),
        "untimed": ((pl.col("source") == "span") & (pl.col("start").is_null() | pl.col("end").is_null())).any(),
        "nameless": (is_tool & pl.col("name").is_null()).any(),
        "unrecorded": (unexplained.sum() > (~is_model & pl.col("requested_by").is_null()).sum())
        | (first_unanswered < last_deaf),
    }
    return [
        *map(whole, _TOTALS),
        pl.col(*_TOTALS).sum().name.prefix("known_"),
        pl.col("model", "provider").first(ignore_nulls=True),
        pl.col(*_FRAMEWORK).first(ignore_nulls=True).name.prefix("traced_"),
        *(count.alias(name) for name, count in counts.items()),
    ]


@cache
def _gap() -> pl.Expr:
    """The first reason why the run's evidence is partial, or NULL."""
    gaps = [
        # A crash also loses spans, and is the cause worth naming.
        (pl.col("declared_gap").is_not_null(), pl.col("declared_gap")),
        (~pl.col("has_top_span"), pl.lit("its top span has not arrived")),
        (pl.col("lost_parent"), pl.lit("a parent span has not arrived")),
        (pl.col("unread_spans") == 1, pl.lit("1 span looks like a tool or model call and was not read")),
        (
            pl.col("unread_spans") > 1,
            pl.format("{} spans look like tool or model calls and were not read", "unread_spans"),
        ),
        (pl.col("lossy"), pl.lit("a span reports dropped attributes or events")),
        (
            pl.col("release_names").list.len() > 1,
            "its traces name different releases: " + pl.col("release_names").list.join(", "),
        ),
        (pl.col("reuse_gap").is_not_null(), pl.col("reuse_gap")),
        (
            pl.col("declared_steps") > pl.col("span_steps"),
            pl.format("{} of its {} declared steps have arrived", "span_steps", "declared_steps"),
        ),
        (pl.col("false_step_time"), "the order of its steps is unknown, since " + pl.col("clock_problem")),
        (pl.col("untimed"), pl.lit("a step has no valid start or end time")),
        (pl.col("nameless"), pl.lit("a tool call has no name")),
        (pl.col("unrecorded"), pl.lit("the model called tools, and neither spans nor messages record them")),
        (pl.col("contradiction").is_not_null(), pl.col("contradiction")),
    ]
    return pl.coalesce(pl.when(condition).then(reason) for condition, reason in gaps).alias("evidence_gap")
