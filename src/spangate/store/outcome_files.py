"""Outcomes from JSON Lines."""

import json
from collections.abc import Iterator
from typing import IO

from spangate.errors import MalformedError
from spangate.store.outcomes import Outcome, parse


def read(file: IO[bytes], name: str) -> Iterator[Outcome | MalformedError]:
    for number, line in enumerate(file, 1):
        try:
            if line.strip():
                yield parse(json.loads(line), f"{name}:{number}")
        except (ValueError, RecursionError) as error:
            yield MalformedError(f"{name}:{number}: invalid JSON: {error}")
