"""The notation of rule tests: a run in a few lines, and what a contract should make of it."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StrictBool, model_validator

from spangate.contract.values import Amount, Count, Duration, Flag, Name, Section
from spangate.core.messages import suggest
from spangate.store.outcomes import Moment
from spangate.trajectory.build_config import IDENTITY

Verdict = Literal["holds", "violated", "unknown", "skipped"]
Score = Literal["verified", "claimed", "false_success", "passed", "eligible"]
Scalar = StrictBool | int | float | str
Seconds = Annotated[Duration, Field(le=365 * 86400)]

# The ids are the runner's to give, since they keep cases apart.
RUN_COLUMNS = tuple(column for column in IDENTITY if column not in ("run_id", "conversation_id"))
_CALL = {"args", "result", "status", "error", "message", "idempotency_key"}
_KEYS_OF = {
    "tool": _CALL | {"decision", "by"},
    "handoff": _CALL,
    "approval": {"args", "decision", "by"},
    "model": {"user", "says", "tokens", "status", "error", "message"},
}


def _run_column(name: str) -> str:
    if name in RUN_COLUMNS or name.startswith(("labels.", "keys.")):
        return name
    raise ValueError(f"unknown column {name!r}; {suggest(name, [*RUN_COLUMNS, 'labels.NAME', 'keys.NAME'])}")


def _scalar(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    raise ValueError("should be text, a number, true or false")


def _fits_a_span(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2200:
        raise ValueError("should be between 1970 and 2200")
    return moment


def _as_text(said: Any) -> Any:
    return json.dumps(said, ensure_ascii=False, default=str) if isinstance(said, dict | list) else said


Value = Annotated[Scalar, BeforeValidator(_scalar)]
# Text, or a structured answer.
Said = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | dict[str, Any] | list[Any])]


class Step(Section):
    """One of tool, approval, handoff and model."""

    tool: Name | None = None
    approval: Name | None = None
    handoff: Name | None = None
    model: Name | None = None
    # For both, null means that it was not recorded.
    args: JsonValue = Field(default_factory=dict)
    result: JsonValue = Field(default_factory=dict)
    status: Literal["ok", "error", "blocked", "requested"] | None = None
    error: Name | None = None
    message: str | None = None
    idempotency_key: str | None = None
    decision: Literal["approved", "rejected", "pending", "unknown"] | None = None
    by: Name | None = None
    user: str | None = None
    says: Said | None = None
    tokens: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    cost_usd: Amount | None = None
    at: Seconds | None = None
    takes: Seconds = 1.0
    parallel: Flag = False

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        kinds = [kind for kind in _KEYS_OF if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_KEYS_OF)}")
        if stray := self.model_fields_set & (set().union(*_KEYS_OF.values()) - _KEYS_OF[kinds[0]]):
            raise ValueError(f"{min(stray)} does not go with {kinds[0]}")
        if self.parallel and self.at is not None:
            raise ValueError("give at or parallel, not both")
        if self.ending in ("blocked", "requested") and self.model:
            raise ValueError("a model call's status is ok or error")
        if self.ending not in ("error", "blocked") and (self.error or self.message):
            raise ValueError("error and message go with the status error or blocked")
        if self.ending != "ok" and "result" in self.model_fields_set:
            raise ValueError("only a successful call has a result; put a failed call's words in message")
        return self

    @property
    def ending(self) -> str:
        return self.status or ("error" if self.error else "ok")


def _requests_have_a_model(steps: list[Step]) -> list[Step]:
    for number, step in enumerate(steps):
        if step.ending == "requested" and not any(earlier.model for earlier in steps[:number]):
            raise ValueError(f"step {number + 1} is requested, so a model step must come before it")
    return steps


class Setting(Section):
    """What the runs of a file can share."""

    run: dict[Annotated[str, AfterValidator(_run_column)], Value] = Field(default_factory=dict)
    attributes: dict[Name, Value] = Field(default_factory=dict)
    # The JSON Schema of each tool's arguments, as the trace would define it.
    tools: dict[Name, JsonValue] = Field(default_factory=dict)
    user: str | None = None
    answer: Said | None = None


class Turn(Setting):
    """One run."""

    steps: Annotated[list[Step], AfterValidator(_requests_have_a_model)] = Field(default_factory=list)
    start: Annotated[Moment, AfterValidator(_fits_a_span)] | None = None
    duration: Seconds | None = None
    partial: Flag = False

    def under(self, shared: Setting) -> Self:
        merged = {name: getattr(shared, name) | getattr(self, name) for name in ("run", "attributes", "tools")}
        return self.model_copy(
            update=merged | {name: getattr(shared, name) for name in {"user", "answer"} - self.model_fields_set}
        )


class Expected(Section):
    verdict: Verdict = "violated"
    step: Annotated[Count, Field(ge=1)] | None = None
    # Words that the finding's sentence must contain.
    reason: str | None = None

    @model_validator(mode="after")
    def _has_a_finding(self) -> Self:
        if self.verdict in ("holds", "skipped") and (self.step or self.reason):
            raise ValueError("step and reason go with the verdict violated or unknown")
        return self


def _spelled_out(given: Any) -> Any:
    return given if isinstance(given, dict | Expected) else {"verdict": given}


class Case(Turn):
    """A run, and what the contract should make of it."""

    name: Name
    earlier: list[Turn] = Field(default_factory=list)
    later: list[Turn] = Field(default_factory=list)
    outcomes: dict[Name, Flag] = Field(default_factory=dict)
    applies: Flag = True
    expect: dict[
        Name, Annotated[Expected, BeforeValidator(_spelled_out, json_schema_input_type=Expected | Verdict)]
    ] = Field(default_factory=dict)
    scores: dict[Score, Flag | None] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if not self.applies and (self.expect or self.scores):
            raise ValueError("a run that the contract does not apply to has no verdicts or scores to expect")
        return self


class Suite(Section):
    """The cases for one contract."""

    contract: Name | None = None
    defaults: Setting = Setting()
    cases: Annotated[list[Case], Field(min_length=1)]
