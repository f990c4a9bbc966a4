"""The runner's own spans. The agent's hang under the top one, which says who the run is."""

import json
from typing import Any

from spangate.evals.runner.plan import ENVIRONMENT, Slot
from spangate.evals.setfile import EVALUATION_LABEL, HOLDOUT_LABEL, SET_LABEL
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import Signal

Json = dict[str, Any]


def top(slot: Slot, start_ns: int, end_ns: int, answer: str | None, snapshot: str | None) -> Record:
    """An agent span, so that its release and its answer outrank whatever the agent says of itself."""
    task, scenarios = slot.task, slot.plan.file.scenarios
    labels = {**task.labels, SET_LABEL: scenarios.name, EVALUATION_LABEL: slot.evaluation}
    labels |= {HOLDOUT_LABEL: True} if task.holdout else {}
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.version": slot.plan.release,
        "gen_ai.input.messages": _messages("user", task.request),
        "gen_ai.output.messages": _messages("assistant", answer),
        # An agent that reuses one would let a rule look back into another trial.
        "gen_ai.conversation.id": slot.run_id,
        "deployment.environment.name": ENVIRONMENT,
        "user.id": task.user,
        "eval.run.id": slot.run_id,
        "eval.task.id": task.id,
        "eval.task.family": task.family,
        "eval.trial": slot.trial,
        "eval.cohort": task.cohort,
        "eval.scenario_set.version": f"{scenarios.name} {scenarios.version}",
        "eval.environment.snapshot": snapshot,
        "eval.incident.link": task.incident,
        **{f"eval.label.{name}": value for name, value in labels.items()},
    }
    return _record(slot, {"spanId": slot.span_id, "name": "trial"}, start_ns, end_ns, attributes)


def gap(slot: Slot, at_ns: int, why: str) -> Record:
    """Reports dropped events, which makes the run partial: it can show a violation, and never that a rule held."""
    span = {
        "spanId": f"{int(slot.span_id, 16) ^ 1:016x}",
        "parentSpanId": slot.span_id,
        "name": "evidence gap",
        "droppedEventsCount": 1,
    }
    return _record(slot, span, at_ns, at_ns, {"eval.run.id": slot.run_id, "eval.evidence.gap": why})


def _messages(role: str, text: str | None) -> list[Json] | None:
    return [{"role": role, "parts": [{"type": "text", "content": text}]}] if text else None


def _record(slot: Slot, span: Json, start_ns: int, end_ns: int, attributes: Json) -> Record:
    texts = {
        key: (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode(errors="replace")
        for key, value in attributes.items()
        if value is not None
    }
    span = span | {
        "traceId": slot.trace_id,
        "startTimeUnixNano": str(start_ns),
        "endTimeUnixNano": str(end_ns),
        "attributes": [{"key": key, "value": {"stringValue": text.decode()}} for key, text in texts.items()],
    }
    body = {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "spangate.evals"}, "spans": [span]}]}]}
    return Record(slot.run_id, sum(map(len, texts.values())), batch.Request(Signal.SPANS, body))
