"""Optional helpers for an agent and its verifier. They only set attributes and post JSON; docs/instrumenting.md
shows how to do the same by hand, in any language.
"""

import functools
import inspect
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from opentelemetry import trace

from spangate.core import genai
from spangate.errors import SpangateError

__all__ = ["Run", "approval", "report_outcome", "run", "tool"]

_Value = str | int | float | bool
_Tool = TypeVar("_Tool", bound=Callable[..., Any])


@dataclass(frozen=True)
class Run:
    id: str
    span: trace.Span

    def claim(self, success: bool = True) -> None:
        """Record whether the agent told the user that it succeeded. A claim verifies nothing."""
        self.span.set_attribute("eval.claimed_success", success)


@contextmanager
def run(
    run_id: str | None = None,
    *,
    release: str | None = None,
    task_id: str | None = None,
    task_family: str | None = None,
    trial: int | None = None,
    cohort: str | None = None,
    conversation_id: str | None = None,
    user_id: str | None = None,
    labels: Mapping[str, _Value] | None = None,
    keys: Mapping[str, _Value] | None = None,
    attributes: Mapping[str, _Value] | None = None,
) -> Iterator[Run]:
    """Make the spans inside one run. `labels` are for slices, and `keys` let a verifier find the run."""
    run_id = run_id or uuid.uuid4().hex
    given = {
        "eval.run.id": run_id,
        "gen_ai.agent.version": release,
        "eval.task.id": task_id,
        "eval.task.family": task_family,
        "eval.trial": trial,
        "eval.cohort": cohort,
        "gen_ai.conversation.id": conversation_id,
        "user.id": user_id,
        **{f"eval.label.{name}": value for name, value in (labels or {}).items()},
        **{f"eval.key.{name}": value for name, value in (keys or {}).items()},
        **(attributes or {}),
    }
    with trace.get_tracer(__name__).start_as_current_span("run", attributes=_present(given)) as span:
        yield Run(run_id, span)


def tool(function: _Tool) -> _Tool:
    """Trace each call of a function as a tool call under the function's name, for an agent with no framework."""

    @contextmanager
    def traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Callable[[Any], Any]]:
        given = genai.for_sdk(genai.tool_call(function.__name__, _named(function, args) | kwargs))
        tracer = trace.get_tracer(__name__)
        with tracer.start_as_current_span(f"execute_tool {function.__name__}", attributes=given) as span:

            def record(result: Any) -> Any:
                # A result that JSON cannot hold goes unrecorded, and must not fail a call that has taken effect.
                with suppress(TypeError, ValueError):
                    text = result if isinstance(result, str) else json.dumps(result, default=str)
                    span.set_attribute(genai.TOOL_RESULT, text)
                return result

            try:
                yield record
            except BaseException as error:
                span.set_attribute("error.type", type(error).__name__)
                raise

    def call(*args: Any, **kwargs: Any) -> Any:
        with traced(args, kwargs) as record:
            return record(function(*args, **kwargs))

    async def await_call(*args: Any, **kwargs: Any) -> Any:
        with traced(args, kwargs) as record:
            return record(await function(*args, **kwargs))

    return cast(_Tool, functools.wraps(function)(await_call if inspect.iscoroutinefunction(function) else call))


def _named(function: Callable[..., Any], args: tuple[Any, ...]) -> dict[str, Any]:
    named = inspect.signature(function).bind_partial(*args).arguments if args else {}
    return {name: value for name, value in named.items() if name != "self"}


def approval(tool: str, *, approved: bool, by: str, arguments: Mapping[str, Any] | None = None) -> None:
    """Record, in the current run, that someone has just approved or rejected a call of `tool`."""
    given = {
        "eval.approval.tool": tool,
        "eval.approval.decision": "approved" if approved else "rejected",
        "eval.approval.by": by,
        "eval.approval.arguments": None if arguments is None else json.dumps(dict(arguments), default=str),
    }
    trace.get_tracer(__name__).start_span(f"approval {tool}", attributes=_present(given)).end()


def report_outcome(
    check: str,
    passed: bool,
    *,
    run_id: str | None = None,
    key: Mapping[str, str | int] | None = None,
    effect: str | None = None,
    expected: Any = None,
    observed: Any = None,
    source: str | None = None,
    observed_at: datetime | None = None,
    server: str | None = None,
) -> None:
    """Post what a verifier found, to `server` or $SPANGATE_SERVER. Returns once it is stored, or raises."""
    from spangate.client.remote import Remote

    if not (server := server or os.environ.get("SPANGATE_SERVER")):
        raise SpangateError("give server=, or set SPANGATE_SERVER to the server's HTTP address")
    outcome = {"check": check, "passed": passed, "run_id": run_id, "key": key and dict(key), "effect": effect}
    outcome |= {"expected": expected, "observed": observed, "source": source}
    outcome["observed_at"] = (observed_at or datetime.now(UTC)).astimezone(UTC).isoformat()
    with Remote(server) as remote:
        remote.call("POST", "/api/outcomes", [_present(outcome)])


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
