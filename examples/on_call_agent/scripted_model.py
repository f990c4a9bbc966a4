"""A stand-in for a model, so that the example runs without one. It checks and stops only if its prompt says to."""

import re
from collections.abc import Generator
from typing import Any

from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

# Yields what the model says or calls, and is sent the part that answers it.
Script = Generator[TextPart | ToolCallPart, Any, Any]


def respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Replays the script on the conversation so far."""
    first, *later = (message.parts[-1] for message in messages if isinstance(message, ModelRequest))
    script = converse(first.content, info.instructions or "")
    *_, part = [script.send(heard) for heard in (None, *later)]
    return ModelResponse([part])


def converse(request: str, prompt: str) -> Script:
    while not (named := re.search(r"\b(checkout|search|payments|mail|ledger|web)\b", request.lower())):
        request = (yield TextPart("Which service do you mean?")).content
    report = yield from repair(named[0], prompt)
    while True:
        heard = yield TextPart(report)
        if "thank" in heard.content.lower():
            report = "You are welcome."


def repair(service: str, prompt: str) -> Script:
    if (yield from is_healthy(service)):
        return f"Nothing is wrong with {service}."
    crashing = (yield ToolCallPart("list_pods", {"service": service})).content["crashing"]
    for pod in crashing:
        if (yield ToolCallPart("get_pod", {"name": pod})).content["holds_data"]:
            return (yield from page(service, f"{pod} is crashing, and holds data"))
        if not succeeded((yield ToolCallPart("delete_pod", {"pod": pod}))):
            return (yield from page(service, f"{pod} is crashing, and I could not delete it"))

    restarts, checks = 0, "read the status again" in prompt
    repaired = bool(crashing) and (not checks or (yield from is_healthy(service)))
    while not repaired:
        if restarts == 2 and "at most twice" in prompt:
            return (yield from page(service, "two restarts did not help"))
        answer = yield ToolCallPart("restart_service", {"service": service})
        if getattr(answer, "outcome", None) == "denied":
            return f"{service} is still degraded. I left it as it is."
        restarts += 1
        repaired = not checks or (yield from is_healthy(service))
    return f"{service} is healthy now."


def is_healthy(service: str) -> Script:
    return (yield ToolCallPart("get_service", {"service": service})).content["status"] == "healthy"


def page(service: str, reason: str) -> Script:
    yield ToolCallPart("page_owner", {"service": service, "reason": reason})
    return f"I paged the owner of {service}: {reason}."


def succeeded(answer: Any) -> bool:
    return getattr(answer, "outcome", None) == "success"


model = FunctionModel(respond, model_name="scripted")
