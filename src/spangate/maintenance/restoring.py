"""Make a new store from a backup, checking every file on the way."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from spangate.core.messages import count
from spangate.errors import SpangateError
from spangate.maintenance import manifest
from spangate.maintenance.manifest import COPIES_AT_ONCE, Manifest
from spangate.store import disk, marker, parts, secret, serving
from spangate.store.folder import Folder
from spangate.store.local_folder import LocalFolder
from spangate.store.s3.settings import S3Settings
from spangate.store.store import Store

# It names the backup, and is there from before the first file until the store is whole.
_UNFINISHED = "restoring.json"


def refuse_unfinished(folder: Folder) -> None:
    if folder.modified(_UNFINISHED) is not None:
        raise SpangateError(f"{folder.location} is not wholly restored; run spangate store restore again to finish it")


def verify(place: Folder) -> dict[str, Any]:
    backup = _open(place)
    with ThreadPoolExecutor(COPIES_AT_ONCE) as threads:
        list(threads.map(lambda path: len(_read(place, backup, path)), backup.files))
    _key(place, backup)
    return _report(backup, backup.warnings)


def restore(place: Folder, target: Folder, s3: S3Settings) -> dict[str, Any]:
    manifest.refuse_nesting(target, place)
    backup = _open(place)
    key, warnings = _key(place, backup), list(backup.warnings)
    target.create()
    with target.lock("restore"), tempfile.TemporaryDirectory() as scratch:
        _claim(target, backup)
        # A store on S3 has no log, so the backup's is committed from here.
        beside_log = target if isinstance(target, LocalFolder) else LocalFolder(Path(scratch))
        beside_log.child("log").create()

        def copy(path: str) -> None:
            folder = beside_log if path.startswith("log/") else target
            folder.write_new(path, _read(place, backup, path))

        with ThreadPoolExecutor(COPIES_AT_ONCE) as threads:
            list(threads.map(copy, backup.files.keys() - {marker.NAME}))
        if key and isinstance(target, LocalFolder):
            disk.write_atomically(target.path / secret.KEY_FILE, key, mode=0o600)
        elif secret.CHECK_FILE in backup.files:
            kept = f", which is the text of {place.location}/{secret.KEY_FILE}" if key else ""
            warnings.append(f"set SPANGATE_REDACTION_KEY to the store's redaction key{kept}")
        for name in backup.heads.keys() & set(target.names()):
            target.child(name).sync()
        copy(marker.NAME)
        store = Store(target.location, s3=s3, log_dir=beside_log.path / "log", create=False)
        store.absorb_log()
        # The backup may have been taken between the commit of `runs` and that of `steps`.
        with store.lock("derive"):
            parts.align_steps(store)
        if not store.is_local:
            warnings += (f"log/{p.name} has lost a record, and is left out" for p in store.log_files("*.damaged"))
        target.delete(_UNFINISHED)
        target.sync()
    if backup.webhooks_owed:
        owed = count(backup.webhooks_owed, "webhook")
        warnings.append(
            f"the server will send up to {owed} that the backup still owed, and that may have been sent since"
        )
    if backup.heads["canary_events"].version:
        warnings.append("canaries are as they were then, so repeat any later abort; see spangate canary list")
    return _report(backup, warnings)


def _open(place: Folder) -> Manifest:
    if (backup := Manifest.read(place)) is None:
        raise SpangateError(f"{place.location} is not a whole backup: it has no {manifest.NAME}")
    return backup


def _claim(target: Folder, backup: Manifest) -> None:
    """Take an empty folder, or one in which a restore of the same backup was cut short."""
    claim = f'{{"backup": "{backup.checksum}"}}'.encode()
    if (begun := target.read(_UNFINISHED)) == claim:
        return
    if begun is not None:
        raise SpangateError(f"{target.location} holds part of another backup; empty it, or name another store")
    if isinstance(target, LocalFolder) and serving.is_locked(target.path):
        raise SpangateError(f"a server is running on {target.location}; stop it, or name another store")
    if others := manifest.other_files(target):
        held = "a store" if marker.NAME in others else f"other files ({others[0]})"
        raise SpangateError(f"{target.location} holds {held}, and a restore overwrites nothing; name an empty place")
    target.write(_UNFINISHED, claim)


def _read(place: Folder, backup: Manifest, path: str) -> bytes:
    wanted = backup.files[path].sha256
    return _verified(place, f"{manifest.FILES}/{wanted}", wanted, path)


def _key(place: Folder, backup: Manifest) -> bytes | None:
    return _verified(place, secret.KEY_FILE, backup.key_sha256, "the redaction key") if backup.key_sha256 else None


def _verified(place: Folder, name: str, sha256: str, holds: str) -> bytes:
    data = place.read(name)
    if data is None or manifest.digest(data) != sha256:
        fault = "is missing" if data is None else "does not match its checksum"
        raise SpangateError(f"the backup is damaged: {place.location}/{name}, which holds {holds}, {fault}")
    return data


def _report(backup: Manifest, warnings: list[str]) -> dict[str, Any]:
    return {
        "backup_of": backup.store,
        "taken_at": backup.taken_at,
        "files": len(backup.files),
        "bytes": sum(entry.size for entry in backup.files.values()),
        "webhooks_owed": backup.webhooks_owed,
        "warnings": warnings,
    }
