"""Replace what the coding agents sent by one trace of GenAI spans for each prompt. The stored rows stay as they are."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from spangate.ingest.otlp.schema import SPANS
from spangate.store import lookup
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import keys, reading
from spangate.trajectory.sessions.prompts import Prompt, is_awaited
from spangate.trajectory.sessions.reading import Place, Reading, Session
from spangate.trajectory.sessions.records import Json, Record, Sent

# Of the attributes that were sent, these would say something else about the span than what is written for it.
_REPLACED = ("gen_ai.", "error.", "exception.")
_KEPT = ("gen_ai.agent.version", "gen_ai.agent.id", "gen_ai.prompt.version")


@dataclass(frozen=True)
class _Remarks:
    """What the spans that are written for a prompt cannot say."""

    # The traces that hold its records. One that was made up stands for those that only its session leads to.
    trace_ids: set[str]
    gap: str | None
    is_over: bool


@dataclass(frozen=True)
class Rewritten:
    spans: pa.Table
    logs: pa.Table
    remarks: dict[str, list[_Remarks]] = field(default_factory=dict)

    def annotate(self, runs: pa.Table) -> pa.Table:
        """Complete the runs that were built from `spans`."""
        if not self.remarks:
            return runs
        names = ["trace_ids", "evidence", "evidence_gap", "has_top_span", "release_on_span"]
        columns = {name: runs[name].to_pylist() for name in names}
        for row in np.flatnonzero(lookup.among(runs, "trace_ids", list(self.remarks))):
            traces = columns["trace_ids"][row]
            remarks = [each for trace in traces for each in self.remarks.get(trace, ())]
            columns["trace_ids"][row] = sorted({*traces}.union(*(each.trace_ids for each in remarks)))
            if gap := next((each.gap for each in remarks if each.gap), None):
                columns["evidence"][row], columns["evidence_gap"][row] = "partial", gap
            if not all(each.is_over for each in remarks):
                # The run is still going, but nothing that is to come will name another release.
                columns["has_top_span"][row], columns["release_on_span"][row] = False, True
        for name, values in columns.items():
            runs = runs.set_column(runs.schema.get_field_index(name), name, pa.array(values, runs[name].type))
        return runs


def rewrite(spans: pa.Table, logs: pa.Table, config: BuildConfig) -> Rewritten:
    found = reading.read(spans, logs, config)
    if found is None:
        return Rewritten(spans, logs)
    prompts = [(session, prompt) for session in found.sessions for prompt in session.prompts]
    sharing = Counter(trace for _, prompt in prompts for trace in _traces(prompt))
    written: list[Json] = []
    remarks: dict[str, list[_Remarks]] = {}
    stand_ins: dict[Sent, tuple[str, str]] = {}
    twins: dict[int, Json] = {}
    for session, prompt in prompts:
        traces, made_up = _traces(prompt), session.trace_of(prompt)
        # A prompt keeps its real trace if it is alone there, or is part of the run of an application's own agent.
        usable = [trace for trace in traces if trace in found.hosts] or [t for t in traces[:1] if sharing[t] == 1]
        trace = _Trace(session, prompt, usable[0] if usable else made_up, found)
        prompt.closed |= trace.id in found.hosts
        written += trace.spans()
        stand_ins |= {sent: (trace.id, span_id) for sent, span_id in trace.stand_ins.items()}
        # Nested spans of one call become one step, which has what either of them knows.
        for call in prompt.calls:
            for row in found.twins.get((trace.id, call.id or ""), ()):
                twins[row] = {"parent_span_id": _span_id(call)}
        held_by = {sent.trace_id for sent in prompt.sent}
        self_contained = session.reader.nests_calls and held_by == {trace.id}
        trace_ids = {trace for trace in held_by if trace} | (set() if self_contained else {made_up})
        remarks.setdefault(trace.id, []).append(_Remarks(trace_ids, prompt.gap(), prompt.is_over))
    moved = twins | dict(_below_own_spans(found, stand_ins))
    rows = spans.take(pa.array(list(moved), pa.int64())).to_pylist()
    written += [row | changes for row, changes in zip(rows, moved.values(), strict=True)]
    others = _without(spans, [*found.span_rows, *moved])
    return Rewritten(
        pa.concat_tables([others, pa.Table.from_pylist(written, SPANS)]), _without(logs, found.log_rows), remarks
    )


def _traces(prompt: Prompt) -> list[str]:
    """The real traces of a prompt's work, that of its turn first."""
    records = [prompt.turn, prompt.opening, *(call for call in prompt.calls if not call.aside)]
    traces = (view.sent.trace_id for record in records if record for view in record.views)
    return list(dict.fromkeys(filter(None, traces)))


