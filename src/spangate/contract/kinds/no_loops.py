"""`no_loops`: no call, and no short cycle of calls, is made again and again."""

from typing import Annotated

from pydantic import Field

from spangate.contract.kinds.kind import Kind, StepNames, key_of, named
from spangate.contract.values import Count, Names, Section
from spangate.core.duck import Parameters


class NoLoops(Kind, Section):
    category = "budgets"
    # A call that has yet to arrive could stand between the repeats.
    rests_on_absence = True

    tool: Names | None = None
    max_repeats: Annotated[Count, Field(ge=1, le=10_000)] = 3
    max_cycle: Annotated[Count, Field(ge=1, le=20)] = 4

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.tool or ["*"]) > self.max_repeats

    def query(self, values: Parameters) -> str:
        repeats = values.bind(self.max_repeats)
        return f"""
            WITH made AS (
                SELECT run_id, step, name, arguments, row_number() OVER (PARTITION BY run_id ORDER BY step) AS turn
                FROM calls
                WHERE {named(self.tool or ["*"], values)}
                QUALIFY count(*) OVER (PARTITION BY run_id) > {repeats}
            ),
            compared AS (
                SELECT *, coalesce(name = lag(name, cycle) OVER run, false) AND key = lag(key, cycle) OVER run AS again
                FROM (SELECT * EXCLUDE (arguments), {key_of(None, values)} AS key FROM made),
                    range(1, {values.bind(self.max_cycle)} + 1) AS lengths(cycle)
                WINDOW run AS (PARTITION BY run_id, cycle ORDER BY turn)
            ),
            streaks AS (
                SELECT
                    *,
                    turn - max(turn) FILTER (again IS NOT true) OVER run AS certain,
                    turn - max(turn) FILTER (NOT again) OVER run AS possible
                FROM compared
                WINDOW run AS (PARTITION BY run_id, cycle ORDER BY turn)
            )
            SELECT run_id, step, nullif(certain >= cycle * {repeats}, false) AS violated, concat(
                clip(name),
                CASE WHEN cycle = 1 THEN ' was called' ELSE ' ends a cycle of ' || cycle || ' calls made' END,
                ' more than ', {repeats}, ' times in a row, ',
                CASE WHEN violated THEN 'with the same arguments.' ELSE 'with arguments that were not all recorded.' END
            ) AS reason
            FROM streaks
            WHERE possible >= cycle * {repeats}
        """
