"""The runner's own spans. The agent's hang under the top one, which says who the run is."""

from typing import Any

from spangate.core import genai
from spangate.evals.runner.conversation import Exchange
from spangate.evals.runner.plan import Slot
from spangate.evals.setfile import EVALUATION_LABEL, HOLDOUT_LABEL, SET_LABEL
from spangate.gate.trials import ENVIRONMENT
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import Signal

Json = dict[str, Any]


def top(slot: Slot, start_ns: int, end_ns: int, answer: str | None, snapshot: str | None) -> Record:
    """An agent span, so that its release and its answer outrank whatever the agent says of itself."""
    attributes = genai.agent_call(request=slot.task.script[0].words, answer=answer or None) | _identity(slot, snapshot)
    return _record(slot, genai.otlp_span(slot.span_id, "trial", start_ns, end_ns, attributes))


def around_turns(slot: Slot, start_ns: int, end_ns: int) -> Record:
    """The top span of a conversation. It is no agent span, so that the answer of each turn counts."""
    return _record(slot, genai.otlp_span(slot.span_id, "trial", start_ns, end_ns, {"eval.run.id": slot.run_id}))


def of_turn(slot: Slot, exchange: Exchange, snapshot: str) -> list[Record]:
    """An agent span, as `top` is for a single request. Before it comes the user's decision, if that names a tool."""
    turn, number, start_ns = exchange.turn, exchange.number, exchange.start_ns
    attributes = genai.agent_call(request=turn.words, answer=exchange.answer or None) | _identity(slot, snapshot)
    span_id = slot.turn_span_id(number)
    span = genai.otlp_span(span_id, f"turn {number}", start_ns, exchange.end_ns, attributes)
    records = [_record(slot, span | {"parentSpanId": slot.span_id})]
    if turn.tool:
        decided = {
            "tool": turn.tool,
            "decision": turn.decision,
            "by": turn.by or slot.task.user,
            "arguments": turn.args,
        }
        attributes = {f"eval.approval.{key}": value for key, value in decided.items()}
        span = genai.otlp_span(_beside(span_id), f"approval {turn.tool}", start_ns, start_ns, attributes)
        records.append(_record(slot, span | {"parentSpanId": span_id}))
    return records


def _identity(slot: Slot, snapshot: str | None) -> Json:
    task, scenarios = slot.task, slot.plan.file.scenarios
    labels = {**task.labels, SET_LABEL: scenarios.name, EVALUATION_LABEL: slot.evaluation}
    labels |= {HOLDOUT_LABEL: True} if task.holdout else {}
    return {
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


def gap(slot: Slot, at_ns: int, why: str) -> Record:
    """Makes the run partial: it can show a violation, and never that a rule held.

    A server of version 0.1.0 does not read the attribute, and goes by the dropped event.
    """
    attributes = {"eval.run.id": slot.run_id, "eval.evidence.gap": why}
    span = genai.otlp_span(_beside(slot.span_id), "evidence gap", at_ns, at_ns, attributes)
    return _record(slot, span | {"parentSpanId": slot.span_id, "droppedEventsCount": 1})


def _beside(span_id: str) -> str:
    return f"{int(span_id, 16) ^ 1:016x}"


def _record(slot: Slot, span: Json) -> Record:
    spans = [span | {"traceId": slot.trace_id}]
    body = {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "spangate.evals"}, "spans": spans}]}]}
    size = sum(len(each["value"]["stringValue"]) for each in span["attributes"])
    return Record(slot.run_id, size, batch.Request(Signal.SPANS, body))
