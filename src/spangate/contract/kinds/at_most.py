"""`at_most`: a limit on the calls of some tools, in all or in any stretch of time."""

from typing import Annotated, Literal

from pydantic import Field

from spangate.contract.kinds.kind import ABSENT, Scoped, StepNames, either, key_of, named
from spangate.contract.values import Count, Duration, Names, duration_text
from spangate.core.duck import Parameters


class AtMost(Scoped):
    tool: Names
    calls_allowed: Annotated[Count, Field(ge=1, le=1_000_000)] = Field(alias="calls")
    per: Annotated[Duration, Field(gt=0)] | None = None
    key: Names | None = None
    counts: Literal["effects", "attempts"] = "effects"

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.tool) > (0 if self.looks_back else self.calls_allowed)

    def query(self, values: Parameters) -> str:
        """Each effect began at some time from `earliest` to `latest`, in microseconds."""
        most = self.calls_allowed
        key = f"nullif({key_of(self.key, values)}, {ABSENT})" if self.key else "''"
        about = f"' for ' || {values.bind(', '.join(self.key))} || ' ' || shown(key)" if self.key else "''"
        tools = values.bind(either(self.tool))
        limit = values.bind(f"the limit is {most}{f' in {duration_text(self.per)}' if self.per else ''}")
        # Without a window, all calls are taken to be at one moment.
        earliest, latest = (
            ("epoch_us(start_time)", "latest_start(source, start_time, end_time)") if self.per else ("0", "0")
        )
        window = f"{values.bind(round((self.per or 1) * 1e6, 0))}::DOUBLE"
        certain, effect = "true", "place::VARCHAR"
        if self.counts == "effects":
            certain = "status = 'ok' OR CASE WHEN timed_out(error_type, error_message) THEN NULL ELSE false END"
            effect = "effect_of(idempotency_key, place)"
        unseen = self.after_gaps(
            f"(FROM {self.calls} WHERE {named(self.tool, values)} AND status IN ('ok', 'error'))",
            f"({certain}) AND {f'{earliest} - gap_end < {window}' if self.per else 'true'}",
            f"concat({tools}, ' may have run too often; ', {limit}, '.')",
        )
        return f"""
            WITH counted AS (
                SELECT * EXCLUDE (arguments), {key} AS key
                FROM (
                    SELECT
                        thread, place, run_id, step, name, arguments, {certain} AS certain, {effect} AS effect,
                        {earliest}::DOUBLE AS earliest, {latest}::DOUBLE AS latest
                    FROM {self.calls}
                    WHERE {named(self.tool, values)} AND status IN ('ok', 'error') AND certain IS NOT false
                    QUALIFY count(*) OVER (PARTITION BY thread) > {most}
                )
            ),
            -- Once a call has succeeded, another with its idempotency key does nothing.
            effects AS MATERIALIZED (
                SELECT
                    thread, key,
                    min({{place: place, run_id: run_id, step: step}}) AS opener,
                    min({{place: place, run_id: run_id, step: step}}) FILTER (certain) AS success,
                    min(coalesce(earliest, '-inf'::DOUBLE)) AS earliest, max(coalesce(latest, 'inf'::DOUBLE)) AS latest
                FROM (
                    FROM counted
                    QUALIFY coalesce(
                        place <= min(place) FILTER (certain) OVER (PARTITION BY thread, name, key, effect), true
                    )
                )
                GROUP BY thread, name, key, effect
            ),
            too_many AS (
                SELECT success, key, first(success) OVER recent AS oldest
                FROM effects
                WHERE success IS NOT NULL AND key IS NOT NULL
                WINDOW recent AS (PARTITION BY thread, key ORDER BY success.place ROWS {most} PRECEDING)
                QUALIFY count(*) OVER recent > {most} AND max(latest) OVER recent - min(earliest) OVER recent < {window}
            ),
            -- An effect may count from its earliest time until a window after its latest. A running sum of these
            -- changes gives each effect the most that may count with it, and no pair of calls is compared.
            changes AS (
                SELECT thread, unnest(buckets_of(untyped(key))) AS bucket, earliest AS time, opener.place, 1 AS change,
                    NULL AS opener
                FROM effects
                UNION ALL
                SELECT thread, unnest(buckets_of(untyped(key))), latest + {window}, 0, -1, NULL FROM effects
                UNION ALL
                SELECT thread, unnest(buckets_matching(untyped(key))), earliest, opener.place, 0, opener FROM effects
            ),
            possible AS (
                SELECT opener, sum(change) OVER (PARTITION BY thread, bucket ORDER BY time, place) AS effects
                FROM changes
                QUALIFY change = 0
            )
            SELECT success.run_id, success.step, true AS violated, concat(
                {tools}, ' ran {most + 1} times', {about}, ', counting from ', cited(oldest, success.run_id), '; ',
                {limit}, '.'
            ) AS reason
            FROM too_many
            UNION ALL
            SELECT opener.run_id, opener.step, NULL, concat(
                {tools}, ' may have run too often; ', {limit},
                '. A call timed out, or the trace does not show its exact time or tell its arguments apart.'
            )
            FROM possible
            GROUP BY opener
            HAVING sum(effects) > {most}
            {unseen}
        """
