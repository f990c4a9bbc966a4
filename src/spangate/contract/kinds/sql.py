"""`sql`: any query over `runs`, `steps` and `calls` that returns offending steps."""

from typing import Annotated

from pydantic import AfterValidator, RootModel

from spangate.contract import mentions, syntax, unseen
from spangate.contract.expressions import columns_of, enclosed_query
from spangate.contract.kinds.kind import Kind
from spangate.contract.mentions import Mention
from spangate.core.duck import Parameters

# What a query need not return itself.
_DEFAULTS = {"step": "NULL", "violated": "true", "reason": "'The rule''s query returns this run.'"}


def _returns_runs(query: str) -> str:
    if "run_id" not in columns_of(query):
        raise ValueError("should return run_id, and may return step, reason and violated")
    return query


class Sql(RootModel[Annotated[str, AfterValidator(_returns_runs)]], Kind):
    # Nothing is known of what the query looks for, so assume the most cautious case.
    rests_on_absence = True

    @property
    def has_user_sql(self) -> bool:
        return True

    def mentioned(self) -> list[Mention]:
        return list(mentions.in_sql(syntax.of_query(self.root)))

    def query(self, values: Parameters, compares_pseudonyms: bool = False) -> str:
        columns = columns_of(self.root)
        selected = (f"{name if name in columns else default} AS {name}" for name, default in _DEFAULTS.items())
        found = f"SELECT run_id, {', '.join(selected)} FROM {enclosed_query(self.root)}"
        if (blind := unseen.rows_for(self.root, compares_pseudonyms)) is None:
            return found
        if unseen.rests_on_mismatch(self.root):
            # In a query over one table, a row rests on nothing but its own step.
            other_step = "found.step <> blind.step" if unseen.reads_one_table(self.root) else "false"
            found = f"""
                SELECT * FROM ({found}) AS found
                ANTI JOIN ({blind}) AS blind ON found.run_id = blind.run_id AND ({other_step}) IS NOT true
            """
        return f"""
            {found}
            UNION ALL
            SELECT run_id, step, NULL, 'The rule''s query reads a value that was not recorded, or was redacted.'
            FROM ({blind})
        """
