"""A trial's sandbox, on a thread of its own and behind a fence that shuts when the trial ends."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from spangate.evals.expectations import State
from spangate.evals.runner.fixtures import SandboxError
from spangate.evals.runner.injection import Scene

Json = dict[str, Any]
T = TypeVar("T")

OVER = {"error": {"type": "TrialOver", "message": "this trial is over, and its sandbox takes no more calls"}}
# The least time that making a sandbox, or reading its last state, is given.
_PATIENCE_S = 30.0


class Sandbox:
    """Calls run one at a time, in the order in which they came."""

    def __init__(self, make: Callable[[], Scene], timeout: float) -> None:
        self._patience, self._open_until = max(timeout, _PATIENCE_S), 0.0
        self._work: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._guard = threading.Lock()
        # A daemon, so that a tool which hangs cannot hold up the exit.
        threading.Thread(target=self._serve, daemon=True).start()
        try:
            self.scene = self._wait(self._submit(make), "making the sandbox")
        except BaseException:
            self._work.put(None)
            raise

    def open_for(self, seconds: float) -> None:
        self._open_until = self.scene.fixture.deadline = time.monotonic() + seconds

    def call(self, tool: str, arguments: Mapping[str, Any], over_mcp: bool = False) -> Future[Json]:
        with self._guard:
            if self._is_open:
                return self._submit(lambda: self.scene.call(tool, arguments, over_mcp) if self._is_open else OVER)
        refused: Future[Json] = Future()
        refused.set_result(OVER)
        return refused

    def finish(self) -> State:
        """Shut the fence, let a call that has begun end, and read the state."""
        with self._guard:
            self._open_until = 0
            state = self._submit(self.scene.finish)
            self._work.put(None)
        return self._wait(state, "a tool, or the last snapshot,")

    @property
    def _is_open(self) -> bool:
        return time.monotonic() < self._open_until

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._work.put((work, future))
        return future

    def _wait(self, future: Future[T], what: str) -> T:
        try:
            # A fixture that gives up by itself at this limit knows more of the cause, so let it come first.
            return future.result(self._patience + 1)
        except TimeoutError:
            raise SandboxError(f"{what} took more than {self._patience:g}s") from None

    def _serve(self) -> None:
        while item := self._work.get():
            work, future = item
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
