"""What loading a file came to: how much was stored, and what was wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from spangate.core.messages import count
from spangate.errors import MalformedError, SpangateError

if TYPE_CHECKING:
    from spangate.ingest.otlp.schema import Rejection
    from spangate.store.outcomes import Outcome

_MOST_PROBLEMS = 20


@dataclass
class Report:
    stored: Counter[str] = field(default_factory=Counter)
    rejected: int = 0
    problem_count: int = 0
    problems: list[str] = field(default_factory=list)

    def note(self, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)

    def take(self, place: str, result: Rejection | SpangateError) -> bool:
        """Note what was wrong with a request, if anything. Returns whether it could be read."""
        if isinstance(result, SpangateError):
            self.note(f"{place}: {result}")
            return False
        if result.count:
            self.rejected += result.count
            self.note(f"{place}: {count(result.count, 'record')} rejected: {result.reason}")
        return True

    def listed(self) -> list[str]:
        more = self.problem_count - len(self.problems)
        return [*self.problems, *([f"and {count(more, 'more problem')}"] if more else [])]


def checked(read: Iterable[Outcome | MalformedError]) -> Iterator[Outcome]:
    """Raises at the end if any was bad. Loading just the rest could drop the one failure among passes."""
    report = Report()
    for outcome in read:
        if isinstance(outcome, MalformedError):
            report.note(str(outcome))
        else:
            yield outcome
    if report.problem_count:
        raise MalformedError("\n".join(["no outcome was loaded:", *report.listed()]))


class Loaded(int):
    """How many outcomes were given. `repeats` of them were stored already, or given twice, and so change nothing."""

    repeats: int

    def __new__(cls, given: int, repeats: int = 0) -> Self:
        loaded = super().__new__(cls, given)
        loaded.repeats = repeats
        return loaded

    def to_json(self) -> dict[str, int]:
        return {"outcomes": int(self)} | ({"repeats": self.repeats} if self.repeats else {})
