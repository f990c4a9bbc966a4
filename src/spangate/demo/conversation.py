"""An agent's loop with a script for its model, traced in the GenAI conventions."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

from opentelemetry.trace import StatusCode, Tracer

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


# A script yields the calls it wants, is sent each result or error, and returns its answer.
Script = Generator[Call, Any, str]


def converse(tracer: Tracer, script: Script, request: str, find_tool: Callable[[str], Callable[..., Any]]) -> str:
    history, result, numbers = [_message("user", type="text", content=request)], None, count(1)
    while isinstance(call := _ask_model(tracer, script, result, history, call_id := f"call_{next(numbers)}"), Call):
        result = _run_tool(tracer, find_tool(call.tool), call, call_id)
        response = {"error": str(result)} if isinstance(result, Exception) else result
        history.append(_message("tool", type="tool_call_response", id=call_id, response=response))
    return call


def _ask_model(tracer: Tracer, script: Script, result: Any, history: list[Json], call_id: str) -> Call | str:
    with tracer.start_as_current_span("chat scripted") as span:
        wanted: Call | str
        try:
            wanted = call = script.send(result)
            reply = _message("assistant", type="tool_call", id=call_id, name=call.tool, arguments=call.arguments)
        except StopIteration as finished:
            wanted, reply = finished.value, _message("assistant", type="text", content=finished.value)
        prompt, output = json.dumps(history), json.dumps([reply])
        span.set_attributes(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "scripted",
                "gen_ai.input.messages": prompt,
                "gen_ai.output.messages": output,
                "gen_ai.usage.input_tokens": len(prompt.split()),
                "gen_ai.usage.output_tokens": len(output.split()),
            }
        )
    history.append(reply)
    return wanted


def _run_tool(tracer: Tracer, tool: Callable[..., Any], call: Call, call_id: str) -> Any:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps(call.arguments),
    }
    with tracer.start_as_current_span(f"execute_tool {call.tool}", attributes=attributes) as span:
        try:
            result = tool(**call.arguments)
        except Exception as error:
            span.set_status(StatusCode.ERROR, str(error))
            span.set_attribute("error.type", type(error).__name__)
            return error
        span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
        return result


def _message(role: str, **part: Any) -> Json:
    return {"role": role, "parts": [part]}
