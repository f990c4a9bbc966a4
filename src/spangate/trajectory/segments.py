"""Summarize each trace of a run id that has several, with what shows whether it resumes the run or starts it again."""

from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.trajectory import clocks, facts, identity
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.tree import STEP_ROLES, Tree

MODEL = "a model call"
_ROLE, _KEY = pl.col("role"), ("run_id", "trace_id")
_IS_STEP = _ROLE.is_in(STEP_ROLES).fill_null(False)


@dataclass(frozen=True, eq=False)
class Segment:
    """The spans that one trace has under one run id, or the record of a run whose spans were sampled away."""

    given_id: str
    trace_ids: tuple[str, ...]
    start: int
    end: int
    service: str
    agent: str
    release: str | None
    # The release that its resource names, whatever its spans say.
    deployed: str | None = None
    task: str | None = None
    trial: str | None = None
    conversation: str | None = None
    # Whether it has a span around its steps, and whether it has an agent, model or tool span.
    framed: bool = True
    works: bool = True
    # The name of each tool that it called, or MODEL, in order.
    calls: tuple[str, ...] = ()
    first_arguments: str | None = None
    # The user's last words to its first model call, and how many message parts that call was given.
    request: str | None = None
    history: int = 0
    # Whether it opens with an approval, or was taken from a queue.
    prompted: bool = False
    linked_traces: frozenset[str] = frozenset()
    # Whether it has an approval, and whether it ends with one or with a tool request.
    asks: bool = False
    paused: bool = False
    crashed: bool = False
    # A sampled run keeps the name that it has.
    stored_id: str | None = None

    @property
    def actor(self) -> tuple[str, str, bool]:
        return self.service, self.agent, self.framed


def of_traces(tree: Tree, config: BuildConfig, chosen: pl.Expr) -> list[Segment]:
    """The segments of the `chosen` spans, which must include all of each."""
    spans = tree.nodes.with_columns(
        **_attributes(tree, config),
        start=pl.when(~clocks.IMPOSSIBLE).then("start"),
        end=pl.when(~clocks.IMPOSSIBLE).then("end"),
        order="start",
    ).filter(chosen)
    own = _ROLE.is_not_null() | pl.col("declared").is_not_null()
    arrival = pl.col("received_at").min().dt.epoch("ns")
    summary = (
        spans.sort("rank")
        .group_by(_KEY)
        .agg(
            pl.col("service").first(),
            pl.col("task", "trial", "conversation").first(ignore_nulls=True),
            top=pl.col("row").first(),
            start=pl.coalesce(pl.col("start").first(ignore_nulls=True), arrival),
            end=pl.coalesce(pl.col("end").filter(own).max(), pl.col("end").max(), arrival),
            agent=pl.coalesce(pl.col("agent").first(), pl.col("service").first()),
            release=pl.coalesce(pl.col("on_span").first(ignore_nulls=True), pl.col("deployed").first()),
            deployed=pl.col("deployed").first(),
            framed=(own & ~_IS_STEP).any(),
            works=_ROLE.is_in(identity.WORKING_ROLES).any(),
            queued=(pl.col("kind") == "consumer").any(),
            linked_traces=pl.col("linked").explode().drop_nulls().unique(),
        )
        .join(_steps(tree, spans), on=_KEY, how="left")
        .with_columns(opener=pl.coalesce("first_model", "top"))
    )
    for rows, found in _contents(tree, summary):
        summary = summary.join(found.rename({"row": rows}), on=rows, how="left")
    return [_segment(row) for row in summary.iter_rows(named=True)]


def of_records(records: pa.Table) -> list[Segment]:
    """The segments that stand for sampled runs."""
    rows = pl.DataFrame(records.drop_columns(["remembered", "fingerprints"])).with_columns(
        start=pl.coalesce("start_time", "last_received_at").dt.epoch("ns"),
        end=pl.coalesce("end_time", "last_received_at").dt.epoch("ns"),
    )
    return [
        Segment(
            row["given_run_id"] or row["run_id"],
            tuple(row["trace_ids"]),
            row["start"],
            row["end"],
            service=(row["origin"] or "").rsplit("/", 2)[0],
            agent=row["agent"] or "",
            release=row["release"],
            deployed=(row["origin"] or "//").rsplit("/", 2)[1] or None,
            task=row["task_id"],
            trial=None if row["trial"] is None else str(row["trial"]),
            conversation=row["conversation_id"],
            calls=tuple(
                MODEL if step["kind"] == "model" else step["name"]
                for step in row["outline"]
                if step["kind"] in ("model", "tool") and step["source"] == "span"
            ),
            paused=any(step["kind"] == "approval" or step["status"] == "requested" for step in row["outline"][-1:]),
            stored_id=row["run_id"],
        )
        for row in rows.iter_rows(named=True)
    ]


