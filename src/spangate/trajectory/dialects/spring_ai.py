"""spring_ai."""

from spangate.trajectory.dialects.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = ()
