"""The process in which a Python agent runs, a trial at a time, so that one which hangs can be killed."""

import inspect
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import IO, Any

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spangate.errors import SpangateError
from spangate.evals.client import Trial
from spangate.evals.runner import importing

Json = dict[str, Any]


class _Stamp(SpanProcessor):
    """A thread that lost the trace context starts a trace of its own, which still belongs to the run."""

    run_id: str | None = None

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if span.parent is None and self.run_id:
            span.set_attribute("eval.run.id", self.run_id)


def main(name: str, endpoint: str, *folders: str) -> None:
    # The agent may print, or read its input, and must not disturb these two.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pending: SimpleQueue[Json] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, pending), daemon=True).start()
    try:
        agent = importing.find(name, folders, f" for {sys.executable}; --python names the agent's own environment")
    except SpangateError as error:
        print(json.dumps({"error": str(error)}), file=replies)
        return
    provider, stamp = _traced(endpoint)
    print("{}", file=replies)
    while True:
        document = pending.get()
        stamp.run_id = document["run_id"]
        reply = _run(agent, document)
        provider.force_flush()
        _flush_logs()
        sys.stdout.flush()
        stamp.run_id = None
        print(json.dumps(reply), file=replies)


def _listen(requests: IO[str], pending: SimpleQueue[Json]) -> None:
    for line in requests:
        pending.put(json.loads(line))
    # The runner is gone, and nothing else would stop this process and its children.
    os.killpg(os.getpid(), signal.SIGKILL)


def _traced(endpoint: str) -> tuple[TracerProvider, _Stamp]:
    """The agent's own provider, if it set one up when it was imported."""
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(stamp := _Stamp())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces")))
    return provider, stamp


def _flush_logs() -> None:
    """Some tracers send content as log records. The API's module has had both of these names."""
    for module in filter(None, map(sys.modules.get, ("opentelemetry.logs", "opentelemetry._logs"))):
        if flush := getattr(module.get_logger_provider(), "force_flush", None):
            flush()


def _run(agent: Callable[..., Any], document: Json) -> Json:
    attached = context.attach(TraceContextTextMapPropagator().extract(document))
    try:
        answer = agent(Trial(document))
        if inspect.isawaitable(answer):
            answer = _loop().run_until_complete(answer)
    except BaseException as error:
        return {"error": f"it raised {importing.described(error)}"}
    finally:
        context.detach(attached)
    if answer is None or isinstance(answer, str):
        return {"answer": answer}
    return {"error": f"it returned {type(answer).__name__}; return the text that the user is told"}


@cache
def _loop() -> Any:
    """One for all trials, since an agent's HTTP client is bound to the loop that it first ran on."""
    import asyncio

    return asyncio.new_event_loop()


if __name__ == "__main__":
    main(*sys.argv[1:])
