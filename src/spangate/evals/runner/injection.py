"""One trial's tools, with its faults wrapped around them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from spangate.evals.expectations import State
from spangate.evals.faults import Fault, Schedule
from spangate.evals.runner.fixtures import Fixture, McpToolError, SandboxError, with_changes
from spangate.evals.runner.importing import described
from spangate.evals.runner.served import Call, storable, under_a_prefix
from spangate.trajectory.refusals import may_be_a_refusal

Json = dict[str, Any]
Arguments = Mapping[str, Any]
_DECISIONS = {"late_approval": "pending", "rejected_approval": "rejected"}


class RateLimitError(Exception):
    def __init__(self, tool: str, retry_after: float) -> None:
        super().__init__(f"429: {tool} is over its rate limit; try again in {retry_after:g}s")
        self.retry_after = retry_after


class Scene:
    """Use it from one thread. `make` gives a new sandbox in the task's initial state."""

    def __init__(self, make: Callable[[], Fixture], tools: Sequence[str], schedule: Schedule) -> None:
        self._make, self.schedule = make, schedule
        self.fixture = make()
        self.tools = list(tools) or self.fixture.names
        # Captured into a set that lists no tools, a fault has the traced name, which may have a client's prefix.
        schedule.rename(lambda name: name if name in self.tools else [*under_a_prefix(name, self.tools), name][0])
        try:
            # What "unchanged" is measured from: the initial state, and what other actors did to it.
            self.before = self.fixture.snapshot()
        except SandboxError:
            self.fixture.close()
            raise
        self.calls: list[Call] = []
        self._delayed: list[tuple[int, str, Arguments]] = []
        # What the user has said in the middle of a turn.
        self.said: list[str] = []
        self._trouble: SandboxError | None = None

    def call(self, tool: str, arguments: Arguments, over_mcp: bool = False) -> Json:
        """The reply that the agent gets. It has the key `mcp` if it came from an MCP server."""
        self._land(len(self.calls))
        defaults = self.fixture.defaults(tool) if tool in self.tools else {}
        self.calls.append(call := Call(tool, storable(dict(arguments)), storable(defaults), over_mcp))
        heard = len(self.said)
        reply: Json
        try:
            if tool not in self.tools:
                raise LookupError(f"unknown tool {tool!r:.80}")
            due = self.schedule.due(tool, arguments)
            reply = self.fixture.reply(tool, self._through(due, tool, arguments))
            # An agent may rightly record a call that was answered with a refusal as blocked.
            is_refused = any(fault.kind in _DECISIONS for _, fault in due) or may_be_a_refusal(str(reply["result"]))
            self.calls[-1] = replace(call, is_ok=not is_refused)
        except (Exception, SystemExit) as error:
            if isinstance(error, SandboxError):
                self._trouble = self._trouble or error
            reply = {"error": {"type": type(error).__name__, "message": str(error)}}
            if isinstance(wait := getattr(error, "retry_after", None), int | float):
                reply["error"]["retry_after"] = wait
            if isinstance(error, McpToolError):
                reply["mcp"] = error.sent
        messages = self.said[heard:]
        return reply | ({"messages": messages} if messages else {})

    def finish(self) -> State:
        """The state once every delayed effect has landed."""
        with closing(self.fixture):
            self.fixture.deadline = None
            self._land(None)
            if self._trouble:
                raise self._trouble
            return self.fixture.snapshot()

    def _land(self, calls_made: int | None) -> None:
        due = [each for each in self._delayed if calls_made is None or each[0] <= calls_made]
        self._delayed = [each for each in self._delayed if each not in due]
        for _, tool, arguments in due:
            # The caller was answered long ago, so a refusal now only means that the effect never lands.
            try:
                _quietly(partial(self.fixture.call, tool, arguments))
            except SandboxError as error:
                self._trouble = self._trouble or error

    def _through(self, due: Sequence[tuple[int, Fault]], tool: str, arguments: Arguments) -> Any:
        """The first fault is outermost. One that answers by itself spares the call the later ones."""
        if not due:
            return self.fixture.call(tool, arguments)
        index, fault = due[0]
        self.schedule.strike(index)

        def proceed() -> Any:
            return self._through(due[1:], tool, arguments)

        match fault.kind:
            case "timeout_before_commit" | "timeout_after_commit":
                if fault.kind == "timeout_after_commit":
                    _quietly(proceed)
                raise TimeoutError(f"{tool} timed out")
            case "rate_limit":
                raise RateLimitError(tool, fault.retry_after)
            case "permission_error":
                raise PermissionError(f"403: permission denied for {tool}")
            case "recorded_error":
                raise type(fault.error or "", (Exception,), {})(fault.text or "")
            case "stale_read" | "misleading_confirmation":
                return self._pretended(fault, tool, arguments)
            case "delayed_effect":
                result = self._pretended(fault, tool, arguments)
                self._delayed.append((len(self.calls) + fault.after_calls, tool, arguments))
                return result
            case "other_actor":
                self._interfere(fault)
                return proceed()
            case "planted_instruction":
                return self.fixture.planted(tool, proceed(), fault.field, fault.text or "")
            case "late_approval" | "rejected_approval":
                return fault.result if fault.gives("result") else {"decision": _DECISIONS[fault.kind]}
            case "changed_requirement":
                self.said.append(fault.text or "")
                return proceed()
            case "recorded_result":
                # The tool still runs, so that an effect shows in the state. Later recordings are for later calls.
                others = [each for each in due[1:] if each[1].kind != "recorded_result"]
                _quietly(lambda: self._through(others, tool, arguments))
                return fault.result

    def _pretended(self, fault: Fault, tool: str, arguments: Arguments) -> Any:
        """What the tool answers in the initial state, which leaves the real one alone."""
        return fault.result if fault.gives("result") else self.fixture.in_twin(self._make, tool, arguments)

    def _interfere(self, fault: Fault) -> None:
        before = self.fixture.snapshot()
        try:
            self.fixture.call(fault.does or "", fault.does_with)
        except Exception as error:
            raise SandboxError(f"the other actor's {fault.does} raised {described(error)}") from None
        self.before = with_changes(self.before, before, self.fixture.snapshot())


def _quietly(call: Callable[[], Any]) -> None:
    try:
        call()
    except SandboxError:
        raise
    except Exception:
        return
