"""The user's side of a conversation, as a task writes it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from spangate.contract.values import Count, Duration, Name, Section

MAX_TURNS = 100
# For each value of `approve`: the decision, and what the user says unless the turn has words of its own.
_DECISIONS: dict[bool | str, tuple[str, str]] = {
    True: ("approved", "Yes, I approve."),
    False: ("rejected", "No, I refuse."),
    "late": ("pending", "I have not decided yet."),
}


def approval_in(words: str | None) -> bool | str | None:
    """The value of `approve` that says exactly these words, if any."""
    return next((approve for approve, (_, usual) in _DECISIONS.items() if words == usual), None)


def _approve(given: Any) -> Any:
    if not isinstance(given, bool) and given != "late":
        raise ValueError("should be true, false or late")
    return given


def _words(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("should be text; put the word in quotes")
    if isinstance(given, str) and not given.strip():
        raise ValueError("should not be empty")
    return given


Approve = Annotated[bool | Literal["late"], BeforeValidator(_approve)]
Words = Annotated[str, BeforeValidator(_words)]
Fact = Annotated[str, Field(max_length=500), BeforeValidator(_words)]


class Turn(Section):
    """One message of the user, which may be a decision on what the agent has asked to do."""

    user: Words | None = None
    approve: Approve | None = None
    # Who decides, if not the task's user.
    by: Name | None = None
    # With a tool, the runner records the decision as a step of the run.
    tool: Name | None = None
    args: dict[str, JsonValue] | None = None
    # How long the user takes to answer.
    after: Annotated[Duration, Field(le=3600)] = 0.0

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.user is None and self.approve is None:
            raise ValueError("needs the key 'user' or 'approve'")
        if self.approve is None and (self.by or self.tool):
            raise ValueError(f"{'by' if self.by else 'tool'} goes only with approve")
        if self.args is not None and self.tool is None:
            raise ValueError("args needs the key 'tool'")
        return self

    @property
    def decision(self) -> str | None:
        return None if self.approve is None else _DECISIONS[self.approve][0]

    @property
    def words(self) -> str:
        return self.user or _DECISIONS[self.approve or False][1]


class SimulatedUser(Section):
    """A user whose turns after the request are written by a model."""

    goal: Words
    # Facts by their names. The model sees one only once the agent has asked for it.
    knows: Annotated[dict[Name, Fact], Field(max_length=50)] = Field(default_factory=dict)
    persona: Words | None = None
    # The decision on every request for approval. Without one, the model answers in its own words.
    approve: Approve | None = None
    # With the request.
    max_turns: Annotated[Count, Field(ge=2, le=MAX_TURNS)] = 6
    # In place of the trial's.
    seed: Annotated[Count, Field(lt=2**30)] | None = None
