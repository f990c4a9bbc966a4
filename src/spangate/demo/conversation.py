"""An agent's loop with a script for its model, traced in the GenAI conventions."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

from opentelemetry.trace import StatusCode, Tracer

from spangate.core import genai

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


# A script yields the calls it wants, is sent each result or error, and returns its answer.
Script = Generator[Call, Any, str]


def converse(tracer: Tracer, script: Script, request: str, find_tool: Callable[[str], Callable[..., Any]]) -> str:
    history, result, numbers = genai.messages("user", genai.text(request)), None, count(1)
    while isinstance(call := _ask_model(tracer, script, result, history, call_id := f"call_{next(numbers)}"), Call):
        result = _run_tool(tracer, find_tool(call.tool), call, call_id)
        response = {"error": str(result)} if isinstance(result, Exception) else result
        history += genai.messages("tool", [{"type": "tool_call_response", "id": call_id, "response": response}])
    return call


def _ask_model(tracer: Tracer, script: Script, result: Any, history: list[Json], call_id: str) -> Call | str:
    with tracer.start_as_current_span("chat scripted") as span:
        wanted: Call | str
        try:
            wanted = call = script.send(result)
            parts = [genai.requested_call(call_id, call.tool, call.arguments)]
        except StopIteration as finished:
            wanted, parts = finished.value, genai.text(finished.value)
        reply = genai.messages("assistant", parts)
        words = [len(json.dumps(each).split()) for each in (history, reply)]
        span.set_attributes(genai.for_sdk(genai.model_call("scripted", history, reply, words)))
    history += reply
    return wanted


def _run_tool(tracer: Tracer, tool: Callable[..., Any], call: Call, call_id: str) -> Any:
    attributes = genai.for_sdk(genai.tool_call(call.tool, call.arguments, call_id))
    with tracer.start_as_current_span(f"execute_tool {call.tool}", attributes=attributes) as span:
        try:
            result = tool(**call.arguments)
        except Exception as error:
            span.set_status(StatusCode.ERROR, str(error))
            span.set_attribute("error.type", type(error).__name__)
            return error
        span.set_attribute(genai.TOOL_RESULT, json.dumps(result))
        return result
