"""The store's redaction key. Pseudonyms are comparable only under one key, so a store never takes another."""

import hmac
import secrets
from pathlib import Path

from spangate.errors import SpangateError
from spangate.store import disk
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder
from spangate.store.local_folder import LocalFolder

KEY_FILE, CHECK_FILE = "redaction.key", "redaction.check"
_SHORTEST = 16


def resolve(folder: Folder, supplied: str | None) -> bytes:
    """The supplied key, which is never written down, or else a local store's own, made on first use."""
    if supplied is not None and len(supplied) < _SHORTEST:
        raise SpangateError(f"the redaction key needs at least {_SHORTEST} characters")
    if supplied is None and not isinstance(folder, LocalFolder):
        # An object has no mode bits, so whoever reads the tables could test guesses against their pseudonyms.
        raise SpangateError(
            f"{folder.location} keeps no redaction key; give every process the same SPANGATE_REDACTION_KEY, "
            f"of {_SHORTEST} or more random characters"
        )
    if folder.read(CHECK_FILE) is None:
        with folder.lock("key"):
            if folder.read(CHECK_FILE) is None:
                folder.write(CHECK_FILE, _check(supplied.encode() if supplied else _new_key(Path(folder.location))))
    key = supplied.encode() if supplied else folder.read(KEY_FILE)
    if key is None:
        raise SpangateError(f"{folder.location} was redacted with a supplied key; set SPANGATE_REDACTION_KEY")
    if _check(key) != folder.read(CHECK_FILE):
        if not supplied:
            verify(folder)
        raise SpangateError(
            f"{folder.location} was redacted with another key; use that one, or start a new store. "
            f"If it is the same key, restore {CHECK_FILE} from a backup"
        )
    return key


def verify(folder: Folder) -> None:
    """Raise if the store's own key is not the one that it was redacted with."""
    check, key = folder.read(CHECK_FILE), folder.read(KEY_FILE)
    if check is not None and key is not None and _check(key) != check:
        problem = f"it does not match {CHECK_FILE}, so the store was redacted with another key"
        raise DamagedError(folder.location, KEY_FILE, problem, "restore both files from a backup")


def _new_key(folder: Path) -> bytes:
    key = secrets.token_hex(32).encode()
    disk.write_atomically(folder / KEY_FILE, key, mode=0o600)
    return key


def _check(key: bytes) -> bytes:
    return hmac.new(key, b"spangate key check", "sha256").hexdigest().encode()
