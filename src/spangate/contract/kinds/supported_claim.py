"""`supported_claim`: an answer may say something only if a fresh result shows it."""

import json
from typing import Self

from pydantic import JsonValue, model_validator

from spangate.contract import mentions
from spangate.contract.kinds.kind import Scoped, either, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Name, Names, Pattern
from spangate.core.duck import Parameters

_ANSWERS = "list_append(earlier_answers, final_answer)"
_END = "(2 ** 53)::BIGINT"
# Where each run's final answer stands among the steps of its thread.
_ENDINGS = {
    "run": f"SELECT run_id, run_id AS thread, {_END} AS place FROM claimants",
    "conversation": f"""
        SELECT run_id, threads.thread, greatest(own.place, coalesce(later.place, {_END})) AS place
        FROM claimants JOIN threads USING (run_id)
        LEFT JOIN (SELECT run_id, max(ended_place) AS place FROM conversation_steps GROUP BY ALL) AS own USING (run_id)
        ASOF LEFT JOIN (SELECT thread, start_time, min(place) AS place FROM conversation_steps GROUP BY ALL) AS later
            ON later.thread = threads.thread AND claimants.end_time <= later.start_time
    """,
}


class SupportedClaim(Scoped):
    category = "claims"
    rests_on_absence = True
    judges_whole_run = True

    matches: Pattern
    by: Names
    after: Names | None = None
    # A path in the result. Without `equals`, any value there but null, false or an empty one supports the claim.
    field: Name | None = None
    # A value, or a list of those that will do.
    equals: JsonValue = None

    @model_validator(mode="after")
    def _compares_a_field(self) -> Self:
        if self.equals is not None and self.field is None:
            raise ValueError("equals goes with field")
        if self.equals == []:
            raise ValueError("equals needs at least one value")
        return self

    def mentioned(self) -> list[Mention]:
        texts = tuple(option for option in self._options if isinstance(option, str))
        fields = [mentions.Field(tuple(self.by), "result", self.field, values=texts)] if self.field else []
        return [*mentions.tools(self.by, "supporting"), *mentions.tools(self.after, "supporting"), *fields]

    def is_made(self, values: Parameters) -> str:
        """Whether an answer in a row of `runs` makes the claim."""
        return f"any_true(list_transform({_ANSWERS}, lambda answer: says(answer, {values.bind(self.matches)})))"

    def query(self, values: Parameters) -> str:
        pattern, by, field = values.bind(self.matches), values.bind(either(self.by)), values.bind(self.field or "")
        wanted = values.bind(f", not {either(self._as_json)}" if self._options else "")
        found = value_at(self.field, values, "result") if self.field else "NULL::VARCHAR"
        unseen = self.after_gaps(
            "(FROM judged WHERE is_supported)",
            "reading.time < gap_end" if self.after or self.field else "false",
            f"concat('An answer rests on ', {by}, ' at ', cited(reading, run_id), ', which may be out of date.')",
        )
        return f"""
            WITH claimants AS MATERIALIZED (
                SELECT run_id, end_time, nullif(steps, 0) AS last_step, final_answer, earlier_answers
                FROM runs WHERE {self.is_made(values)} IS NOT false
            ),
            endings AS ({_ENDINGS[self.scope]}),
            -- The answer of an earlier turn of the run stands at the model call that gave it.
            spoken AS (
                SELECT run_id, thread, place, step, result AS answer
                FROM {self.steps} JOIN claimants USING (run_id)
                QUALIFY kind = 'model' AND (result IN earlier_answers OR (
                    result = final_answer AND step < max(step) FILTER (user_input NOTNULL) OVER (PARTITION BY run_id)
                ))
            ),
            claims AS (
                SELECT *, says(answer, {pattern}) AS is_made
                FROM (
                    SELECT *, true AS is_placed FROM spoken
                    UNION ALL
                    SELECT endings.*, last_step, final_answer, true FROM endings JOIN claimants USING (run_id)
                    UNION ALL
                    SELECT endings.*, NULL, answer, false
                    FROM (SELECT run_id, unnest(earlier_answers) AS answer FROM claimants)
                    ANTI JOIN spoken USING (run_id, answer) JOIN endings USING (run_id)
                )
                WHERE is_made IS NOT false
            ),
            -- At each place, the result that was asked for last among those that have come, and the last change.
            readings AS (
                SELECT DISTINCT
                    thread, ended_place,
                    arg_max({{run_id: run_id, step: step, place: place, time: time, found: found, shows: shows}}, place)
                        OVER so_far AS reading,
                    bool_or(shows IS NOT false) OVER so_far AS any_may_show
                FROM (
                    SELECT
                        thread, run_id, step, place, ended_place, epoch_us(start_time) AS time, {found} AS found,
                        {self._shows(values)} AS shows
                    FROM {self.calls} WHERE status = 'ok' AND {named(self.by, values)}
                )
                WINDOW so_far AS (PARTITION BY thread ORDER BY ended_place)
            ),
            changes AS (
                SELECT thread, place, arg_max(
                    {{run_id: run_id, step: step, name: name, ended_place: ended_place}}, (ended_place, place)
                ) OVER (PARTITION BY thread ORDER BY place) AS change
                FROM {self.calls} WHERE status IN ('ok', 'error') AND {named(self.after or [], values)}
            ),
            judged AS (
                SELECT claims.*, reading, change, coalesce(reading.place >= coalesce(change.ended_place, 0), false)
                    AS is_fresh, CASE
                    WHEN NOT is_placed THEN nullif(coalesce(any_may_show, false), true)
                    ELSE is_fresh AND reading.shows
                END AS is_supported
                FROM claims
                ASOF LEFT JOIN readings ON readings.thread = claims.thread AND claims.place >= readings.ended_place
                ASOF LEFT JOIN changes ON changes.thread = claims.thread AND claims.place > changes.place
            )
            SELECT run_id, step, is_made AND NOT is_supported AS violated, concat(
                CASE WHEN is_made THEN 'An answer says "' || clip(regexp_extract(answer, {pattern})) || '"'
                    ELSE 'An answer that was not recorded, or was redacted, may match ' || clip({pattern})
                END,
                ', and ',
                CASE
                    WHEN NOT is_placed AND is_supported IS NULL THEN 'the trace does not show at which step it came'
                    WHEN NOT is_fresh THEN concat(
                        'no successful ', {by}, ' came ',
                        coalesce('after ' || clip(change.name) || ' at ' || cited(change, run_id), 'before it')
                    )
                    WHEN is_supported IS NULL THEN concat(
                        'what was recorded of ', {by}, ' at ', cited(reading, run_id), ' does not show its ', {field}
                    )
                    ELSE concat(
                        {by}, ' at ', cited(reading, run_id), ' gave ',
                        coalesce({field} || ' ' || clip(reading.found) || {wanted}, 'no ' || {field})
                    )
                END,
                '.'
            ) AS reason
            FROM judged
            WHERE violated IS NOT false
            {unseen}
        """

    @property
    def _options(self) -> list[JsonValue]:
        return self.equals if isinstance(self.equals, list) else [] if self.equals is None else [self.equals]

    @property
    def _as_json(self) -> list[str]:
        return [json.dumps(option, separators=(",", ":"), ensure_ascii=False) for option in self._options]

    def _shows(self, values: Parameters) -> str:
        """Whether a call's result has the value. Text has no fields to read, and neither has JSON that was cut off."""
        if self.field is None:
            return "true"
        test = " OR ".join(f"same_value(one, {values.bind(option)})" for option in self._as_json)
        test = test or """one NOT IN ('false', '""', '[]', '{}')"""
        each = "json_extract(found, '$[*]')::VARCHAR[]" if "*" in self.field.split(".") else "[found]"
        return f"""CASE
            WHEN found NOTNULL
                THEN all_true(list_transform({each}, lambda one: nullif(one, 'null') NOTNULL AND ({test})))
            WHEN regexp_matches(result, '^\\s*[\\[{{]') AND json_valid(result) THEN false
        END"""
