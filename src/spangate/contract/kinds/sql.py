"""`sql`: any query over `runs`, `steps` and `calls` that returns offending steps."""

from typing import Annotated

from pydantic import AfterValidator, RootModel

from spangate.contract.expressions import columns_of, enclosed_query
from spangate.contract.kinds.kind import Kind
from spangate.duck import Parameters

# What a query need not return itself.
_DEFAULTS = {"step": "NULL", "violated": "true", "reason": "'The rule''s query returns this run.'"}


def _returns_runs(query: str) -> str:
    if "run_id" not in columns_of(query):
        raise ValueError("should return run_id, and may return step, reason and violated")
    return query


class Sql(RootModel[Annotated[str, AfterValidator(_returns_runs)]], Kind):
    # Nothing is known of what the query looks for, so assume the most cautious case.
    rests_on_absence = True

    def query(self, values: Parameters) -> str:
        columns = columns_of(self.root)
        selected = (f"{name if name in columns else default} AS {name}" for name, default in _DEFAULTS.items())
        return f"SELECT run_id, {', '.join(selected)} FROM {enclosed_query(self.root)}"
