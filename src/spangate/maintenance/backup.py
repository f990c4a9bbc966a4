"""Copy a store as it was at one moment, while servers go on writing to it. It takes none of the store's locks."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from spangate.core import clock
from spangate.errors import SpangateError, UnavailableError
from spangate.maintenance import erasure, inspection, manifest, rebuilding
from spangate.maintenance.manifest import Entry, Manifest
from spangate.store import ages, disk, receivers, secret
from spangate.store.commits import Snapshot
from spangate.store.folder import Folder
from spangate.store.local_folder import LocalFolder
from spangate.store.store import Store

_ATTEMPTS = 10


def back_up(store: Store, place: Folder) -> dict[str, Any]:
    """An earlier backup in `place` stays whole until this one is, and lends it the files that both have."""
    manifest.refuse_nesting(store.folder, place)
    rebuilding.ensure_one_age(store)
    place.create()
    if others := manifest.other_files(place, manifest.NAME, manifest.FILES, secret.KEY_FILE):
        raise SpangateError(f"{place.location} is not a backup, and holds other files ({others[0]}); name another")
    with place.lock("backup"):
        earlier = Manifest.read(place)
        if earlier and not _continues(store, earlier):
            raise SpangateError(
                f"{place.location} is a backup of {earlier.store} with commits that {store.location} lacks, "
                "so it stays as it is; name another place"
            )
        copier = _Copier(place.child(manifest.FILES), earlier)
        taken = _take(store, place, copier)
        taken.write(place)
        copier.keep_only(taken.files.values())
    return {
        "backup": place.location,
        "taken_at": taken.taken_at,
        "files": len(taken.files),
        "bytes": sum(entry.size for entry in taken.files.values()),
        "copied_files": len(copier.copied),
        "copied_bytes": sum(copier.copied.values()),
        "has_key": taken.key_sha256 is not None,
        "warnings": taken.warnings,
    }


class _Copier:
    def __init__(self, folder: Folder, earlier: Manifest | None) -> None:
        if isinstance(folder, LocalFolder):
            folder.create()
        self._folder, self._present = folder, set(folder.files(""))
        # A data file never changes, so one that was copied before need not even be read.
        self._known = dict(earlier.files) if earlier else {}
        self.copied: dict[str, int] = {}

    def put(self, data: bytes) -> Entry:
        entry = Entry(sha256=manifest.digest(data), size=len(data))
        if entry.sha256 not in self._present:
            self._folder.write_new(entry.sha256, data)
            self.copied[entry.sha256] = entry.size
        return entry

    def data_file(self, store: Store, path: str) -> Entry:
        known = self._known.get(path)
        if known is None or not (known.sha256 in self._present or known.sha256 in self.copied):
            table, name = path.split("/")
            if (data := store[table].folder.read(name)) is None:
                raise FileNotFoundError(path)
            # Else damage would replace the sound copy of an earlier backup.
            store[table].verifier.verify(name, data)
            known = self._known[path] = self.put(data)
        return known

    def keep_only(self, entries: Iterable[Entry]) -> None:
        for name in self._folder.files("").keys() - {entry.sha256 for entry in entries}:
            self._folder.delete(name)


def _continues(store: Store, earlier: Manifest) -> bool:
    """Else an emptied store, or another one, would replace the only good copy."""
    heads = ((store[name], head) for name, head in earlier.heads.items() if head.version and name in store.tables)
    return all(table.snapshot().version >= head.version and table.has(head) for table, head in heads)


def _take(store: Store, place: Folder, copier: _Copier) -> Manifest:
    """It starts again if files are deleted or runs are erased under it, and then copies only what has changed."""
    for _ in range(_ATTEMPTS):
        taken_at, erasures = clock.iso(clock.now()), _erasures(store)
        warnings = [f"{each}, and its later data is not in the backup" for each in receivers.wait_for(store)]
        # Before the tables: what leaves the log meanwhile is in them, and no note is ahead of them.
        small = dict(_beside_tables(store))
        for error in inspection.damaged_notes(store):
            raise error
        cut = ages.cut(store.tables)
        try:
            small |= _logs(store, cut)
            paths = [f"{name}/{file}" for name in cut for file in cut[name].files]
            # A part's steps count when its runs do.
            paths = list(dict.fromkeys([*paths, *(f"steps/{file}" for file in cut["runs"].files)]))
            with ThreadPoolExecutor(manifest.COPIES_AT_ONCE) as threads:
                files = dict(zip(paths, threads.map(lambda path: copier.data_file(store, path), paths), strict=True))
                files |= zip(small, threads.map(copier.put, small.values()), strict=True)
        except FileNotFoundError as error:
            if all(store[name].snapshot().version == cut[name].version for name in cut):
                raise SpangateError(f"{store.location} lacks {error}; see spangate store check") from None
            continue
        if _erasures(store) != erasures:
            continue
        if erasures[1]:
            warnings.append("an erasure was under way; after a restore, finish it with: spangate store erase")
        key = store.note(secret.KEY_FILE)
        if key and isinstance(place, LocalFolder):
            disk.write_atomically(place.path / secret.KEY_FILE, key, mode=0o600)
        elif key:
            key = None
            warnings.append(f"the redaction key is not put on S3; keep {store.location}/{secret.KEY_FILE} as a secret")
        return Manifest(
            store=store.location,
            taken_at=taken_at,
            heads={name: snapshot.head for name, snapshot in cut.items()},
            files=files,
            key_sha256=manifest.digest(key) if key else None,
            webhooks_owed=_owed(small, sum(file.rows for file in cut["canary_events"].files.values())),
            warnings=warnings,
        )
    raise UnavailableError(f"files of {store.location} kept going before they were copied; see spangate store check")


def _erasures(store: Store) -> tuple[int, bool]:
    return store["runs"].mark("withdrawn"), erasure.is_unfinished(store)


def _beside_tables(store: Store) -> Iterator[tuple[str, bytes]]:
    """The marker, the notes and the write-ahead log. Stored results, locks and receivers' watermarks are left out."""
    for path in (*store.log_files("*.log"), *store.log_files("*.damaged")):
        with suppress(FileNotFoundError):
            yield f"log/{path.name}", path.read_bytes()
    # After the log, since a damaged file that is set aside meanwhile has by then been noted as a loss.
    for name in (*store.folder.files(".json"), secret.CHECK_FILE):
        if (note := store.note(name)) is not None:
            yield name, note


def _logs(store: Store, cut: dict[str, Snapshot]) -> Iterator[tuple[str, bytes]]:
    """With the commits that runs have yet to be built from, without which all would be built again."""
    for name, snapshot in cut.items():
        unbuilt = cut["runs"].marks.get(name, snapshot.version) + 1
        for file, data in store[name].log_up_to(snapshot.version, also_from=unbuilt).items():
            yield f"{name}/_delta_log/{file}", data


def _owed(notes: dict[str, bytes], events: int) -> int:
    """At most this many events had yet to reach their endpoints."""
    outboxes = (json.loads(note) for name, note in notes.items() if name.startswith("webhook-"))
    return sum(len(outbox["owed"]) + max(events - outbox["seen"], 0) for outbox in outboxes)
