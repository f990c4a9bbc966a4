"""From stored rows to the prompts of each session."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import clock
from spangate.core.lazy import cached_property
from spangate.ingest.otlp.schema import LOGS
from spangate.store import lookup
from spangate.trajectory import facts
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects import claude, codex, gemini_cli
from spangate.trajectory.sessions import keys, merging, prompts
from spangate.trajectory.sessions.prompts import Prompt
from spangate.trajectory.sessions.records import Json, Reader, Record, Sent

_READERS = {keys.CLAUDE_CODE: claude.READER, keys.CODEX: codex.READER, keys.GEMINI_CLI: gemini_cli.READER}

# A trace id and a span id.
Place = tuple[str | None, str | None]


@dataclass
class Session:
    id: str
    reader: Reader
    # Whether `id` is the agent's own, and not just that of a trace.
    named: bool
    prompts: list[Prompt]

    def trace_of(self, prompt: Prompt) -> str:
        """The trace id that is made up for a prompt."""
        first = prompt.opening or prompt.turn or prompt.calls[0]
        # Gemini CLI can use a prompt id again when a session is resumed.
        unique = prompt.id and self._uses[prompt.id] == 1
        return keys.trace_of(self.id, prompt.id if prompt.id and unique else first.sent.id)

    @cached_property
    def _uses(self) -> Counter[str | None]:
        return Counter(prompt.id for prompt in self.prompts)


@dataclass
class Reading:
    sessions: list[Session] = field(default_factory=list)
    # The numbers of the agents' own rows, repeats included.
    span_rows: list[int] = field(default_factory=list)
    log_rows: list[int] = field(default_factory=list)
    own: dict[Place, Sent] = field(default_factory=dict)
    # For the spans in the agents' traces: the row of each, and the id of its parent.
    places: dict[int, Place] = field(default_factory=dict)
    parents: dict[Place, str | None] = field(default_factory=dict)
    # By trace, the span of an application's own agent that ran a coding agent there.
    hosts: dict[str | None, str] = field(default_factory=dict)
    # By trace and call id, the rows in which another tracer recorded a tool call, as those of the Agent SDK do.
    twins: dict[tuple[str, str], list[int]] = field(default_factory=dict)

    def above(self, place: Place) -> Iterator[Place]:
        """The span at `place` and its ancestors, as far as they have arrived."""
        seen = set()
        while place in self.parents and place not in seen:
            yield place
            seen.add(place)
            place = (place[0], self.parents[place])


def read(spans: pa.Table, logs: pa.Table, config: BuildConfig) -> Reading | None:
    """None if no coding agent sent any of the rows."""
    found_spans, found_logs = keys.find_spans(spans), keys.find_logs(logs)
    if found_spans.is_empty() and found_logs.is_empty():
        return None
    reading = Reading(log_rows=found_logs["row"].to_list())
    pairs = ((spans, found_spans), (logs, found_logs))
    traces = [lookup.distinct(table["trace_id"].take(found["row"].to_numpy())) for table, found in pairs]
    found_spans = _survey(reading, spans, found_spans, pa.chunked_array(traces), config)
    everything = [*_sent_spans(reading, spans, found_spans), *_sent_logs(logs, found_logs)]
    for _, _, sent in everything:
        start = sent.row["parent_span_id"] if sent.form == "span" else sent.row["span_id"]
        sent.parent = next(filter(None, map(reading.own.get, reading.above((sent.trace_id, start)))), None)
        if sent.parent and sent.form == "span":
            sent.parent.children.append(sent)
    for (agent, session, named), members in _by_session(everything).items():
        reader = _READERS[agent]
        records = [record for sent in members for record in list(reader.read(sent)) or [Record("note", sent)]]
        reading.sessions.append(Session(session, reader, named, prompts.cut(merging.merge(records), reader)))
    return reading


def _survey(
    reading: Reading, spans: pa.Table, found: pl.DataFrame, traces: lookup.Keys, config: BuildConfig
) -> pl.DataFrame:
    """Note the tree and the hosts of the agents' traces. Returns `found` with the rest of Codex's spans added."""
    numbers = np.flatnonzero(lookup.among(spans, "trace_id", traces))
    if len(numbers) == 0:
        return found
    near = spans.take(numbers)
    columns = Columns(near, LOGS.empty_table())
    ids = (columns.attributes.get(name) for name in config.names_of("run_id"))
    declares = pl.any_horizontal(False, *(pl.Series(values).is_not_null() for values in ids if values is not None))
    shown = ["trace_id", "span_id", "parent_span_id", "name", "scope_name", "start_unix_nano"]
    rows = (
        pl.DataFrame(near.select(shown))
        .hstack(facts.read(columns, ["role", "call_id"], np.arange(len(numbers))).drop("row"))
        .with_columns(row=pl.Series(numbers, dtype=pl.UInt32))
        .with_columns(hosts=(pl.col("role") == "agent").fill_null(False) | declares)
        .join(found.drop("name"), on="row", how="left", maintain_order="left")
    )
    is_codex = (pl.col("agent") == keys.CODEX).any().over("trace_id", "scope_name") & pl.col("scope_name").is_not_null()
    internal = is_codex & ~pl.col("hosts") & pl.col("role").ne_missing("tool")
    rows = rows.with_columns(agent=pl.coalesce("agent", pl.when(internal).then(pl.lit(keys.CODEX))))
    for row, trace_id, span_id, parent in rows.select("row", "trace_id", "span_id", "parent_span_id").iter_rows():
        reading.places[row], reading.parents[trace_id, span_id] = (trace_id, span_id), parent
    own = rows.drop_nulls("agent")
    theirs = set(own.select("trace_id", "span_id").iter_rows())
    hosts = rows.filter("hosts", pl.col("agent").is_null()).sort("start_unix_nano", "span_id")
    for place in hosts.select("trace_id", "span_id").iter_rows():
        # An agent that the coding agent called is no host.
        if theirs.isdisjoint(reading.above(place)):
            reading.hosts.setdefault(*place)
    tools = rows.filter(pl.col("agent").is_null(), pl.col("call_id").is_not_null(), role="tool")
    for row, trace_id, call_id in tools.select("row", "trace_id", "call_id").iter_rows():
        reading.twins.setdefault((trace_id, call_id), []).append(row)
    reading.span_rows = own["row"].to_list()
    return own.select(found.columns)


def _rows(table: pa.Table, found: pl.DataFrame) -> list[tuple[Json, Json]]:
    """Each entry of `found` with its row, in the order of arrival, since the first of two copies counts."""
    rows = table.take(found["row"].to_numpy())
    # Few resources are needed, so they are left as Arrow values.
    resources = rows["resource"].combine_chunks()
    pairs = zip(found.iter_rows(named=True), rows.drop_columns("resource").to_pylist(), strict=True)
    listed = [(entry, row | {"resource": resources[n]}) for n, (entry, row) in enumerate(pairs)]
    return [listed[n] for n in pc.sort_indices(rows["received_at"]).to_pylist()]


def _sent_spans(reading: Reading, spans: pa.Table, found: pl.DataFrame) -> Iterator[tuple[str, str | None, Sent]]:
    for entry, row in _rows(spans, found):
        if (place := (row["trace_id"], row["span_id"])) in reading.own:
            continue
        start, end = row["start_unix_nano"], row["end_unix_nano"]
        times = (start or end or _arrival(row), end or start or _arrival(row))
        attributes = _attributes(row["attributes"])
        span = Sent(
            "span", row["span_id"], row["name"], *times, attributes, row, entry["row"], timed=bool(start and end)
        )
        reading.own[place] = span
        yield entry["agent"], entry["session"], span
        for position, event in enumerate(row["events"] or ()):
            attributes = _attributes(event["attributes"])
            if name := keys.codex_event(attributes):
                time = clock.microseconds(event["time"]) * 1000 if event["time"] else span.end
                sent = Sent("event", keys.digest(place, position), name, time, time, attributes, row, entry["row"])
                yield keys.CODEX, attributes.get("conversation.id"), sent


def _sent_logs(logs: pa.Table, found: pl.DataFrame) -> Iterator[tuple[str, str | None, Sent]]:
    seen = set()
    for entry, row in _rows(logs, found):
        attributes = _attributes(row["attributes"])
        if (id_ := log_id(row)) not in seen:
            seen.add(id_)
            time = row["time_unix_nano"] or _stated_time(attributes)
            at = time or _arrival(row)
            sent = Sent("log", id_, entry["name"], at, at, attributes, row, entry["row"], timed=bool(time))
            yield entry["agent"], entry["session"], sent


def log_id(row: Json) -> str:
    """What all copies of a log record share. It stands for the span id of a step that has no span."""
    return keys.digest(
        row["time_unix_nano"], row["event_name"], row["body"], sorted(_attributes(row["attributes"]).items())
    )


def _by_session(everything: list[tuple[str, str | None, Sent]]) -> dict[tuple[str, str, bool], list[Sent]]:
    """What names no session is of that of a span around it, else of another in its trace, else of its trace."""
    everything = sorted(everything, key=lambda each: (each[2].start, each[2].id))
    named = {sent: session for _, session, sent in everything if session}
    in_trace: dict[tuple[str, str | None], str] = {
        (agent, sent.trace_id): session for agent, session, sent in reversed(everything) if session and sent.trace_id
    }
    sessions = defaultdict(list)
    for agent, given, sent in everything:
        session = given or next(filter(None, map(named.get, sent.ancestors())), in_trace.get((agent, sent.trace_id)))
        if id_ := session or sent.trace_id:
            sessions[agent, id_, session is not None].append(sent)
    return sessions


def _attributes(pairs: list[tuple[str, Any]] | None) -> dict[str, str]:
    return {key: value for key, value in pairs or () if value is not None}


def _arrival(row: Json) -> int:
    return clock.microseconds(row["received_at"]) * 1000


def _stated_time(attributes: dict[str, str]) -> int | None:
    try:
        time = int(datetime.fromisoformat(attributes.get("event.timestamp", "")).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        return None
    return time if 0 < time < 2**63 else None
