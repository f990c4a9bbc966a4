"""A scripted model that speaks OpenAI's two APIs. Each reply counts 100 tokens in, 40 of them cached, and 20 out."""

import json

from tests.frameworks.python_producers.refunds import ANSWER, CALLS


def reply(path, request, turn):
    """The content type and the body of the reply to a conversation's request number `turn`."""
    call = {"name": CALLS[turn][0], "arguments": json.dumps(CALLS[turn][1])} if turn < len(CALLS) else None
    head = {"id": f"reply-{turn}", "model": "gpt-4o-mini", "created": 1}
    if path.endswith("/responses"):
        return "application/json", json.dumps(head | _response(call, turn))
    message = _message(request, call, turn)
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = _usage("prompt", "completion")
    if not request.get("stream"):
        whole = {"object": "chat.completion", "choices": [choice | {"message": message}], "usage": usage}
        return "application/json", json.dumps(head | whole)
    for each in message.get("tool_calls", ()):
        each["index"] = 0
    chunks = [{"choices": [choice | {"delta": message}]}, {"choices": [], "usage": usage}]
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"])


def _usage(read, written):
    return {
        f"{read}_tokens": 100,
        f"{written}_tokens": 20,
        "total_tokens": 120,
        f"{read}_tokens_details": {"cached_tokens": 40},
        f"{written}_tokens_details": {"reasoning_tokens": 5},
    }


def _message(request, call, turn):
    offered = [tool["function"]["name"] for tool in request.get("tools", ())]
    if not offered:
        # Older versions of CrewAI describe the tools in the prompt, and parse the reply.
        step = f"Action: {call['name']}\nAction Input: {call['arguments']}" if call else f"Final Answer: {ANSWER}"
        return {"role": "assistant", "content": f"Thought: I know what to do.\n{step}"}
    if call is None:
        return {"role": "assistant", "content": ANSWER}
    function = call | {"name": next(name for name in offered if name.endswith(call["name"]))}
    calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _response(call, turn):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [text]}
    if call:
        item = {"type": "function_call", "call_id": f"call_{turn}", **call}
    output = [item | {"id": f"item_{turn}", "status": "completed"}]
    return {"object": "response", "status": "completed", "output": output, "usage": _usage("input", "output")}
