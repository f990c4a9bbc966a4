"""A pattern with all its runs, before it is cut down to a report."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spangate.reports.discovery import Kind

# A rule takes no longer name, and a glob's escapes can treble one.
LONGEST_NAME = 150
NO_RUNS = np.zeros(0, np.uint32)


@dataclass(frozen=True)
class Found:
    kind: Kind
    agent: str | None
    subject: str
    # Places in `Examined.runs`, each once, and the first step that shows the pattern in each, or 0.
    runs: np.ndarray
    steps: np.ndarray
    # A rule's kind, and the tests of its `when`.
    check: dict[str, Any] | None = None
    when: list[str] = field(default_factory=list)
    # The runs whose steps break it. Whether it then says so of a partial or sampled run is left to the report.
    breaking: np.ndarray = field(default_factory=NO_RUNS.copy)
    # For a condition, the runs behind each figure of its `Separation`.
    unseen: dict[str, np.ndarray] | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps([self.kind, self.agent, self.subject]).encode()).hexdigest()[:8]


def can_be_named(*tools: str | None) -> bool:
    return all(tool and len(tool) <= LONGEST_NAME for tool in tools)
