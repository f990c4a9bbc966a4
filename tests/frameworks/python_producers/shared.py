"""What the recorded programs share. Importing this keeps the process on loopback."""

import json
import sys

from refunds import REQUEST, TOOLS

MODEL = "gpt-4o-mini"
OPTIONS = set(sys.argv[1:])
DEFINITIONS = [
    {"type": "function", "function": {"name": tool.__name__, "parameters": {"type": "object"}}} for tool in TOOLS
]


def _only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"a recording may not reach {arguments[0]}")


sys.addaudithook(_only_loopback)


def tracer_provider():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def run_tool(tools, name, arguments):
    try:
        return json.dumps(next(tool for tool in tools if tool.__name__ == name)(**json.loads(arguments)))
    except TimeoutError as error:
        return json.dumps({"error": str(error)})


def chat_loop(complete, tools=TOOLS):
    """An agent written by hand around a Chat Completions client."""
    messages = [{"role": "user", "content": REQUEST}]
    while True:
        reply = complete(model=MODEL, messages=list(messages), tools=DEFINITIONS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = run_tool(tools, call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
