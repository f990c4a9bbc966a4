"""A scenario set, as it is written."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue

from spangate.authoring.notation import Value
from spangate.contract.values import Count, Duration, Flag, Fraction, MaybeNames, Name, Names, Section
from spangate.evals.expectations import Answer, Expectation
from spangate.evals.faults import FAILURES, Fault
from spangate.evals.mcp_sandbox import AnySandbox, Variable
from spangate.evals.turns import MAX_TURNS, SimulatedUser, Turn

MAX_TRIALS = 1000


def plain_name(name: str) -> str:
    """It becomes part of run ids, labels and file names."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(f"{name!r:.80} should be up to 100 letters, digits and _ . -")
    return name


Id = Annotated[str, AfterValidator(plain_name)]
Timeout = Annotated[Duration, Field(gt=0, le=86400)]


class Task(Section):
    id: Id
    description: str | None = None
    request: Annotated[str, Field(min_length=1)] | None = None
    # In place of `request`.
    turns: Annotated[list[Turn], Field(min_length=1, max_length=MAX_TURNS)] | None = None
    # Writes the turns after `request`.
    simulated_user: SimulatedUser | None = None
    user: Name | None = None
    # Its keys replace those of the set's.
    state: dict[str, JsonValue] = Field(default_factory=dict)
    family: Name | None = None
    cohort: Name | None = None
    labels: dict[Name, Value] = Field(default_factory=dict)
    contract: Name | None = None
    timeout: Timeout | None = None
    faults: list[Fault] = Field(default_factory=list)
    expect: Expectation | None = None
    alternatives: list[Expectation] = Field(default_factory=list)
    on_failure: Expectation | None = None
    smoke: Flag = False
    holdout: Flag = False
    incident: Name | None = None

    @property
    def script(self) -> list[Turn]:
        return self.turns or [Turn.model_construct(user=self.request)]

    @property
    def is_conversation(self) -> bool:
        return self.turns is not None or self.simulated_user is not None

    def accepted(self, struck: list[Fault], answers: Sequence[Answer] = ()) -> list[Expectation]:
        """The endings that count as right after these faults. A captured task may have none yet.

        A run is held to the success that one of its `answers` claims, unless that answer also owns up.
        """
        changed = [fault.expect for fault in struck if fault.expect]
        usual = changed[-1:] or ([self.expect, *self.alternatives] if self.expect else [])
        failed = any(fault.kind in FAILURES for fault in struck)
        if usual and failed and self.on_failure and self.on_failure.backs_claims(answers):
            return [*usual, self.on_failure]
        return usual

    @property
    def endings(self) -> dict[tuple[str | int, ...], Expectation]:
        """By their paths in the task."""
        given: dict[tuple[str | int, ...], Expectation | None] = {("expect",): self.expect}
        given |= {("alternatives", index): each for index, each in enumerate(self.alternatives)}
        given |= {("on_failure",): self.on_failure}
        given |= {("faults", index, "expect"): fault.expect for index, fault in enumerate(self.faults)}
        return {path: each for path, each in given.items() if each}

    @property
    def expectations(self) -> list[Expectation]:
        return list(self.endings.values())


class ScenarioSet(Section):
    name: Id = Field(alias="scenarios")
    version: Count
    description: str | None = None
    contract: Name
    # The contract's required check, whose outcome the runner gives.
    check: Name = "goal_state"
    sandbox: AnySandbox
    # Left out, they are all that an MCP server lists.
    tools: Names = Field(default_factory=list)
    # The variable in which the agent expects its MCP server's address.
    mcp_env: Variable | None = None
    # Arguments that are not compared with the trace's, such as one that the agent's code adds after tracing a call.
    untraced_arguments: MaybeNames = Field(default_factory=list)
    state: dict[str, JsonValue] = Field(default_factory=dict)
    trials: Annotated[Count, Field(ge=1, le=MAX_TRIALS)] = 1
    timeout: Timeout = 120.0
    min_right_responses: Fraction = 1.0
    tasks: Annotated[list[Task], Field(min_length=1)]
