"""Make room on a full disk, so that pruning and erasing can write what they must."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spangate.errors import UnavailableError
from spangate.store import result_upkeep, room
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
# A file of these that no commit names is abandoned, since its writer would hold `derive`.
WRITTEN_UNDER_LOCK = ("runs", "steps", "sampled")


def is_short(store: Store) -> bool:
    """Whether the disk may lack the room to take in the log and then remove some rows."""
    if not store.is_local:
        return False
    log_bytes = 0
    for path in store.log_files("*.log"):
        with suppress(FileNotFoundError):
            log_bytes += path.stat().st_size
    return room.free_bytes(store.path) < room.reserve_bytes(store.path, store.span_bytes) + log_bytes


@contextmanager
def with_room(store: Store) -> Iterator[bool]:
    """Gives whether the disk is short of room. If so the reserve is lent, and replaced files go before and after."""
    if not is_short(store):
        yield False
        return
    _logger.warning("the disk is nearly full, so replaced files are deleted at once, and a running query may fail")
    with room.reserve_lent(store.path, lambda: store.span_bytes):
        delete_replaced(store)
        if is_short(store):
            result_upkeep.clear(store)
        try:
            yield True
        except Exception as error:
            if not room.is_full_disk(error):
                raise
            raise UnavailableError(
                f"the disk of {store.location} has too little room, and the store has no more in reserve; "
                "nothing is lost, so free some space on it and run this again"
            ) from error
        finally:
            delete_replaced(store)


def delete_replaced(store: Store) -> None:
    """Unlike a vacuum without delay, it spares the files that a server is about to commit."""
    with store.lock("derive"):
        for name, table in store.tables.items():
            # A part's steps count when its runs do.
            listed = {*table.snapshot().files, *(store["runs"].snapshot().files if name == "steps" else ())}
            unlisted = table.on_disk().keys() - listed
            for file in unlisted if name in WRITTEN_UNDER_LOCK else unlisted & table.removed_since(0):
                table.delete(file)
