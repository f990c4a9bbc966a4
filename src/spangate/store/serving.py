"""Whether a server is running on a store."""

import fcntl
from pathlib import Path
from typing import BinaryIO
from weakref import WeakKeyDictionary

from spangate.core import clock
from spangate.store import disk, receivers
from spangate.store.store import Store

_LOCK_FILE = ".serving.lock"
# A receiver on another machine counts as running if it has committed this recently.
_RECENT_US = 60 * clock.SECOND
_held: WeakKeyDictionary[Store, BinaryIO] = WeakKeyDictionary()


def announce(store: Store) -> None:
    """Say that a server runs on the store, for as long as this process has it open."""
    if store.is_local and store.writable:
        _held[store] = file = (store.path / _LOCK_FILE).open("ab")
        fcntl.flock(file, fcntl.LOCK_SH)


def is_locked(folder: Path) -> bool:
    """By a server on this machine, even if the store's files have been deleted under it."""
    if not (path := folder / _LOCK_FILE).exists():
        return False
    with path.open("rb") as file:
        return not disk.try_lock(file)


def is_served(store: Store) -> bool:
    if store.is_local and is_locked(store.path):
        return True
    return any(clock.now_us() - each.committed_until < _RECENT_US for each in receivers.listed(store))
