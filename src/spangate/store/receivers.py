"""Receivers hold acknowledged data in logs that others cannot read, so each publishes how far it has committed."""

import json
import re
import socket
import time
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

from spangate.core import clock
from spangate.core.messages import suggest
from spangate.errors import NotFoundError, SpangateError
from spangate.store import checksums, disk
from spangate.store.store import Store
from spangate.store.writer import Writer

FOLDER = "receivers"
_PATIENCE_S = 15.0
# A receiver this far behind is not about to catch up, so no command waits for it.
_HOPELESS_US = 60_000_000


@dataclass(frozen=True)
class Watermark:
    """Times are microseconds, by the receiver's clock."""

    name: str
    # Everything that it acknowledged before this is in the tables.
    committed_until: int
    # When it started, or got over a failure to commit.
    listening_since: int
    # When it started, or last told a sender to retry. Senders may still hold what it missed before.
    missed_until: int = 0

    def __str__(self) -> str:
        return f"receiver {self.name} has committed only until {clock.iso(clock.moment(self.committed_until))}"


def listed(store: Store) -> list[Watermark]:
    """The furthest behind first."""
    folder = store.folder.child(FOLDER)
    found = []
    for name in folder.files(".json"):
        try:
            if (note := folder.read(name)) is not None:
                found.append(Watermark(**json.loads(checksums.unseal_json(note))))
        except (ValueError, TypeError):
            raise SpangateError(f"{folder.location}/{name} is damaged; delete it, or restart that receiver") from None
    return sorted(found, key=lambda each: (each.committed_until, each.name))


def wait_for(store: Store) -> list[Watermark]:
    """Until every receiver has committed what it has acknowledged by now. Returns those that did not."""
    now, deadline = clock.now_us(), time.monotonic() + _PATIENCE_S
    while True:
        behind = [each for each in listed(store) if each.committed_until < now]
        if time.monotonic() > deadline or all(now - each.committed_until > _HOPELESS_US for each in behind):
            return behind
        time.sleep(0.2)


def retire(store: Store, name: str) -> None:
    """Stop waiting for a receiver. One that is still running comes back within a second."""
    folder = store.folder.child(FOLDER)
    known = [note.removesuffix(".json") for note in folder.files(".json")]
    if name not in known:
        raise NotFoundError(f"no receiver is named {name!r}; {suggest(name, known) if known else 'there are none'}")
    folder.delete(f"{name}.json")


class Receiver:
    """A server with a log folder of its own. Its name stays with that folder, as its uncommitted data does."""

    def __init__(self, store: Store) -> None:
        store.log_folder.mkdir(parents=True, exist_ok=True)
        disk.sync(store.log_folder.absolute().parent)
        self._claim = (store.log_folder / "receiver.lock").open("ab")
        if not disk.try_lock(self._claim):
            raise SpangateError(f"another server is using {store.log_folder}; give each its own --log-dir")
        self.name = _name_in(store.log_folder, store.location)
        self._folder = store.folder.child(FOLDER)
        self._listening_since: int | None = None
        # Published with the next commit.
        self.missed_until = clock.now_us()
        if store.is_local:
            self._folder.create()

    def commit(self, writer: Writer) -> None:
        """Call it once before acknowledging anything, so that the store knows to wait for this receiver."""
        since, self._listening_since = self._listening_since, None
        writer.commit()
        watermark = Watermark(self.name, writer.committed_until, since or clock.now_us(), self.missed_until)
        self._folder.write(f"{self.name}.json", checksums.seal_json(json.dumps(asdict(watermark)).encode()))
        self._listening_since = watermark.listening_since

    def leave(self, writer: Writer) -> None:
        """Once it acknowledges no more. With anything left in its log, it stays listed."""
        with self._claim:
            if not writer.uncommitted():
                self._folder.delete(f"{self.name}.json")


def _name_in(folder: Path, store: str) -> str:
    path = folder / "receiver.json"
    if not path.exists():
        host = re.sub(r"[^A-Za-z0-9-]", "-", socket.gethostname())
        disk.write_atomically(path, json.dumps({"name": f"{host}-{uuid.uuid4().hex[:8]}", "store": store}).encode())
    try:
        known = json.loads(path.read_bytes())
        name, owner = str(known["name"]), known["store"]
    except (ValueError, KeyError, TypeError):
        raise SpangateError(f"{path} is damaged; delete it, and retire the receiver that it named") from None
    if owner != store:
        raise SpangateError(f"{folder} is the log of {owner}, and not of {store}; name another --log-dir")
    return name