def _below_own_spans(found: Reading, stand_ins: dict[Sent, tuple[str, str]]) -> Iterator[tuple[int, Json]]:
    """The spans of an MCP server or a script that the agent called, each with its new trace and parent."""
    for row, place in found.places.items():
        above = [] if place in found.own else [found.own[each] for each in found.above(place) if each in found.own]
        if stand_in := next(filter(None, map(stand_ins.get, above)), None):
            parent: Place = (place[0], found.parents[place])
            yield row, {"trace_id": stand_in[0], "parent_span_id": stand_in[1] if parent in found.own else parent[1]}


def _without(table: pa.Table, rows: list[int]) -> pa.Table:
    keep = np.ones(table.num_rows, bool)
    keep[rows] = False
    return table.filter(keep)


class _Trace:
    """The spans of one prompt. A call keeps the id of its own span, so that its step leads there."""

    def __init__(self, session: Session, prompt: Prompt, trace_id: str, found: Reading) -> None:
        self.id, self._session, self._prompt, self._found = trace_id, session, prompt, found
        self._first = prompt.turn or prompt.opening or prompt.calls[0]
        self._top_id = prompt.turn.sent.id if prompt.turn else keys.digest(session.trace_of(prompt))
        self._tools = {call.span: _span_id(call) for call in prompt.calls if call.span and call.kind == "tool"}
        # For each of the agent's spans, the written span that takes its children.
        self.stand_ins = {sent: self._around(sent) for sent in prompt.sent if sent.form == "span"}
        for call in prompt.calls:
            if own := call.span or (call.sent.parent if call.sent.form == "event" else None):
                self.stand_ins[own] = _span_id(call)

    def spans(self) -> list[Json]:
        last = self._prompt.last_call
        groups: dict[tuple[str, str], list[Record]] = {}
        spans = [self._top(last)]
        for call in self._prompt.calls:
            parent = self._around(call.span.parent) if call.span and call.span.parent else self._top_id
            if call.sub_agent:
                groups.setdefault((parent, call.sub_agent), []).append(call)
                parent = keys.digest(parent, call.sub_agent)
            operation = "chat" if call.kind == "model" else "execute_tool"
            attributes = _model_attributes(call, call is last) if call.kind == "model" else _tool_attributes(call)
            span = self._span(call, _span_id(call), parent, operation, attributes)
            spans.append(span | _status(call) | {"name": call.name or ""})
        for (parent, name), calls in groups.items():
            span = self._span(calls[0], keys.digest(parent, name), parent, "invoke_agent", {"gen_ai.agent.name": name})
            spans.append(span | {"end_unix_nano": max(call.end for call in calls)})
        return spans

    def _around(self, sent: Sent) -> str:
        return next(filter(None, map(self._tools.get, (sent, *sent.ancestors()))), self._top_id)

    def _top(self, last: Record | None) -> Json:
        prompt, first, session = self._prompt, self._first, self._session
        words = next((record.text for record in (prompt.opening, prompt.turn) if record and record.text), None)
        resource = dict(first.sent.row["resource"].as_py() or ())
        users = (sent.text("user.id", session.reader.user) for sent in prompt.sent)
        counted = any(call.kind == "model" for call in prompt.calls)
        attributes = {
            # Without it, a sub-agent would name the run.
            "gen_ai.agent.name": resource.get("gen_ai.agent.name")
            or resource.get("service.name")
            or session.reader.dialect,
            "gen_ai.conversation.id": session.id if session.named else None,
            "user.id": resource.get("user.id") or next(filter(None, users), None),
            "gen_ai.input.messages": _message("user", words),
            "gen_ai.output.messages": _message("assistant", last.text if last else None),
            "gen_ai.usage.input_tokens": None if counted else first.input_tokens,
            "gen_ai.usage.output_tokens": None if counted else first.output_tokens,
        }
        ends = [record.end for record in (first, *(call for call in prompt.calls if not call.aside))]
        return self._span(first, self._top_id, self._outer_span(), "invoke_agent", attributes) | {
            "start_unix_nano": prompt.start,
            # Work in the background can go on after the turn.
            "end_unix_nano": max(ends),
            "received_at": max(sent.row["received_at"] for sent in prompt.sent),
        }

    def _outer_span(self) -> str | None:
        """The application's span around the prompt. It is in another process, and so is not missed."""
        sent = self._first.sent
        above = self._found.above((sent.trace_id, sent.row["span_id"])) if sent.trace_id == self.id else iter(())
        outer = [place[1] for place in above if place not in self._found.own]
        host = self._found.hosts.get(self.id)
        return outer[0] if outer and (host is None or host in outer) else host

    def _span(self, record: Record, span_id: str, parent: str | None, operation: str, given: Json) -> Json:
        rows = [view.sent.row for view in record.views]
        origin = record.span or record.sent
        # What was sent stays, since the settings can read any attribute as a label or an id.
        sent = {key: value for view in reversed(record.views) for key, value in view.sent.attributes.items()}
        attributes: dict[str, Any] = {k: v for k, v in sent.items() if k in _KEPT or not k.startswith(_REPLACED)}
        attributes |= {self._session.reader.marker: "", "gen_ai.operation.name": operation}
        attributes |= {key: str(value) for key, value in given.items() if value is not None}
        return {
            **{name: origin.row.get(name) for name in ("scope_name", "scope_version", "trace_state")},
            "trace_id": self.id,
            "span_id": span_id,
            "parent_span_id": parent,
            "name": operation,
            "kind": "internal",
            "start_unix_nano": record.start,
            "end_unix_nano": record.end,
            "status": "unset",
            "attributes": attributes,
            "events": [],
            "links": [],
            "flags": 0,
            "dropped_attributes": sum(row["dropped_attributes"] for row in rows),
            "dropped_events": sum(row.get("dropped_events", 0) for row in rows),
            "dropped_links": 0,
            "resource": origin.row["resource"].as_py(),
            "received_at": max(row["received_at"] for row in rows),
        }


