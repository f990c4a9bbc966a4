"""The three ways to run an agent: a Python callable, a command and an HTTP endpoint."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Literal, Protocol
from urllib.parse import quote

import httpx

from spangate.errors import SpangateError

Json = dict[str, Any]
MAX_ANSWER_BYTES = 1 << 20
_TOO_LONG = f"its answer is longer than {MAX_ANSWER_BYTES >> 20} MiB"
_IMPORT_S = 300


@dataclass(frozen=True)
class Reply:
    ending: Literal["finished", "crashed", "timed_out"]
    answer: str | None = None
    detail: str | None = None


class Agent(Protocol):
    """One runs one trial at a time."""

    def prepare(self) -> None:
        """Raises if the agent cannot be started, which is then no trial's result."""

    def run(self, document: Json, timeout: float) -> Reply: ...

    def stop(self) -> None:
        """May be called from another thread, and more than once."""


def with_resource(environment: Mapping[str, str], attributes: Mapping[str, str]) -> dict[str, str]:
    pairs = [environment.get("OTEL_RESOURCE_ATTRIBUTES"), *(f"{k}={quote(v, safe='')}" for k, v in attributes.items())]
    return {**environment, "OTEL_RESOURCE_ATTRIBUTES": ",".join(filter(None, pairs))}


def _timed_out(timeout: float) -> Reply:
    return Reply("timed_out", detail=f"it took more than {timeout:g}s")


def _died(status: int) -> Reply:
    return Reply("crashed", detail=f"it exited with {status}" if status >= 0 else f"signal {-status} killed it")


def _answered(answer: str | None) -> Reply:
    if answer and len(answer.encode(errors="replace")) > MAX_ANSWER_BYTES:
        return Reply("crashed", detail=_TOO_LONG)
    return Reply("finished", answer and answer.encode(errors="replace").decode())


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class _Process:
    """A child in a session of its own, so that stopping it stops whatever it started."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._child: subprocess.Popen[bytes] | None = None

    def _spawn(self, environment: Mapping[str, str]) -> tuple["subprocess.Popen[bytes]", IO[bytes], IO[bytes]]:
        pipe = subprocess.PIPE
        child = subprocess.Popen(self._command, env=environment, stdin=pipe, stdout=pipe, start_new_session=True)
        self._child = child
        assert child.stdin and child.stdout
        return child, child.stdin, child.stdout

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


class Command(_Process):
    def prepare(self) -> None:
        if not self._command or not shutil.which(self._command[0]):
            raise SpangateError(f"--command: there is no program {''.join(self._command[:1])!r} to run")

    def run(self, document: Json, timeout: float) -> Reply:
        environment = with_resource(self._environment, {"eval.run.id": document["run_id"]})
        try:
            child, to_child, from_child = self._spawn(environment | {"TRACEPARENT": document["traceparent"]})
        except OSError as error:
            return Reply("crashed", detail=f"it could not be started: {error.strerror}")
        outputs: SimpleQueue[bytes] = SimpleQueue()

        def write() -> None:
            with suppress(BrokenPipeError), to_child:
                to_child.write(json.dumps(document).encode() + b"\n")

        def read() -> None:
            with from_child:
                outputs.put(from_child.read(MAX_ANSWER_BYTES + 1))

        _in_background(write)
        _in_background(read)
        try:
            status = child.wait(timeout)
            # A child that it left behind would keep the pipe open.
            self.stop()
            output = outputs.get(timeout=timeout)
        except (subprocess.TimeoutExpired, Empty):
            self.stop()
            return _timed_out(timeout)
        if len(output) > MAX_ANSWER_BYTES:
            return Reply("crashed", detail=_TOO_LONG)
        return _died(status) if status else _answered(output.decode("utf-8-sig", "replace").strip())


class Function(_Process):
    def __init__(self, python: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__([python, "-P", str(Path(__file__).with_name("launch.py")), *arguments], environment)
        self._name = arguments[0]

    def prepare(self) -> None:
        if self._child is not None and self._child.poll() is None:
            return
        self.stop()
        self._worker, self._requests, from_child = self._spawn(self._environment)
        self._replies: SimpleQueue[Json | None] = SimpleQueue()
        _in_background(_read_replies, from_child, self._replies, self._requests)
        try:
            ready = self._replies.get(timeout=_IMPORT_S)
        except Empty:
            ready = {"error": f"importing {self._name} took more than {_IMPORT_S}s"}
        if ready != {}:
            self.stop()
            raise SpangateError(ready["error"] if ready else f"importing {self._name} ended its process")

    def run(self, document: Json, timeout: float) -> Reply:
        with suppress(BrokenPipeError, ValueError):
            self._requests.write(json.dumps(document).encode() + b"\n")
            self._requests.flush()
        try:
            reply = self._replies.get(timeout=timeout)
        except Empty:
            self.stop()
            return _timed_out(timeout)
        if reply is None:
            self.stop()
            return _died(self._worker.wait())
        return Reply("crashed", detail=reply["error"]) if "error" in reply else _answered(reply["answer"])


def _read_replies(from_child: IO[bytes], replies: SimpleQueue[Json | None], to_child: IO[bytes]) -> None:
    with suppress(ValueError, BrokenPipeError), from_child, to_child:
        for line in from_child:
            replies.put(json.loads(line))
    replies.put(None)


class Endpoint:
    """It cannot be killed. One that outlasts its trial finds the sandbox shut."""

    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url)
        self._client = httpx.Client(trust_env=False)

    def prepare(self) -> None:
        url = self._url
        try:
            socket.create_connection((url.host, url.port or (443 if url.scheme == "https" else 80)), 10).close()
        except OSError as error:
            raise SpangateError(f"--url: cannot reach {url.netloc.decode()}: {error.strerror or error}") from None

    def run(self, document: Json, timeout: float) -> Reply:
        deadline, body = time.monotonic() + timeout, b""
        headers = {"traceparent": document["traceparent"], "Content-Type": "application/json"}
        try:
            with self._client.stream(
                "POST", self._url, content=json.dumps(document), headers=headers, timeout=timeout
            ) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if time.monotonic() > deadline or len(body) > MAX_ANSWER_BYTES:
                        break
        except httpx.TimeoutException:
            return _timed_out(timeout)
        except httpx.HTTPError as error:
            return Reply("crashed", detail=f"the request failed with {type(error).__name__}")
        if time.monotonic() > deadline:
            return _timed_out(timeout)
        if not response.is_success or len(body) > MAX_ANSWER_BYTES:
            return Reply("crashed", detail=_TOO_LONG if response.is_success else f"it answered {response.status_code}")
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            if isinstance(answer := json.loads(body)["answer"], str | None):
                return _answered(answer)
        return Reply("crashed", detail='its reply is not JSON like {"answer": "the text that the user is told"}')

    def stop(self) -> None:
        self._client.close()
