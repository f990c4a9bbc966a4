"""`order`: the successful calls of some tools come exactly in this order, each after the last has ended."""

from spangate.contract import mentions
from spangate.contract.kinds.kind import Kind, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Flag, Names, Section
from spangate.core.duck import Parameters


class Order(Kind, Section):
    rests_on_absence = True
    judges_whole_run = True

    tools: Names
    # Whether the run must get to the end of the list. Otherwise it may stop anywhere.
    complete: Flag = False

    def mentioned(self) -> list[Mention]:
        return mentions.tools(self.tools, "subject")

    def query(self, values: Parameters) -> str:
        tools = values.bind(self.tools)
        return f"""
            WITH made AS (
                SELECT run_id, step, name, row_number() OVER run AS turn,
                    lag(ended_before) OVER run > step AS overlaps_last
                FROM calls
                WHERE status = 'ok' AND {named(self.tools, values)}
                WINDOW run AS (PARTITION BY run_id ORDER BY step)
            )
            SELECT run_id, step, true AS violated, concat(clip(name), CASE
                WHEN {tools}[turn] IS NULL THEN ' came after the end of the required order'
                WHEN name GLOB {tools}[turn] THEN ' began before the call ahead of it had ended'
                ELSE ' came where the order requires ' || {tools}[turn]
            END, '.') AS reason
            FROM made
            WHERE NOT coalesce(name GLOB {tools}[turn], false) OR overlaps_last
            UNION ALL
            SELECT run_id, nullif(steps, 0), true, 'The run ended before ' || {tools}[coalesce(turns, 0) + 1] || '.'
            FROM runs LEFT JOIN (SELECT run_id, max(turn) AS turns FROM made GROUP BY run_id) USING (run_id)
            WHERE {values.bind(self.complete)} AND coalesce(turns, 0) < len({tools})
        """
