"""mastra."""

from spangate.trajectory.dialects.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = ()
