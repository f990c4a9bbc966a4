"""`answer`: what the final answer must, or must not, say."""

from typing import Self

from pydantic import Field, model_validator

from spangate.contract import mentions
from spangate.contract.kinds.kind import Kind, either, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Name, Names, Pattern, Section
from spangate.core.duck import Parameters


class Stated(Section):
    """A value in the last successful result of some tools."""

    result: Name
    sources: Names = Field(alias="from")

    def query(self, values: Parameters) -> str:
        return f"""
            SELECT
                run_id, last_step, NOT all_true(list_transform(leaves(json), lambda leaf: states(final_answer, leaf))),
                concat({values.bind(f"state the {self.result} from {either(self.sources)}")}, ', ' || clip(json))
            FROM answers JOIN (
                SELECT run_id, arg_max_null({value_at(self.result, values, "result")}, step) AS json
                FROM calls WHERE status = 'ok' AND {named(self.sources, values)} GROUP BY run_id
            ) USING (run_id)
        """


class Answer(Kind, Section):
    category = "claims"
    rests_on_absence = True
    judges_whole_run = True

    matches: Pattern | None = None
    not_matches: Pattern | None = None
    states: Stated | None = None
    not_states: Stated | None = None

    @model_validator(mode="after")
    def _demands_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("needs at least one of matches, not_matches, states and not_states")
        return self

    def mentioned(self) -> list[Mention]:
        stated = [each for each in (self.states, self.not_states) if each]
        fields = [mentions.Field(tuple(each.sources), "result", each.result) for each in stated]
        return [*fields, *(tool for each in stated for tool in mentions.tools(each.sources, "subject"))]

    def query(self, values: Parameters) -> str:
        demands = [
            (wanted, self._matching(demand, values) if isinstance(demand, str) else demand.query(values))
            for wanted, demand in (
                (True, self.matches),
                (False, self.not_matches),
                (True, self.states),
                (False, self.not_states),
            )
            if demand is not None
        ]
        checks = " UNION ALL ".join(
            f"SELECT *, {wanted} AS wanted FROM ({query}) AS demand(run_id, step, lacks, what)"
            for wanted, query in demands
        )
        return f"""
            WITH answers AS (SELECT run_id, nullif(steps, 0) AS last_step, final_answer FROM runs)
            SELECT run_id, step, lacks = wanted AS violated, CASE
                WHEN lacks IS NULL THEN 'What was recorded, after redaction, cannot show if the answer would ' || what
                WHEN wanted THEN 'The final answer does not ' || what
                ELSE 'The final answer must not ' || what
            END || '.' AS reason
            FROM ({checks})
            WHERE violated IS NOT false
        """

    @staticmethod
    def _matching(pattern: str, values: Parameters) -> str:
        bound = values.bind(pattern)
        return f"SELECT run_id, last_step, NOT says(final_answer, {bound}), 'match ' || clip({bound}) FROM answers"
