"""Whether a result differs from the stored one, which may have been redacted."""

from typing import Any

from spangate.ingest.redact.pseudonyms import PSEUDONYM


def alike(stored: Any, fresh: Any) -> bool:
    """A pseudonym stands for any value: its key stays with the store."""
    if isinstance(stored, str) and PSEUDONYM.search(stored):
        return True
    if isinstance(stored, dict) and isinstance(fresh, dict):
        plain = [name for name in stored if not PSEUDONYM.search(name)]
        return len(stored) == len(fresh) and all(name in fresh and alike(stored[name], fresh[name]) for name in plain)
    if isinstance(stored, list) and isinstance(fresh, list):
        return len(stored) == len(fresh) and all(map(alike, stored, fresh))
    return bool(stored == fresh)
