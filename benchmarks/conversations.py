"""Conversations as stock instrumentation sends them: each model span repeats the system prompt and all earlier turns.

The text is that of tau-bench's recorded airline runs (Sierra, MIT licence), which hold only each turn's new messages.
"""

import json
import random
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks import workload
from benchmarks.workload import Span
from spangate.ingest import files
from tests.support.spans import from_json

CONTRACT = """
contract: airline
rules:
  - id: customer-first
    require_before:
      tool: &changes
        - book_reservation
        - cancel_reservation
        - send_certificate
        - update_reservation_baggages
        - update_reservation_flights
        - update_reservation_passengers
      earlier: get_user_details
  - {id: grounded, grounded: {tool: *changes, args: [reservation_id, payment_id]}}
  - {id: once, at_most_once: {tool: *changes}}
  - {id: retries, no_blind_retry: {}}
  - {id: calls, budget: {tool_calls: 15}}
  - {id: no-certificates, severity: blocker, forbid_tools: [send_certificate]}
outcome: {require: [goal_state], claim: {answer_matches: '(?i)successfully'}}
"""
_HEARD, _SAID, _SYSTEM = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"
_RESULT = "gen_ai.tool.call.result"

Attributes = dict[str, str]


def recorded(folder: Path) -> list[workload.ExportTraceServiceRequest]:
    """One request a run."""
    with (folder / "tau-airline/gpt-4o.otlp.jsonl.gz").open("rb") as file:
        return [from_json(record.content.body) for record in files.records(file)]


def requests(folder: Path, runs: int, in_flight: int = 200, spans_per_request: int = 200) -> Iterator[bytes]:
    """Runs that take turns to send their next span, as those of a busy service do."""
    originals, start = cycle(recorded(folder)), time.time_ns() - 600 * 10**9
    copies = (_copy(next(originals), number, start + number * 10**7) for number in range(runs))
    spans = _in_turn(copies, in_flight)
    while some := list(islice(spans, spans_per_request)):
        yield workload.request_of(some)


def _in_turn(runs: Iterator[Iterator[Span]], in_flight: int) -> Iterator[Span]:
    queue = deque(islice(runs, in_flight))
    while queue:
        if span := next(queue[0], None):
            yield span
            queue.rotate(-1)
        else:
            queue.popleft()
            queue.extend(islice(runs, 1))


def _copy(original: workload.ExportTraceServiceRequest, number: int, start_ns: int) -> Iterator[Span]:
    """The spans in the order in which they end. No message of one copy is in another, so caches gain nothing unreal."""
    chance, spans = random.Random(number), original.resource_spans[0].scope_spans[0].spans
    trace_id, top_id = chance.randbytes(16), chance.randbytes(8)
    given = ({pair.key: pair.value.string_value for pair in span.attributes} for span in spans)
    marked = (_marked(attributes, f"case {chance.randrange(10**9)}") for attributes in given)
    for place, (span, attributes) in enumerate(zip(spans, _with_history(marked), strict=True), 1):
        first = place if span.parent_span_id else 0
        yield Span(
            trace_id=trace_id,
            span_id=chance.randbytes(8) if first else top_id,
            parent_span_id=top_id if first else b"",
            name=span.name,
            start_time_unix_nano=start_ns + first * 10**8,
            end_time_unix_nano=start_ns + place * 10**8 + 10**7,
            attributes=workload.attributes({k: v for k, v in attributes.items() if not k.startswith("eval.")}),
        )


def _marked(attributes: Attributes, mark: str) -> Attributes:
    for key in attributes.keys() & {_HEARD, _SAID}:
        attributes[key] = attributes[key].replace('"type":"text","content":"', f'"type":"text","content":"{mark}: ')
    if result := attributes.get(_RESULT):
        in_json, found = re.subn(r'\{(?=")', f'{{"reference": "{mark}", ', result, count=1)
        attributes[_RESULT] = in_json if found or result[0] in "[{" else f"{result} ({mark})"
    return attributes


def _with_history(spans: Iterable[Attributes]) -> Iterator[Attributes]:
    system, history = "", []
    for attributes in spans:
        if _RESULT in attributes:
            answer = {"id": attributes["gen_ai.tool.call.id"], "response": attributes[_RESULT]}
            history.append({"role": "tool", "parts": [{"type": "tool_call_response"} | answer]})
        elif attributes["gen_ai.operation.name"] == "chat":
            system = attributes.get(_SYSTEM, system)
            history.extend(each for each in json.loads(attributes.get(_HEARD, "[]")) if each["role"] == "user")
            attributes |= {_SYSTEM: system, _HEARD: json.dumps(history)}
            history.extend(json.loads(attributes.get(_SAID, "[]")))
        yield attributes
