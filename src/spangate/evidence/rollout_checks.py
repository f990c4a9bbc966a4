"""Checks that only a canary needs."""

from collections.abc import Callable, Iterator

from spangate.evidence.concern import Concern
from spangate.evidence.subject import Subject

CHECKS: dict[str, Callable[[Subject], Iterator[Concern]]] = {}
