"""`grounded`: an argument's value must come from an earlier result, not from the model."""

from pydantic import Field

from spangate.contract.kinds.kind import Kind, either, named, value_at
from spangate.contract.values import Names, Section
from spangate.duck import Parameters


class Grounded(Kind, Section):
    rests_on_absence = True

    tool: Names
    args: Names
    sources: Names | None = Field(None, alias="from")

    def query(self, values: Parameters) -> str:
        wanted = ", ".join(f"{{arg: {values.bind(arg)}, json: {value_at(arg, values)}}}" for arg in self.args)
        source = values.bind(either(self.sources) if self.sources else "tool")
        return f"""
            WITH subjects AS (
                SELECT run_id, step, name, arguments FROM calls WHERE {named(self.tool, values)}
            ),
            given AS (
                SELECT run_id, step, name, unnest([{wanted}], recursive := true) FROM subjects
            ),
            -- A value's first use decides: what grounds it then grounds it later too.
            uses AS (
                SELECT run_id, leaf, min(step) AS step, arg_min(name, step) AS name, arg_min(arg, (step, arg)) AS arg
                FROM (SELECT *, unnest(leaves(json)) AS leaf FROM given WHERE json IS NOT NULL)
                WHERE leaf NOT IN ('null', '""')
                GROUP BY run_id, leaf
            ),
            results AS (
                SELECT run_id, ended_before, readable(result) AS text
                FROM calls
                WHERE status = 'ok' AND {named(self.sources or ["*"], values)}
            ),
            ungrounded AS (
                SELECT *
                FROM (SELECT *, needle(leaf) AS needle FROM uses) AS uses
                ANTI JOIN results ON results.run_id = uses.run_id AND ended_before <= step
                    AND has_token(text, needle, leaf)
            ),
            blind AS (
                SELECT run_id, min(ended_before) AS ended_before FROM results WHERE text IS NULL GROUP BY run_id
            )
            SELECT run_id, step, CASE WHEN NOT coalesce(ended_before <= step, false) THEN true END AS violated, concat(
                clip(name), ' used ', arg, ' ', clip(leaf), ', which no earlier ', {source}, ' result contains',
                CASE WHEN ended_before <= step THEN ', but one such result was not recorded' END, '.'
            ) AS reason
            FROM ungrounded LEFT JOIN blind USING (run_id)
            UNION ALL
            SELECT run_id, step, NULL, 'The arguments of ' || clip(name) || ' were not recorded by name.'
            FROM subjects
            WHERE json_type(arguments) IS DISTINCT FROM 'OBJECT'
        """
