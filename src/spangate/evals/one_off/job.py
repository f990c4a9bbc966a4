"""Run a command as a shell runs a job: in a process group of its own, which gets our signals and ends with us."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from spangate.errors import SpangateError

_PASSED_ON = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGWINCH),
)
# Reads a process group's id, and kills that group if its input then closes, as it does when we are killed.
_GUARD = ("/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }')
# How long the processes that the command leaves behind have to send their spans and exit.
_GRACE_S = 2
_POLL_S = 0.05
_TERMINAL = Path("/dev/tty")


def run(command: Sequence[str], environment: Mapping[str, str], stdout: int | None = None) -> int:
    """The command's exit code, or minus the signal that killed it. Call this on the main thread."""
    nowhere = subprocess.DEVNULL
    with ExitStack() as stack:
        guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True)
        stack.enter_context(guard)
        stack.callback(guard.kill)
        received: list[int] = []
        for number in _PASSED_ON:
            # What we ignore, as under nohup, the command should inherit as ignored.
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.enter_context(_handling(number, lambda number, _: received.append(number)))
        try:
            process = subprocess.Popen(command, env=environment, stdout=stdout, process_group=0)
        except OSError as error:
            raise SpangateError(f"cannot run {command[0]}: {error.strerror}") from None
        stack.callback(_end_group, process.pid)
        stack.callback(_move_terminal, process.pid, os.getpgrp())
        # A SIGKILL just before this leaves the command running. `preexec_fn` would close that gap, but it takes a
        # full fork, at which gRPC prints a warning.
        assert guard.stdin
        os.write(guard.stdin.fileno(), b"%d\n" % process.pid)
        process.returncode = _wait(process.pid, received)
        return process.returncode


def _wait(leader: int, received: list[int]) -> int:
    while True:
        while received:
            _signal_group(leader, received.pop(0))
        changed, status = os.waitpid(leader, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if changed and os.WSTOPSIG(status) != signal.SIGSTOP:
            _resume(leader, wants_terminal=os.WSTOPSIG(status) != signal.SIGTSTP)
        time.sleep(_POLL_S)


def _resume(group: int, wants_terminal: bool) -> None:
    """The command gets the terminal only once it stops for it, so a pager that we are piped to can keep it.

    After Ctrl-Z, or if the terminal is not ours to give, we stop too until the shell continues us.
    """
    if not (wants_terminal and _move_terminal(os.getpgrp(), group)):
        _move_terminal(group, os.getpgrp())
        with _handling(signal.SIGTSTP, signal.SIG_DFL):
            os.killpg(os.getpgrp(), signal.SIGTSTP)
    _signal_group(group, signal.SIGCONT)


def _move_terminal(holder: int, taker: int) -> bool:
    """Whether there is a terminal, and `holder` had it to give."""
    with suppress(OSError), _TERMINAL.open("rb", buffering=0) as terminal, _handling(signal.SIGTTOU, signal.SIG_IGN):
        if os.tcgetpgrp(terminal.fileno()) == holder:
            os.tcsetpgrp(terminal.fileno(), taker)
            return True
    return False


def _end_group(group: int) -> None:
    deadline = time.monotonic() + _GRACE_S
    _signal_group(group, signal.SIGTERM)
    while _signal_group(group, 0):
        if time.monotonic() > deadline:
            _signal_group(group, signal.SIGKILL)
            return
        time.sleep(_POLL_S)


def _signal_group(group: int, number: int) -> bool:
    """Whether any of its processes was there to be signalled."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


@contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
