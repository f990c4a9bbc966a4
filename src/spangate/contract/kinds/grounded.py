"""`grounded`: an argument's value must come from an earlier result, not from the model."""

from itertools import takewhile
from typing import Self

import pyarrow as pa
from pydantic import Field, model_validator

from spangate.contract import mentions, syntax
from spangate.contract.kinds import tokens
from spangate.contract.kinds.kind import Scoped, either, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Flag, Name, Names
from spangate.core.duck import Parameters


class Grounded(Scoped):
    rests_on_absence = True

    tool: Names
    args: Names
    sources: Names | None = Field(None, alias="from")
    # The one field of those results that counts.
    result: Name | None = None
    accept_user: Flag = False

    @model_validator(mode="after")
    def _result_has_a_source(self) -> Self:
        if self.result and not self.sources:
            raise ValueError("result needs from, the tool whose results have that field")
        return self

    def mentioned(self) -> list[Mention]:
        found = [*super().mentioned(), *mentions.tools(self.sources, "supporting")]
        if self.result and self.sources:
            found.append(mentions.Field(tuple(self.sources), "result", self.result))
        return found

    def _text(self, values: Parameters) -> str:
        """What a result offers as `text`, which is NULL if it cannot be read, and whether it `has_field`."""
        if not self.result:
            return "readable(result) AS text, true AS has_field"
        value = value_at(self.result, values, "result")
        # An empty list has none of `pods.*.name`, and still shows that the path is right.
        holder = values.bind(syntax.pointer(list(takewhile(lambda key: key != "*", self.result.split(".")))))
        return f"""
            CASE WHEN json_valid(result) THEN coalesce(readable({value}), '') END AS text,
            coalesce({value} IS NOT NULL OR try(json_extract(result, {holder}))::VARCHAR IN ('null', '[]'), false)
                AS has_field
        """

    def query(self, values: Parameters) -> str:
        wanted = ", ".join(f"{{arg: {values.bind(arg)}, json: {value_at(arg, values)}}}" for arg in self.args)
        source = f"{either(self.sources or ['tool'])} result{f' under {self.result}' if self.result else ''}"
        source += " or word of the user" if self.accept_user else ""
        unseen = f", but not all of those were recorded{' as JSON with that field' if self.result else ''}"
        # A user always says something, so a thread without their words did not record them.
        heard = f"""
            UNION ALL SELECT thread, place, user_input, NULL FROM {self.steps} WHERE user_input IS NOT NULL
            UNION ALL SELECT thread, 0, NULL, NULL FROM {self.steps} GROUP BY thread HAVING count(user_input) = 0
        """
        return f"""
            WITH subjects AS MATERIALIZED (
                SELECT thread, place, run_id, step, name, arguments FROM {self.calls} WHERE {named(self.tool, values)}
            ),
            uses AS MATERIALIZED (
                FROM (
                    SELECT * EXCLUDE (json), unnest(leaves(json)) AS leaf
                    FROM (SELECT * EXCLUDE (arguments), unnest([{wanted}], recursive := true) FROM subjects)
                )
                WHERE leaf NOT IN ('null', '""')
            ),
            sought AS (
                SELECT thread, list(leaf) AS leaves, list(needle(leaf)) AS needles
                FROM (SELECT DISTINCT thread, leaf FROM uses) GROUP BY thread
            ),
            sources AS (
                SELECT thread, ended_place, {self._text(values)}
                FROM (
                    SELECT thread, ended_place, result FROM {self.calls} SEMI JOIN uses USING (thread)
                    WHERE status = 'ok' AND {named(self.sources or ["*"], values)}
                )
                {heard if self.accept_user else ""}
            ),
            found AS (
                SELECT
                    thread, blind_from, first_result, first_field, unnest(leaves) AS leaf,
                    unnest(first_places(leaves, needles, places, texts)) AS ended_place
                FROM sought JOIN (
                    SELECT
                        thread, list(ended_place) AS places, list(text) AS texts,
                        min(ended_place) FILTER (text IS NULL) AS blind_from,
                        min(ended_place) FILTER (has_field IS NOT NULL) AS first_result,
                        min(ended_place) FILTER (has_field) AS first_field
                    FROM sources GROUP BY thread
                ) USING (thread)
            )
            SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, concat(
                clip(name), ' used ', arg, ' ', clip(leaf), ', which no earlier ', {values.bind(source)}, ' contains',
                CASE WHEN doubtful THEN {values.bind(unseen)} END, '.'
            ) AS reason
            FROM (
                -- Until some result has had the field, its name may be wrong.
                SELECT *, coalesce(
                    blind_from <= place OR (first_result <= place AND coalesce(first_field > place, true)), false
                ) AS doubtful
                FROM uses LEFT JOIN found USING (thread, leaf)
            )
            WHERE NOT coalesce(ended_place <= place, false)
            UNION ALL
            SELECT run_id, step, NULL, 'The arguments of ' || clip(name) || ' were not recorded by name.'
            FROM subjects
            WHERE is_object(arguments) IS NOT true
        """


def first_places(pseudonym: tokens.Pseudonym, *columns: pa.ChunkedArray) -> pa.Array:
    """The query's function of that name. A row is a thread, and its answer has a place or NULL for each leaf."""
    answers = []
    for leaves, needles, places, texts in zip(*(column.to_pylist() for column in columns), strict=True):
        sources = sorted((place, text) for place, text in zip(places, texts, strict=True) if None not in (place, text))
        sought = {leaf: needle for leaf, needle in zip(leaves, needles, strict=True) if needle is not None}
        answers.append(list(map(tokens.first_places(sought, sources, pseudonym).get, leaves)))
    return pa.array(answers, pa.list_(pa.int64()))
