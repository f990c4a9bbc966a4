"""A case as the OTLP that an agent would have sent, so that it is read as any other trace is."""

from collections.abc import Iterator, Sequence
from typing import Any

from spangate.authoring.notation import Step, Turn
from spangate.core import genai
from spangate.trajectory.build_config import IDENTITY

Json = dict[str, Any]

_SECOND = 10**9
# 2025-01-01T00:00:00Z.
_START = 1_735_689_600 * _SECOND
# A parallel step starts this much after the one before it, so that steps keep the order they are written in.
_STAGGER = 1000
_ROOT = "f" * 16
_PREFIXES = {"labels": "eval.label.", "keys": "eval.key."}


def run_id(case: int, turn: int) -> str:
    return f"case-{case}/turn-{turn}"


def request(case: int, turns: Sequence[Turn]) -> Json:
    """OTLP/JSON for one conversation, with a trace for each turn."""
    spans, clock = [], _START
    for number, turn in enumerate(turns, 1):
        start = clock if turn.start is None else round(turn.start.timestamp() * 1e6) * 1000
        times = list(_times(turn.steps, start))
        last = max((end for _, end in times), default=start + _SECOND)
        end = last if turn.duration is None else start + round(turn.duration * _SECOND)
        ids = {"eval.run.id": run_id(case, number), "gen_ai.conversation.id": f"case-{case}"}
        root = genai.otlp_span(_ROOT, "invoke_agent", start, end, _of_turn(turn) | ids)
        own = [root | {"droppedAttributesCount": int(turn.partial)}, *_step_spans(turn.steps, times)]
        spans += [span | {"traceId": f"{case + 1:016x}{number:016x}"} for span in own]
        clock = max(last, end) + _SECOND
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def _times(steps: Sequence[Step], origin: int) -> Iterator[tuple[int, int]]:
    start = clock = origin
    for step in steps:
        if step.at is not None:
            start = origin + round(step.at * _SECOND)
        else:
            start = start + _STAGGER if step.parallel else clock
        end = start + round(step.takes * _SECOND)
        if step.ending != "requested":
            clock = max(clock, end)
        yield start, end if step.ending != "requested" else start


def _step_spans(steps: Sequence[Step], times: Sequence[tuple[int, int]]) -> Iterator[Json]:
    for index, (step, during) in enumerate(zip(steps, times, strict=True)):
        if step.ending == "requested":
            continue
        attributes = _of_model(step, steps, index) if step.model else _of_action(step, index)
        attributes |= {"eval.cost.usd": step.cost_usd, "error.type": step.error}
        span = genai.otlp_span(f"{index + 1:016x}", "step", *during, attributes) | {"parentSpanId": _ROOT}
        yield span if step.ending == "ok" else span | {"status": {"code": 2, "message": step.message or ""}}


def _of_turn(turn: Turn) -> Json:
    definitions = [{"type": "function", "name": name, "parameters": schema} for name, schema in turn.tools.items()]
    return {
        **turn.attributes,
        **{_attribute(column): value for column, value in turn.run.items()},
        **genai.agent_call(request=turn.user, answer=turn.answer),
        "gen_ai.tool.definitions": definitions or None,
    }


def _attribute(column: str) -> str:
    group, _, name = column.partition(".")
    return _PREFIXES[group] + name if group in _PREFIXES else IDENTITY[column][0]


def _of_model(step: Step, steps: Sequence[Step], index: int) -> Json:
    parts = genai.text(step.says)
    for position, later in enumerate(steps[index + 1 :], index + 1):
        if later.model:
            break
        if later.ending == "requested":
            name = later.tool or later.handoff
            parts.append(genai.requested_call(f"call-{position}", name, later.args))
    # A model call with no recorded input could hide a result, which would make the run partial.
    heard = genai.messages("user", genai.text(step.user)) or genai.messages("system", genai.text("You are an agent."))
    return genai.model_call(step.model, heard, genai.messages("assistant", parts), step.tokens or ())


def _of_action(step: Step, index: int) -> Json:
    approval = {"eval.approval.decision": step.decision, "eval.approval.by": step.by}
    if step.approval:
        return approval | {
            "eval.approval.decision": step.decision or "approved",
            "eval.approval.tool": None if step.approval == "*" else step.approval,
            "eval.approval.arguments": step.args if "args" in step.model_fields_set else None,
        }
    operation = "execute_tool" if step.tool else "handoff"
    return approval | {
        **genai.tool_call(step.tool or step.handoff, step.args, f"call-{index}", operation),
        genai.TOOL_RESULT: step.result if step.ending == "ok" else None,
        "eval.idempotency_key": step.idempotency_key,
        "eval.tool.blocked": step.ending == "blocked" or None,
    }
