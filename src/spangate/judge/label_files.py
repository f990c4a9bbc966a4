"""Files of `{"run_id", "passed"}` rows: labels, or the verdicts of a judge that ran elsewhere."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from spangate.core.messages import count, validated
from spangate.errors import MalformedError, TooLargeError
from spangate.store import outcome_files
from spangate.store.outcome_fields import Layout

MAX_BYTES = 256 << 20
_MOST_PROBLEMS = 20


class Label(BaseModel):
    """`passed` is null for no opinion."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    run_id: Annotated[str, Field(min_length=1)]
    passed: StrictBool | None
    reviewer: Annotated[str, Field(max_length=200)] | None = None
    note: Annotated[str, Field(max_length=10_000)] | None = None


def read(path: Path, noun: str) -> list[Label]:
    """A row that repeats counts once. Raises one error that lists the file's problems."""
    if path.stat().st_size > MAX_BYTES:
        raise TooLargeError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
    found: dict[tuple[str, str | None], tuple[str, Label]] = {}
    problems = []
    layout = Layout(noun, _placed, ("run_id", "passed"), tuple(Label.model_fields), may_be_unfilled=noun == "label")
    with path.open("rb") as file:
        for row in outcome_files.rows(file, str(path), layout):
            if isinstance(row, MalformedError):
                problems.append(str(row))
                continue
            place, label = row
            first_place, first = found.setdefault((label.run_id, label.reviewer if noun == "label" else None), row)
            if first.passed != label.passed:
                problems.append(f"{place}: run {label.run_id!r:.80} has another {noun} at {first_place}; keep one")
    if problems:
        raise MalformedError("\n".join([f"{path} has {count(len(problems), 'error')}:", *problems[:_MOST_PROBLEMS]]))
    if not found:
        raise MalformedError(f'{path} holds no {noun}s; write one a line, like {{"run_id": "r-17", "passed": true}}')
    return [label for _, label in found.values()]


def _placed(fields: Any, place: str) -> tuple[str, Label] | MalformedError:
    try:
        return place, validated(Label, fields, place)
    except MalformedError as error:
        return error
