"""A change's heading, for terminals, documents and pages."""

from spangate.reports.diff import Difference

# The subject of any other kind says what changed by itself.
_OPENINGS = {
    "tool_gained": "new tool",
    "tool_lost": "no longer called",
    "tool_rate": "use of",
    "argument_gained": "new argument",
    "argument_lost": "no longer given",
    "argument_rate": "use of the argument",
    "argument_retyped": "new type of argument",
    "error": "error in",
    "order": "no longer holds",
    "model": "model",
}


def title(change: Difference) -> str:
    opening = _OPENINGS.get(change["kind"])
    if opening is None:
        return change["subject"]
    return f"{opening}{':' if opening.startswith('no ') else ''} {change['subject']}"
