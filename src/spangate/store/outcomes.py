"""Outcomes: what a party other than the agent found when it checked the state."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    model_validator,
)

from spangate.core.messages import validated
from spangate.errors import MalformedError

if TYPE_CHECKING:
    import pyarrow as pa

    from spangate.ingest.redact.redactor import Redactor

Effect = Literal["complete", "partial", "duplicate", "missing", "reversed"]
Name = Annotated[str, Field(min_length=1)]


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Moment = Annotated[datetime, AfterValidator(_in_utc)]


class Outcome(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    run_id: Name | None = None
    key: Annotated[dict[Name, Name], Field(min_length=1)] | None = None
    check: Name
    passed: StrictBool
    observed_at: Moment | None = None
    expected: JsonValue = None
    observed: JsonValue = None
    effect: Effect | None = None
    source: str | None = None
    release: Name | None = None

    @model_validator(mode="after")
    def _names_a_run(self) -> Self:
        if self.run_id is None and self.key is None:
            raise ValueError("needs a run_id, or a key to match with the run's eval.key.* attributes")
        return self


def parse(value: Any, place: str) -> Outcome | MalformedError:
    try:
        return validated(Outcome, value, place)
    except MalformedError as error:
        return error


def to_rows(outcomes: Iterable[Outcome], received_us: int, redactor: "Redactor") -> "pa.Table":
    # The light client has this module, and no Arrow.
    import pyarrow as pa

    from spangate.store.schemas import OUTCOMES

    rows = redactor.rows("outcomes", pa.Table.from_pylist([_row(each, received_us) for each in outcomes], OUTCOMES))
    # The id depends on the content alone, so an outcome that is loaded again keeps its first arrival.
    contents = zip(*(column.to_pylist() for column in rows.drop_columns(["outcome_id", "received_at"])), strict=True)
    ids = [hashlib.sha256(json.dumps(each, default=datetime.timestamp).encode()).hexdigest()[:32] for each in contents]
    return rows.set_column(0, "outcome_id", pa.array(ids, pa.string()))


def _row(outcome: Outcome, received_us: int) -> dict[str, Any]:
    return {
        "run_id": outcome.run_id,
        "key": sorted((outcome.key or {}).items()),
        "check_name": outcome.check,
        "passed": outcome.passed,
        "observed_at": outcome.observed_at,
        "received_at": received_us,
        "effect": outcome.effect,
        "expected": _json(outcome.expected),
        "observed": _json(outcome.observed),
        "source": outcome.source,
        "for_release": outcome.release,
    }


def _json(value: JsonValue) -> str | None:
    if value is None:
        return None
    finite = json.loads(json.dumps(value), parse_constant=str)
    text = json.dumps(finite, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace").decode()
