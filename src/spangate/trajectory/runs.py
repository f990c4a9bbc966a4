"""One row a run: its identity, its totals, and what is missing from its evidence."""

import numpy as np
import polars as pl

from spangate.trajectory import clocks, contradictions, definitions, identity, unread
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.calls import Calls
from spangate.trajectory.steps import Steps
from spangate.trajectory.tree import STEP_ROLES, Tree

_TOTALS = ("input_tokens", "output_tokens", "cost_usd")
_FRAMEWORK = {"framework": "scope_name", "framework_version": "scope_version"}
_ROLE, _KIND, _STATUS = pl.col("role"), pl.col("kind"), pl.col("status")


def summarize(tree: Tree, calls: Calls, steps: Steps, config: BuildConfig, logged: pl.DataFrame) -> pl.DataFrame:
    tree = tree.with_columns(identity.nearby())
    runs = identity.identify(tree, config)
    reported = (
        calls.tops.filter(pl.col("above") < 0)
        .group_by("run")
        .agg(
            pl.when(pl.col(name).is_not_null().all()).then(pl.col(name).sum()).alias(f"reported_{name}")
            for name in _TOTALS
        )
    )
    offered = definitions.of_runs(
        pl.concat([part.select("run", "tool_definitions") for part in (calls.models, calls.tops)])
    )
    doubts = (unread.count(tree, calls, steps.rows, logged), contradictions.find(tree, calls, steps.rows))
    for more in (_extent(tree), _tracer(tree), _totals(steps.rows), reported, steps.answers, offered, *doubts):
        runs = runs.join(more, on="run", how="left")
    low = {name: (pl.col(f"reported_{name}") < pl.col(f"known_{name}")).fill_null(False) for name in _TOTALS}
    needs_low_total = pl.any_horizontal(pl.col(name).is_null() & low[name] for name in _TOTALS if name != "cost_usd")
    runs = runs.with_columns(
        pl.col("steps", "span_steps", "model_calls", "tool_calls", "tool_errors", "unread_spans").fill_null(0),
        *(pl.coalesce(name, f"traced_{name}", scope) for name, scope in _FRAMEWORK.items()),
        # The top span's own total counts only where the steps give no whole one.
        *(pl.coalesce(name, pl.when(~low[name]).then(f"reported_{name}")) for name in _TOTALS),
        contradiction=pl.coalesce("contradiction", pl.when(needs_low_total).then(pl.lit(contradictions.LOW_TOTAL))),
        duration_s=pl.when(pl.col("end") >= pl.col("start"), ~pl.col("other_unit")).then(
            (pl.col("end") - pl.col("start")) / 1e9
        ),
    )
    return runs.with_columns(evidence_gap=_gap()).with_columns(
        evidence=pl.when(pl.col("evidence_gap").is_null()).then(pl.lit("complete")).otherwise(pl.lit("partial"))
    )


def _extent(tree: Tree) -> pl.DataFrame:
    """A run lasts as long as the framework's spans. Without any, it is the span around its calls."""
    around = np.zeros(len(tree.nodes) + 1, bool)
    around[tree.ancestors.parent[tree.mask(_ROLE.is_in(STEP_ROLES))]] = True
    framed = _ROLE.is_in(["agent", "chain"]).any().over("run", "trace_id")
    own = _ROLE.is_not_null() | (~framed & (pl.col("around") | pl.col("declared").is_not_null()))
    # A run of which nothing was read is all the spans of the services that seem to have made calls.
    own |= ~own.any().over("run") & pl.col("nearby")
    nodes = tree.nodes.with_columns(around=around[:-1]).drop_nulls("run").with_columns(own=own)
    start, end = (pl.when("own").then(name) for name in ("start", "end"))
    # An orphan beside the run may be the child of a lost call.
    during = pl.col("nearby") & pl.col("start").is_between(start.min().over("run"), end.max().over("run"))
    nodes = nodes.with_columns(
        lost_parent=pl.col("orphaned") & (pl.col("own") | during), sample_probability=_sample_probability()
    )
    return nodes.group_by("run").agg(
        start=start.min(),
        end=end.max(),
        has_top_span=(pl.col("own") & ~pl.col("orphaned")).any(),
        lost_parent=pl.col("lost_parent").any(),
        lossy=(pl.col("lossy") & pl.col("nearby")).any(),
        trace_ids=pl.col("trace_id").unique().sort(),
        last_received_at=pl.col("received_at").max(),
        restarted_at=pl.col("restart").max() // 1000,
        reuse_gap=pl.col("reuse_gap").max(),
        clock_problem=clocks.problem(pl.col("own")),
        other_unit=(pl.col("own") & pl.col("ancient") & ~pl.col("false_time")).any(),
        false_step_time=(_ROLE.is_in(STEP_ROLES) & pl.col("false_time")).any(),
        sample_probability=pl.when("nearby").then("sample_probability").min(),
    )


def _sample_probability() -> pl.Expr:
    """The chance that a span was kept, where its trace state says that it was below 1.

    OpenTelemetry's `ot=th:` gives the share that is rejected, as the leading hex digits of a 56-bit fraction.
    """
    digits = pl.col("trace_state").str.extract(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-fA-F]{1,14})\s*(?:[;,]|$)")
    rejected = digits.str.pad_end(14, "0").str.to_integer(base=16)
    return pl.when(rejected > 0).then((2**56 - rejected) / 2**56)


def _tracer(tree: Tree) -> pl.DataFrame:
    """The instrumentation of the run's outermost span, and its most specific dialect."""
    traced = tree.nodes.filter(_ROLE.is_not_null()).sort("rank").group_by("run")
    dialect = pl.col("dialect")
    specific = dialect.filter(dialect != "otel-genai").first()
    return traced.agg(pl.col(*_FRAMEWORK.values()).first(), dialect=specific.fill_null("otel-genai"))


def _totals(steps: pl.DataFrame) -> pl.DataFrame:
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
    return steps.group_by("run").agg(
        *map(whole, _TOTALS),
        pl.col(*_TOTALS).sum().name.prefix("known_"),
        pl.col("model", "provider").first(ignore_nulls=True),
        pl.col(*_FRAMEWORK).first(ignore_nulls=True).name.prefix("traced_"),
        steps=pl.len(),
        span_steps=(pl.col("source") == "span").sum(),
        model_calls=is_model.sum(),
        tool_calls=(is_tool & _STATUS.is_in(["ok", "error"])).sum(),
        tool_errors=(_KIND.is_in(["tool", "retrieval", "memory"]) & (_STATUS == "error")).sum(),
        untimed=((pl.col("source") == "span") & (pl.col("start").is_null() | pl.col("end").is_null())).any(),
        nameless=(is_tool & pl.col("name").is_null()).any(),
        unrecorded=(unexplained.sum() > (~is_model & pl.col("requested_by").is_null()).sum())
        | (first_unanswered < last_deaf),
    )


def _gap() -> pl.Expr:
    """The first reason why the run's evidence is partial, or NULL."""
    gaps = [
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
    return pl.coalesce(pl.when(condition).then(reason) for condition, reason in gaps)
