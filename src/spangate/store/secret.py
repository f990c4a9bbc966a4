"""The store's redaction key. Pseudonyms are comparable only under one key, so a store never takes another."""

import hmac
import secrets
from pathlib import Path

from spangate.errors import SpangateError
from spangate.store import disk

_KEY_FILE, _CHECK_FILE = "redaction.key", "redaction.check"
_SHORTEST = 16


def resolve(folder: Path, supplied: str | None) -> bytes:
    """The supplied key, which is never written down, or else the store's own, made on first use."""
    key_file, check_file = folder / _KEY_FILE, folder / _CHECK_FILE
    if supplied is not None and len(supplied) < _SHORTEST:
        raise SpangateError(f"the redaction key needs at least {_SHORTEST} characters")
    if not check_file.exists():
        with disk.locked(folder / ".key.lock"):
            if not check_file.exists():
                if supplied is None:
                    disk.write_atomically(key_file, secrets.token_hex(32).encode(), mode=0o600)
                disk.write_atomically(check_file, _check(supplied.encode() if supplied else key_file.read_bytes()))
    if supplied is None and not key_file.exists():
        raise SpangateError(f"{folder} was redacted with a supplied key; set SPANGATE_REDACTION_KEY")
    key = supplied.encode() if supplied else key_file.read_bytes()
    if _check(key) != check_file.read_bytes():
        raise SpangateError(f"{folder} was redacted with another key; use that one, or start a new store")
    return key


def _check(key: bytes) -> bytes:
    return hmac.new(key, b"spangate key check", "sha256").hexdigest().encode()
