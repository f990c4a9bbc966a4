"""A step's arguments and result as values for a task."""

import json
from typing import Any


def parsed(text: str | None) -> Any:
    """A result that is not JSON was text."""
    try:
        value = json.loads(text or "")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


def as_object(text: str | None) -> dict[str, Any]:
    return value if isinstance(value := parsed(text), dict) else {}
