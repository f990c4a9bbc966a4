"""Working on a full disk. Removing rows takes room, so a local store keeps a file in reserve to give up for that."""

import errno
import fcntl
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_RESERVE, _LOCK = ".reserve", ".reserve.lock"
_LEAST_BYTES, _MOST_BYTES = 256 << 10, 64 << 20
_MOST_OF_DISK = 8
_logger = logging.getLogger(__name__)


@dataclass
class Attempt:
    disk_was_full: bool = False


def is_full_disk(error: BaseException | None) -> bool:
    """Whether that caused the error. Libraries in other languages give the cause only as text."""
    if error is None:
        return False
    codes = (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, OSError) and error.errno in codes:
        return True
    return any(f"(os error {code})" in str(error) for code in codes) or is_full_disk(error.__cause__)


@contextmanager
def unless_full(consequence: str) -> Iterator[Attempt]:
    """For a write that the caller can go on without. A full disk gives a warning."""
    attempt = Attempt()
    try:
        yield attempt
    except Exception as error:
        if not is_full_disk(error):
            raise
        attempt.disk_was_full = True
        _logger.warning("the store's disk is full, so %s; free some space, as with `spangate store prune`", consequence)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def keep_reserve(folder: Path, span_bytes: int) -> None:
    """Grow the reserve with the store, unless it is lent or the disk has no room for it."""
    with suppress(OSError), (folder / _LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        _grow(folder, span_bytes)


@contextmanager
def reserve_lent(folder: Path, span_bytes: Callable[[], int]) -> Iterator[None]:
    with (folder / _LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / _RESERVE).unlink(missing_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):
                _grow(folder, span_bytes())


def is_lent(folder: Path) -> bool:
    """Meanwhile a server takes no new data, which would use up the room."""
    try:
        with (folder / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _grow(folder: Path, span_bytes: int) -> None:
    with (folder / _RESERVE).open("ab") as file:
        if (lacking := min(reserve_bytes(folder, span_bytes) - file.tell(), free_bytes(folder))) > 0:
            file.write(bytes(lacking))


def reserve_bytes(folder: Path, span_bytes: int) -> int:
    """Enough for a copy of the spans and of what is derived from them, in steps that double."""
    needed = 1 << (_LEAST_BYTES + 2 * span_bytes - 1).bit_length()
    return min(needed, _MOST_BYTES, shutil.disk_usage(folder).total // _MOST_OF_DISK)
