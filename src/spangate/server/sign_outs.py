"""The browser sessions that were signed out. The store keeps them, so that a copied cookie stays ended."""

import hashlib
import json
import threading
import time

from spangate.server.access import expiry_of
from spangate.store.store import Store

_NOTE = "signed-out.json"
_FIX = "delete it, and change the tokens, which ends every session"


class SignOuts:
    def __init__(self, store: Store) -> None:
        self._store, self._guard = store, threading.Lock()
        self._expiries: dict[str, int] = json.loads(store.sealed_note(_NOTE, _FIX) or b"{}")

    def __contains__(self, session: str) -> bool:
        return _digest(session) in self._expiries

    def add(self, session: str) -> None:
        with self._guard:
            unexpired = {digest: expiry for digest, expiry in self._expiries.items() if expiry > time.time()}
            self._expiries = unexpired | {_digest(session): expiry_of(session)}
            self._store.write_sealed_note(_NOTE, json.dumps(self._expiries).encode())


def _digest(session: str) -> str:
    return hashlib.sha256(session.encode(errors="replace")).hexdigest()
