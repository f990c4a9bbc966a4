"""A server in the test's own process, whose pipeline runs only when it is stepped, by a clock that the test moves."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from unittest import mock

import httpx
import uvicorn

from spangate.app import operations, settings
from spangate.core import clock
from spangate.server.access import Access
from spangate.server.contracts import Contracts
from spangate.server.routes import api
from spangate.server.routes.otlp_http import OtlpRoutes
from spangate.server.service import Service

_MOST_STEPS = 40


class Clock:
    """It stands still until it is advanced, apart from a microsecond at each reading, which keeps events in order."""

    def __init__(self):
        self._start, self._seconds, self._readings = time.time_ns() // 1000, 0.0, count()

    def advance(self, seconds):
        self._seconds += seconds

    def monotonic(self):
        return self._seconds

    def now_us(self):
        return self._start + int(self._seconds * clock.SECOND) + next(self._readings)


@contextmanager
def controlled_clock():
    """Inside another, it gives the same clock, so that time does not go back when a server restarts."""
    own = getattr(clock.now_us, "__self__", None) or Clock()
    with mock.patch.multiple(clock, now_us=own.now_us, monotonic=own.monotonic):
        yield own


@dataclass
class Stepped:
    service: Service
    clock: Clock
    http: str
    client: httpx.Client

    def step(self, seconds=1):
        """Let that much time pass, and then do one round of all background work."""
        self.clock.advance(seconds)
        self.service.step()
        assert self.service.failing_jobs == []

    def until(self, check):
        """Step a second at a time until `check` gives something true."""
        for _ in range(_MOST_STEPS):
            if result := check():
                return result
            self.step()
        raise AssertionError("the condition never came true")


@contextmanager
def running(store, rules=None, *, drains=True, log_dir=None, **options):
    """As `child.running`, with HTTP only. Unless it `drains`, it ends as if killed, with no last round."""
    with ExitStack() as stack:
        own_clock, chosen = stack.enter_context(controlled_clock()), settings.load()
        opened, access = operations.open_store(store, log_dir, writes=True), Access(chosen.access, "127.0.0.1")
        options = {"sinks": chosen.sinks} | options
        service = Service(opened, Contracts(rules), access, chosen.webhooks, retry_wait_s=chosen.retry_wait, **options)
        stack.callback(service.close if drains else service.intake.close)
        address = stack.enter_context(_listening(OtlpRoutes(api.create(service), service)))
        client = stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=60))
        yield Stepped(service, own_clock, address, client)


@contextmanager
def _listening(app):
    server = uvicorn.Server(uvicorn.Config(app, ws="none", lifespan="off", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Accepted connections inherit it. Without it, each reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