def _attributes(tree: Tree, config: BuildConfig) -> dict[str, pl.Expr | pl.Series]:
    def read(column: str, *places: str) -> pl.Expr:
        found = (values for place, values in identity.of_own_agent(tree, config, column) if place in places)
        return pl.coalesce(*found, pl.lit(None, pl.String))

    links = pl.Series(tree.columns.spans["links"]).list.eval(pl.element().struct.field("trace_id"))
    return {
        "agent": read("agent", "span"),
        "on_span": read("release", "span"),
        "deployed": read("release", "resource"),
        "task": read("task_id", "span", "resource"),
        "trial": read("trial", "span", "resource").str.strip_suffix(".0"),
        "conversation": pl.coalesce(read("conversation_id", "span", "resource"), "conversation_id"),
        "linked": links,
    }


def _steps(tree: Tree, spans: pl.DataFrame) -> pl.DataFrame:
    """Wrapped calls count once for each of their spans here, which is alike in every execution."""
    names = facts.read(tree.columns, ["tool"], spans.filter(_ROLE == "tool")["row"].sort().to_numpy())
    steps = spans.filter(_IS_STEP).join(names, on="row", how="left").sort("order", "depth", "end", "span_id")
    name = pl.when(_ROLE == "model").then(pl.lit(MODEL)).otherwise(pl.coalesce("tool", "name"))
    waits = (_ROLE == "approval") & (pl.col("decision").fill_null("pending") == "pending")
    return steps.group_by(_KEY).agg(
        calls=name.filter(_ROLE.is_in(["model", "tool"])),
        first_tool=pl.col("row").filter(_ROLE == "tool").first(),
        first_model=pl.col("row").filter(_ROLE == "model").first(),
        last_step=pl.col("row").last(),
        opens_with_approval=_ROLE.first() == "approval",
        asks=(_ROLE == "approval").any(),
        ends_with_approval=(_ROLE.last() == "approval") | waits.filter(_ROLE != "model").last(),
    )


def _contents(tree: Tree, summary: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """What a few spans of each segment say, each with the column of `summary` that names those spans."""

    def read(rows: str, names: list[str], **columns: pl.Expr) -> tuple[str, pl.DataFrame]:
        found = facts.read(tree.columns, names, summary[rows].drop_nulls().sort().to_numpy())
        return rows, found.select("row", **columns)

    kind, role, text = map(pl.element().struct.field, ("kind", "role", "text"))
    said = pl.col("input").list.eval(text.filter((kind == "text") & (role == "user")))
    history = pl.col("input").list.eval(role.ne_missing("system")).list.sum()
    wants_tool = pl.col("wants_tool") | pl.col("output").list.eval(kind == "call").list.any()
    return [
        read("top", ["failed"], crashed=pl.col("failed")),
        read("opener", ["input"], request=said.list.last(), history=history),
        read("first_tool", ["arguments"], first_arguments=pl.col("arguments")),
        read("last_step", ["wants_tool", "output"], wants_tool=wants_tool),
    ]


def _segment(row: dict[str, Any]) -> Segment:
    plain = "start end service agent release deployed task trial conversation framed works first_arguments request"
    return Segment(
        row["run_id"],
        (row["trace_id"],),
        **{name: row[name] for name in plain.split()},
        calls=tuple(row["calls"] or ()),
        history=row["history"] or 0,
        prompted=bool(row["queued"] or row["opens_with_approval"]),
        linked_traces=frozenset(row["linked_traces"]),
        asks=bool(row["asks"]),
        paused=bool(row["ends_with_approval"] or row["wants_tool"]),
        crashed=bool(row["crashed"]),
    )
