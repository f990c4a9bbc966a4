"""Rounds without end, until a signal asks to stop."""

import signal
import time
from collections.abc import Callable

from spangate.errors import SpangateError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NAP_S = 0.1


def watch(one_round: Callable[[Callable[[], bool]], None], every_s: float, complain: Callable[[str], None]) -> None:
    # Not an Event, whose lock the interrupted code may hold.
    received: list[int] = []
    before = [signal.signal(each, lambda number, _: received.append(number)) for each in _SIGNALS]
    try:
        while not received:
            try:
                one_round(lambda: bool(received))
            except BrokenPipeError:
                raise
            except (SpangateError, OSError) as error:
                complain(f"{error}; trying again in {every_s:g}s")
            due = time.monotonic() + every_s
            while not received and (left := due - time.monotonic()) > 0:
                time.sleep(min(left, _NAP_S))
    finally:
        for each, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(each, handler)
