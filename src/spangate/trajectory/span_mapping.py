"""One `[[runs.spans]]` entry of the settings. `mapped` applies it."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

# Stands between an attribute's key and a field of the JSON that it holds.
JSON_PATH = "$."

_USAGE = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_PARTS_OF = {
    "tool": ("tool", "call_id", "arguments", "result", "error", "cost_usd"),
    "model": ("model", "provider", "input", "output", "error", *_USAGE),
    "agent": ("agent", "input", "output", *_USAGE),
    "none": (),
}
_PARTS = tuple(dict.fromkeys(part for parts in _PARTS_OF.values() for part in parts))
_FIELDS = re.compile(r"[\w -]+(\.[\w -]+)*")

Text = Annotated[str, Field(min_length=1, max_length=1000)]


class SpanMapping(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["tool", "model", "agent", "none"]
    # Which spans. Every condition must hold, and `*` stands for any text.
    source: Literal["span", "log"] = "span"
    name: Text | None = None
    scope: Text | None = None
    where: dict[Text, Text] = Field(default_factory=dict)
    # The attribute that holds each part.
    tool: Text | None = None
    call_id: Text | None = None
    arguments: Text | None = None
    result: Text | None = None
    error: Text | None = None
    model: Text | None = None
    provider: Text | None = None
    agent: Text | None = None
    input: Text | None = None
    output: Text | None = None
    input_tokens: Text | None = None
    cached_tokens: Text | None = None
    output_tokens: Text | None = None
    cost_usd: Text | None = None

    @field_validator("where", mode="before")
    @classmethod
    def _as_stored(cls, where: object) -> object:
        """Attributes are stored as text. TOML makes tables of a key with dots that is not in quotes."""
        if not isinstance(where, dict):
            return where
        for key, value in where.items():
            if isinstance(value, dict):
                raise ValueError(f'{key!r:.80} is a table; put a key with dots in quotes, as in "span.type" = "tool"')
        given = sorted(where.items(), key=lambda pair: str(pair[0]))
        return {key: str(value).lower() if isinstance(value, int | float) else value for key, value in given}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.name or self.scope or self.where):
            raise ValueError("say which spans it is about, with name, scope or where")
        for part in self.parts.keys() - _PARTS_OF[self.kind]:
            allowed = ", ".join(_PARTS_OF[self.kind]) or "no parts"
            raise ValueError(f"kind {self.kind!r} has no {part!r}; it takes {allowed}")
        for place in (*self.where, *self.parts.values()):
            key, has_path, fields = place.partition(JSON_PATH)
            if has_path and not (key and _FIELDS.fullmatch(fields)):
                raise ValueError(f"{place!r:.80} is no attribute with a JSON path, such as 'response$.choices.0.text'")
        return self

    @property
    def parts(self) -> dict[str, str]:
        return {part: place for part in _PARTS if (place := getattr(self, part))}
