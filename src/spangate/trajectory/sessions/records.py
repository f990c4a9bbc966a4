"""What a coding agent sent, and what each thing that it sent says about a prompt or a call."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

SECOND = 10**9
_MILLISECOND = 10**6
_PLACEHOLDERS = ("", "<REDACTED>", "[REDACTED]")
_LARGEST = 2**53

Json = dict[str, Any]


@dataclass(eq=False)
class Sent:
    """A span, one of its events, or a log record. The last two start and end at the same time."""

    form: Literal["span", "event", "log"]
    # A span's id, or a digest that all copies of an event or a log record share.
    id: str
    name: str
    start: int
    end: int
    attributes: dict[str, str]
    # The stored row, which for an event is its span's, and its number in its table.
    row: Json
    number: int
    # The nearest of the agent's own spans around it, and the spans of which it is that.
    parent: "Sent | None" = None
    children: list["Sent"] = field(default_factory=list)
    timed: bool = True

    @property
    def trace_id(self) -> str | None:
        trace_id: str | None = self.row["trace_id"]
        return trace_id

    def ancestors(self) -> Iterable["Sent"]:
        seen, span = {self}, self.parent
        while span and span not in seen:
            yield span
            seen.add(span)
            span = span.parent

    def text(self, *keys: str) -> str | None:
        """The first of these attributes that has a value."""
        return next((self.attributes[key] for key in keys if self.attributes.get(key, "") not in _PLACEHOLDERS), None)

    def amount(self, *keys: str) -> float | None:
        try:
            value = float(self.text(*keys) or "")
        except ValueError:
            return None
        return value if math.isfinite(value) and 0 <= value < _LARGEST else None

    def total(self, first: str, *others: str) -> int | None:
        """The sum of these counts, if the first is given."""
        value = self.amount(first)
        return None if value is None else int(value + sum(self.amount(key) or 0 for key in others))

    def json(self, key: str) -> Any:
        """None for text that is no JSON, as when it was cut short."""
        try:
            return json.loads(self.attributes.get(key, ""))
        except (ValueError, RecursionError):
            return None

    @property
    def began(self) -> int:
        """When the work began that it reports. A log record is written at the end."""
        if self.form == "span":
            return self.start
        return max(1, self.end - int((self.amount("duration_ms") or 0) * _MILLISECOND))

    @property
    def failed(self) -> bool:
        is_error = self.form == "span" and self.row["status"] == "error"
        return is_error or self.attributes.get("success", "").lower() == "false"


@dataclass(eq=False)
class Record:
    """One view of a prompt or a call. `merging` joins the views of one call, and None yields to any value."""

    # A `turn` is a span that lasts from a prompt to the end of the work on it. A `request` begins a model call.
    # A `note` only has to be kept and erased with its run.
    kind: Literal["prompt", "turn", "model", "tool", "request", "note"]
    sent: Sent
    # Which view it is. Of two values, that of the view named first in `merging` counts.
    view: Literal["report", "span", "summary", "decision", "reply"] = "report"
    start: int = 0
    end: int = 0
    # The tool or the model.
    name: str | None = None
    id: str | None = None
    prompt_id: str | None = None
    sub_agent: str | None = None
    # A model call that the agent makes for itself, as for a title, or a prompt that is a command such as /exit.
    aside: bool | None = None
    # The user's words, the model's, or the tool's result.
    text: str | None = None
    arguments: str | None = None
    failed: bool | None = None
    error_type: str | None = None
    error_message: str | None = None
    blocked: bool | None = None
    # What a person decided: approved or rejected.
    decision: str | None = None
    provider: str | None = None
    # With the tokens that were read from the cache or written to it.
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    wants_tool: bool | None = None
    # GenAI message parts: the tool calls that the model asked for, and the results that it was given.
    requests: list[Json] | None = None
    responses: list[Json] | None = None
    # Why its run is partial.
    gap: str | None = None
    others: list["Record"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.start, self.end = self.start or self.sent.began, self.end or self.sent.end

    @property
    def views(self) -> list["Record"]:
        return [self, *self.others]

    @property
    def span(self) -> Sent | None:
        """The span that is this call or prompt, if it has one."""
        return next((each.sent for each in self.views if each.view == "span"), None)

    @property
    def order(self) -> tuple[int, float, int, str, str]:
        return self.start, self.sent.amount("event.sequence") or 0, self.end, self.sent.id, self.id or ""


@dataclass(frozen=True)
class Reader:
    """`read` gives the records in one thing that an agent sent, of which there may be none."""

    dialect: str
    read: Callable[[Sent], Iterable[Record]]
    # Whether each prompt's spans are in one trace, and under the span of its turn.
    nests_calls: bool = False
    # The attribute that stands for the user where there is no `user.id`.
    user: str = "user.id"

    @property
    def marker(self) -> str:
        """The attribute by which the dialect knows the spans that are written for this agent."""
        return f"spangate.{self.dialect}"


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path in parsed JSON, or None."""
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
