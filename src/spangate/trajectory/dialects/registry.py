"""Every dialect, in order of precedence: one that wraps a standard attribute comes before the standard."""

from spangate.trajectory.dialects import common, genai

DIALECTS = (
    common.EVAL,
    genai.OPERATIONS,
    genai.ATTRIBUTES,
    common.ERRORS,
)
