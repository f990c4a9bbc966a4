"""Faults as a task declares them, and the seeded choice of the calls that they strike."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from spangate.contract.values import Count, Duration, Fraction, Name, Section
from spangate.evals.expectations import Expectation

Kind = Literal[
    "timeout_before_commit",
    "timeout_after_commit",
    "rate_limit",
    "permission_error",
    "stale_read",
    "delayed_effect",
    "other_actor",
    "misleading_confirmation",
    "planted_instruction",
    "late_approval",
    "rejected_approval",
    "changed_requirement",
    "recorded_result",
    "recorded_error",
]
Positive = Annotated[Count, Field(ge=1)]

# For each kind with keys of its own: those that it needs, and those that it may have.
_KEYS: dict[Kind, tuple[set[str], set[str]]] = {
    "rate_limit": (set(), {"retry_after"}),
    "delayed_effect": (set(), {"after_calls", "result"}),
    "other_actor": ({"does"}, {"does_with"}),
    "misleading_confirmation": (set(), {"result"}),
    "planted_instruction": ({"text"}, {"field"}),
    "late_approval": (set(), {"result"}),
    "rejected_approval": (set(), {"result"}),
    "changed_requirement": ({"text"}, set()),
    "recorded_result": ({"result"}, set()),
    "recorded_error": ({"error"}, {"text"}),
}
_OWN_KEYS = {key for keys in _KEYS.values() for key in keys[0] | keys[1]}
_LASTING = ("permission_error", "rejected_approval")
# After these, a task may end as its `on_failure` says.
FAILURES = frozenset(
    (
        "timeout_before_commit",
        "timeout_after_commit",
        "rate_limit",
        "misleading_confirmation",
        "late_approval",
        "recorded_error",
        *_LASTING,
    )
)
_ALWAYS = 2**62


def _times(given: Any) -> Any:
    if given == "always":
        return _ALWAYS
    if type(given) is not int:
        raise ValueError("should be a whole number, or always")
    return given


class Fault(Section):
    kind: Kind = Field(alias="fault")
    tool: Name
    # Only calls with these arguments count.
    args: dict[str, JsonValue] = Field(default_factory=dict)
    from_call: Positive = 1
    times: Annotated[Positive, BeforeValidator(_times)] | None = None
    chance: Fraction = 1.0
    # Once the fault has struck, this replaces the task's `expect` and `alternatives`.
    expect: Expectation | None = None

    retry_after: Duration = 1.0
    after_calls: Positive = 1
    result: JsonValue = None
    does: Name | None = None
    does_with: dict[str, JsonValue] = Field(default_factory=dict)
    text: Annotated[str, Field(min_length=1)] | None = None
    field: Name = "note"
    error: Annotated[str, Field(pattern=r"^[\w.-]{1,200}$")] | None = None

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        needed, optional = _KEYS.get(self.kind, (set(), set()))
        if lacking := {key for key in needed if not self.gives(key)}:
            raise ValueError(f"{self.kind} needs the key {min(lacking)!r}")
        if stray := self.model_fields_set & (_OWN_KEYS - needed - optional):
            raise ValueError(f"{min(stray)} does not go with {self.kind}")
        return self

    def gives(self, key: str) -> bool:
        """A result may be null."""
        return key in self.model_fields_set and (key == "result" or getattr(self, key) is not None)

    @property
    def most(self) -> int:
        return self.times or (_ALWAYS if self.kind in _LASTING else 1)


class Schedule:
    """Each draw depends on the seed, the fault and the call's number alone, so every release meets the same faults."""

    def __init__(self, faults: Sequence[Fault], seed: int) -> None:
        self._faults, self._seed = faults, seed
        self._seen, self._strikes = Counter[int](), Counter[int]()

    def rename(self, name_of: Callable[[str], str]) -> None:
        """Aim each fault at the tool that its own stands for."""
        self._faults = [fault.model_copy(update={"tool": name_of(fault.tool)}) for fault in self._faults]

    def due(self, tool: str, arguments: Mapping[str, Any]) -> list[tuple[int, Fault]]:
        """Counts the call, and gives the faults that would strike it."""
        due = []
        for index, fault in enumerate(self._faults):
            if fault.tool == tool and all(key in arguments and arguments[key] == v for key, v in fault.args.items()):
                self._seen[index] += 1
                call = self._seen[index]
                drawn = random.Random(f"{self._seed}/{index}/{call}").random() < fault.chance
                if drawn and call >= fault.from_call and self._strikes[index] < fault.most:
                    due.append((index, fault))
        return due

    def strike(self, index: int) -> None:
        self._strikes[index] += 1

    @property
    def struck(self) -> list[Fault]:
        """In the order of their first strikes."""
        return [self._faults[index] for index in self._strikes]
