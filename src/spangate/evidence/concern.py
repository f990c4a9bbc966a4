"""What an evidence check reports."""

from dataclasses import dataclass, field
from typing import Literal

# A doubt is a sign that a green verdict may be wrong, and prevents one. A warning says that something went untested.
Level = Literal["doubt", "warning"]
EXAMPLE = "For example, run "


@dataclass(frozen=True)
class Concern:
    level: Level
    # The cause with its counts, and then what to do about it. Each is a whole sentence.
    cause: str
    fix: str
    example_runs: list[str] = field(default_factory=list)
    # The rule, tool or agent that it is about, where one check can report several.
    about: str | None = None

    @property
    def message(self) -> str:
        example = [f"{EXAMPLE}{self.example_runs[0]}."] if self.example_runs else []
        return " ".join([self.cause, *example, self.fix])
