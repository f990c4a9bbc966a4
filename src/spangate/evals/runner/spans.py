"""The runner's own spans. The agent's hang under the top one, which says who the run is."""

from typing import Any

from spangate.core import genai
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
        **genai.agent_call(request=task.request or None, answer=answer or None),
        "gen_ai.agent.version": slot.plan.release,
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
    return _record(slot, genai.otlp_span(slot.span_id, "trial", start_ns, end_ns, attributes))


def gap(slot: Slot, at_ns: int, why: str) -> Record:
    """Reports dropped events, which makes the run partial: it can show a violation, and never that a rule held."""
    attributes = {"eval.run.id": slot.run_id, "eval.evidence.gap": why}
    span = genai.otlp_span(f"{int(slot.span_id, 16) ^ 1:016x}", "evidence gap", at_ns, at_ns, attributes)
    return _record(slot, span | {"parentSpanId": slot.span_id, "droppedEventsCount": 1})


def _record(slot: Slot, span: Json) -> Record:
    spans = [span | {"traceId": slot.trace_id}]
    body = {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "spangate.evals"}, "spans": spans}]}]}
    size = sum(len(each["value"]["stringValue"]) for each in span["attributes"])
    return Record(slot.run_id, size, batch.Request(Signal.SPANS, body))
