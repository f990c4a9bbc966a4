"""Everything besides the spans that decides what the runs and steps are."""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from spangate.core.messages import suggest
from spangate.trajectory.span_mapping import SpanMapping

# Raise this when a change to the code reads stored spans differently; stores then rebuild their runs.
READER_VERSION = 5

# The attributes behind each column, in order of preference. Each is tried on spans, then on resources.
IDENTITY: dict[str, tuple[str, ...]] = {
    "run_id": ("eval.run.id",),
    "conversation_id": ("gen_ai.conversation.id", "session.id"),
    "user_id": ("user.id",),
    "agent": ("gen_ai.agent.name", "service.name"),
    "release": ("gen_ai.agent.version", "service.version", "langfuse.release", "langfuse.version"),
    "environment": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
    "task_id": ("eval.task.id",),
    "task_family": ("eval.task.family",),
    "trial": ("eval.trial",),
    "cohort": ("eval.cohort",),
    "claimed_success": ("eval.claimed_success",),
    "abandoned": ("eval.abandoned",),
    "corrected": ("eval.corrected",),
    "queue_time_s": ("eval.queue_time_s",),
    "declared_steps": ("eval.step_count",),
    "prompt_version": (
        "gen_ai.prompt.version",
        "eval.prompt.version",
        "llm.prompt_template.version",
        "langfuse.observation.prompt.version",
    ),
    "policy_version": ("eval.policy.version",),
    "index_version": ("eval.index.version",),
    "scenario_set_version": ("eval.scenario_set.version",),
    "environment_snapshot": ("eval.environment.snapshot",),
    "incident_link": ("eval.incident.link",),
    "retention_class": ("eval.retention.class",),
    "framework": ("eval.framework.name",),
    "framework_version": ("eval.framework.version",),
}


Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(BaseModel):
    """In US dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class RunSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    group_by: Literal["trace", "conversation"] = "trace"
    attributes: dict[str, str | list[str]] = Field(default_factory=dict)
    spans: list[SpanMapping] = Field(default_factory=list)

    @field_validator("attributes")
    @classmethod
    def _names_columns(cls, attributes: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
        for column in attributes.keys() - IDENTITY.keys():
            if not column.startswith(("labels.", "keys.")):
                raise ValueError(f"unknown column {column!r}; {suggest(column, IDENTITY)}")
        return {column: [names] if isinstance(names, str) else names for column, names in sorted(attributes.items())}


class BuildConfig(RunSettings):
    """A store keeps its recipe, so that every process that builds its runs builds them alike."""

    prices: dict[str, Price] = Field(default_factory=dict)

    def names_of(self, column: str) -> tuple[str, ...]:
        return (*self.attributes.get(column, ()), *IDENTITY.get(column, ()))

    @property
    def fingerprint(self) -> int:
        """Keys at their defaults are left out, so that a new key does not by itself rebuild every store."""
        digest = hashlib.sha256(f"{READER_VERSION}{self.model_dump_json(exclude_defaults=True)}".encode()).digest()
        return int.from_bytes(digest[:7])
