"""Release and canary gates for AI agents, decided from OpenTelemetry traces.

The public Python surface is what this module, `spangate.instrument` and `spangate.evals` export, and the pytest
fixture `spangate_eval`. Every other module is private.
"""

from spangate import edition as _edition
from spangate.app.reader import Reader, open
from spangate.errors import SpangateError

__all__ = ["Reader", "SpangateError", "open"]

_edition.explain_missing_modules()
