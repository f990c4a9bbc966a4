"""A model's reply as a verdict. Whatever is not exactly one is unknown."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    """Without `correct` and `grounded` it is unknown, and `reason` says why."""

    reason: str
    correct: bool | None = None
    grounded: bool | None = None
    cited_steps: list[int] = field(default_factory=list)

    @property
    def passed(self) -> bool | None:
        return self.correct and self.grounded


class _Reply(BaseModel):
    model_config = ConfigDict(strict=True)

    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    steps: list[int]
    correct: bool
    grounded: bool


def parse(text: str, steps: Collection[int]) -> Verdict:
    """The whole reply must be the object. One found inside other text could be a quote from the run."""
    try:
        reply = _Reply.model_validate(json_in(text))
    except ValidationError as error:
        wrong = sorted({str(detail["loc"][0]) for detail in error.errors() if detail["loc"]})
        return Verdict(f"the reply has no valid {', '.join(wrong) or 'verdict'}")
    except (ValueError, RecursionError):
        return Verdict("the reply is not one JSON object")
    if any(step not in steps for step in reply.steps):
        return Verdict("the reply cites a step that does not exist")
    return Verdict(reply.reason, reply.correct, reply.grounded, sorted(set(reply.steps)))


def json_in(text: str) -> Any:
    """The JSON that a whole reply is, in a code fence or not. Raises ValueError or RecursionError."""
    fenced = _FENCED.fullmatch(text.strip())
    return json.loads(fenced[1] if fenced else text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return found