def _span_id(call: Record) -> str:
    if call.span:
        return call.span.id
    # One span of Gemini CLI's scheduler can tell of several calls.
    return keys.digest(call.sent.id, call.id, call.name, call.arguments) if call.sent.form == "span" else call.sent.id


def _model_attributes(call: Record, is_last: bool) -> Json:
    """Only the last call and one that asks for tools keep their text, since any other would pass for an answer."""
    text = call.text if is_last or call.requests else None
    return {
        "gen_ai.request.model": call.name,
        "gen_ai.provider.name": call.provider,
        "gen_ai.usage.input_tokens": call.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": call.cache_write_tokens,
        "gen_ai.usage.output_tokens": call.output_tokens,
        "eval.cost.usd": call.cost_usd,
        "gen_ai.response.finish_reasons": '["tool_call"]' if call.wants_tool and not call.aside else None,
        "gen_ai.input.messages": None if call.aside else _message("tool", None, call.responses),
        "gen_ai.output.messages": None if call.aside else _message("assistant", text, call.requests),
        "error.type": call.error_type if call.failed else None,
    }


def _tool_attributes(call: Record) -> Json:
    return {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": call.arguments,
        "gen_ai.tool.call.result": call.text,
        # A call that is known to have worked ran, whatever was decided.
        "eval.tool.blocked": "true" if call.blocked and call.failed is not False else None,
        "eval.approval.decision": call.decision,
        "error.type": call.error_type if call.failed else None,
    }


def _status(call: Record) -> Json:
    if call.kind == "tool" and is_awaited(call):
        return {}
    return {"status": "error", "status_message": call.error_message} if call.failed else {"status": "ok"}


def _message(role: str, text: str | None, parts: list[Json] | None = None) -> str | None:
    parts = [*([{"type": "text", "content": text}] if text else []), *(parts or ())]
    return json.dumps([{"role": role, "parts": parts}]) if parts else None
