"""`require_after`: a call must be followed by a successful call of another tool, to compensate or escalate."""

from typing import Literal

from spangate.contract import mentions
from spangate.contract.kinds.kind import Scoped, either, named
from spangate.contract.kinds.require_before import WHY_DOUBTFUL, unmet
from spangate.contract.mentions import Mention
from spangate.contract.values import Names
from spangate.core.duck import Parameters

# With time running backwards, what must follow is what must come first.
_BACKWARDS = "(SELECT * REPLACE (-call.ended_place AS place, -call.place AS ended_place) FROM {} AS call)"


class RequireAfter(Scoped):
    category = "recovery"
    rests_on_absence = True

    tool: Names
    then: Names
    status: Literal["ok", "error", "blocked", "any"] = "any"
    same: Names | None = None

    @property
    def looks_ahead(self) -> bool:
        return self.looks_back

    def mentioned(self) -> list[Mention]:
        matched = [mentions.Field(tuple(self.then), "arguments", path) for path in self.same or ()]
        return [*super().mentioned(), *mentions.tools(self.then, "supporting"), *matched]

    def query(self, values: Parameters) -> str:
        then = values.bind(either(self.then))
        where = " in its conversation" if self.looks_back else ""
        subject = f"{named(self.tool, values)} AND {values.bind(self.status)} IN (status, 'any')"
        return f"""
            {unmet(_BACKWARDS.format(self.calls), subject, named(self.then, values), self.same, values)}
            SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, CASE
                WHEN doubtful THEN concat(
                    'The arguments that would match ', clip(name), ' with a later ', {then}, {WHY_DOUBTFUL}
                )
                ELSE concat(clip(name), ' was not followed by a successful ', {then}, about, '{where}.')
            END AS reason
            FROM unmet
        """
