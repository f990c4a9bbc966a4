"""A rule: an id, a severity, one kind, and where it applies."""

from typing import Annotated, Literal

from pydantic import Field, RootModel

from spangate.contract import mentions, syntax
from spangate.contract.across_runs import may_compare_runs
from spangate.contract.expressions import StepCondition, is_about_steps
from spangate.contract.kinds.answer import Answer
from spangate.contract.kinds.at_most import AtMost
from spangate.contract.kinds.at_most_once import AtMostOnce
from spangate.contract.kinds.budget import Budget
from spangate.contract.kinds.compare import Compare
from spangate.contract.kinds.grounded import Grounded
from spangate.contract.kinds.kind import Category, Kind, StepNames
from spangate.contract.kinds.no_blind_retry import NoBlindRetry
from spangate.contract.kinds.no_loops import NoLoops
from spangate.contract.kinds.order import Order
from spangate.contract.kinds.require_after import RequireAfter
from spangate.contract.kinds.require_approval import RequireApproval
from spangate.contract.kinds.require_before import RequireBefore
from spangate.contract.kinds.require_tools import RequireTools
from spangate.contract.kinds.safe_retry import SafeRetry
from spangate.contract.kinds.sql import SCOPED, Sql
from spangate.contract.kinds.supported_claim import SupportedClaim
from spangate.contract.kinds.tools import AllowTools, ForbidTools
from spangate.contract.kinds.valid_arguments import ValidArguments
from spangate.contract.mentions import Label, Mention
from spangate.contract.values import Flag, Name, Names, Section
from spangate.core.duck import Parameters


class Check(Section):
    """The table of rule kinds. Exactly one is given."""

    allow_tools: AllowTools | None = None
    forbid_tools: ForbidTools | None = None
    require_tools: RequireTools | None = None
    require_before: RequireBefore | None = None
    require_after: RequireAfter | None = None
    require_approval: RequireApproval | None = None
    order: Order | None = None
    grounded: Grounded | None = None
    compare: Compare | None = None
    valid_arguments: ValidArguments | None = None
    at_most: AtMost | None = None
    at_most_once: AtMostOnce | None = None
    no_blind_retry: NoBlindRetry | None = None
    safe_retry: SafeRetry | None = None
    no_loops: NoLoops | None = None
    budget: Budget | None = None
    answer: Answer | None = None
    supported_claim: SupportedClaim | None = None
    sql: Sql | None = None
    any_of: "AnyOf | None" = None
    # Goes with `sql`, which has no keys of its own.
    scope: Literal["run", "conversation"] | None = None

    @property
    def kind(self) -> Kind:
        if self.sql and self.scope:
            return SCOPED[self.scope].model_construct(self.sql.root)
        return next(value for _, value in self if isinstance(value, Kind))

    def compares_runs(self) -> list[tuple[str | int, ...]]:
        """The path to each query without a scope whose answer may depend on which other runs it is given."""
        if self.any_of:
            return [("any_of", n, *path) for n, each in enumerate(self.any_of.root) for path in each.compares_runs()]
        return [("sql",)] if self.sql and not self.scope and may_compare_runs(self.sql.root) else []


class AnyOf(RootModel[Annotated[list[Check], Field(min_length=2)]], Kind):
    """Acceptable alternatives. A run breaks it at the step where the last of them is broken."""

    rests_on_absence = True
    judges_whole_run = True

    @property
    def looks_back(self) -> bool:
        return any(check.kind.looks_back for check in self.root)

    @property
    def looks_ahead(self) -> bool:
        return any(check.kind.looks_ahead for check in self.root)

    @property
    def has_user_sql(self) -> bool:
        return any(check.kind.has_user_sql for check in self.root)

    def may_find(self, names: StepNames) -> bool:
        return all(check.kind.may_find(names) for check in self.root)

    def mentioned(self) -> list[Mention]:
        return [mention for check in self.root for mention in check.kind.mentioned()]

    def query(self, values: Parameters) -> str:
        first = (
            "QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY violated NULLS LAST, step NULLS LAST, reason) = 1"
        )
        offences = " UNION ALL ".join(
            f"(SELECT {number} AS number, * FROM ({check.kind.query(values)}) WHERE violated IS NOT false {first})"
            for number, check in enumerate(self.root)
        )
        return f"""
            SELECT
                run_id, max(step) AS step, CASE WHEN count(violated) = count(*) THEN true END AS violated,
                'No alternative is seen to hold. ' || string_agg(reason, ' ' ORDER BY number) AS reason
            FROM ({offences})
            GROUP BY run_id
            HAVING count(*) = {len(self.root)}
        """


Check.model_rebuild()
KINDS = tuple(name for name in Check.model_fields if name != "scope")


class Rule(Check):
    id: Name
    severity: Literal["blocker", "error", "warning"] = "error"
    description: str | None = None
    when: StepCondition | None = None
    families: Names | None = None
    given_category: Category | None = Field(None, alias="category")
    # Says that the rule's own SQL is meant for redacted values, which otherwise make it unknown.
    compares_pseudonyms: Flag = False

    @property
    def category(self) -> Category:
        return self.given_category or self.kind.category

    @property
    def has_user_sql(self) -> bool:
        return bool(self.when) or self.kind.has_user_sql

    def mentioned(self) -> list[Mention]:
        found = [*self.kind.mentioned(), *(Label("task_family", family) for family in self.families or ())]
        if self.when:
            if self.forbid_tools and is_about_steps(self.when):
                found += mentions.tools(self.forbid_tools.root, "restricted")
            about = self.kind.about or (self.forbid_tools.root if self.forbid_tools else mentions.ANY_TOOL)
            found += mentions.in_sql(syntax.of_expression(self.when), about)
        return list(dict.fromkeys(found))
