"""A rule: an id, a severity and one kind."""

from typing import Literal

from spangate.contract.kinds.at_most_once import AtMostOnce
from spangate.contract.kinds.budget import Budget
from spangate.contract.kinds.grounded import Grounded
from spangate.contract.kinds.kind import Kind
from spangate.contract.kinds.no_blind_retry import NoBlindRetry
from spangate.contract.kinds.require_before import RequireBefore
from spangate.contract.kinds.tools import AllowTools, ForbidTools
from spangate.contract.values import Name, Section


class Check(Section):
    """The table of rule kinds. Exactly one is given."""

    allow_tools: AllowTools | None = None
    forbid_tools: ForbidTools | None = None
    require_before: RequireBefore | None = None
    grounded: Grounded | None = None
    at_most_once: AtMostOnce | None = None
    no_blind_retry: NoBlindRetry | None = None
    budget: Budget | None = None

    @property
    def kind(self) -> Kind:
        return next(value for _, value in self if isinstance(value, Kind))


KINDS = tuple(Check.model_fields)


class Rule(Check):
    id: Name
    severity: Literal["blocker", "error", "warning"] = "error"
    description: str | None = None
