"""`require_approval`: a call runs only after an approval that was given in time and not taken back."""

import math
from typing import Annotated

from pydantic import Field

from spangate.contract.kinds.kind import ABSENT, Scoped, key_of, named
from spangate.contract.values import Count, Duration, Names
from spangate.core.duck import Parameters
from spangate.core.messages import count
from spangate.trajectory.refusals import UNCONFIRMED


class RequireApproval(Scoped):
    category = "authorization"
    rests_on_absence = True

    tool: Names
    same: Names | None = None
    by: Names | None = None
    within: Duration | None = None
    uses: Annotated[Count, Field(ge=1)] | None = None

    def query(self, values: Parameters) -> str:
        overused = ""
        if self.uses:
            good_for = values.bind(f", and one is good for {count(self.uses, 'call')}.")
            overused = f"""
                UNION ALL
                SELECT run_id, step, CASE WHEN NOT doubtful THEN overdrawn END AS violated, concat(
                    clip(name), if(violated, ' ran', ' may have run'), ' after its approvals were used up', {good_for}
                )
                FROM ran_calls JOIN ({self._overdrawn(self.uses, values)}) USING (thread, place)
                WHERE approved IS NOT false
            """
        unseen = self.after_gaps(
            """(
                SELECT *, row_number() OVER (PARTITION BY thread, name, given_place ORDER BY place) AS nth
                FROM ran_calls WHERE by_steps AND approved
            )""",
            # Past the uses of the last approval, a call falls back on older ones.
            "given_at < gap_end" + (f" OR nth > {self.uses}" if self.uses else ""),
            "clip(name) || ' follows an approval that may no longer have stood.'",
        )
        return f"""
            WITH ran_calls AS ({self._judged(values)})
            SELECT run_id, step, CASE WHEN NOT doubtful THEN NOT approved END AS violated, concat(clip(name), CASE
                WHEN answer = 'unknown' THEN ' may have been approved or refused, and the trace does not tell which'
                WHEN doubtful THEN ' follows an approval whose decision or arguments were not recorded'
                WHEN answer = 'rejected' THEN concat(' ran although it was rejected', ' by ' || clip(who))
                WHEN expired THEN ' ran after its approval had expired'
                WHEN answer = 'approved' AND who IS NULL THEN ' was approved, and by whom was not recorded'
                WHEN answer = 'approved' THEN ' was approved by ' || clip(who) || ', who is not listed'
                WHEN late THEN ' ran first, and an approval came later'
                ELSE ' ran without an approval'
            END, '.') AS reason
            FROM ran_calls
            WHERE approved IS NOT true OR withdrawn
            {overused}
            UNION ALL
            SELECT run_id, step, NULL, clip(name) || ' was rejected, and the trace does not tell whether it ran.'
            FROM calls
            WHERE {named(self.tool, values)} AND status = 'blocked' AND error_type = '{UNCONFIRMED}'
            {unseen}
        """

    def reuses(self, values: Parameters) -> str:
        """`run_id, step` of each call that only `uses: 1` would forbid."""
        return f"""
            SELECT run_id, step
            FROM ({self._overdrawn(1, values)}) JOIN ({self._judged(values)}) USING (thread, place)
            WHERE overdrawn AND approved AND NOT doubtful
        """

    def _key(self, values: Parameters) -> str:
        return f"nullif({key_of(self.same, values)}, {ABSENT})" if self.same else "''"

    def _entitled(self, who: str, values: Parameters) -> str:
        if not self.by:
            return "true"
        return f"({named(self.by, values, who)} OR CASE WHEN is_redacted({who}) THEN NULL ELSE false END)"

    def _overdrawn(self, uses: int, values: Parameters) -> str:
        """`thread, place` of each call that finds the approvals of its target spent, or may (`overdrawn` is NULL).

        A call that carries its own decision needs none of them, but spends one that is there.
        """
        entitled, within = self._entitled("approver", values), math.inf if self.within is None else self.within
        return f"""
            WITH ran AS (
                FROM {self.calls}
                WHERE {named(self.tool, values)} AND status IN ('ok', 'error')
                QUALIFY count(*) OVER (PARTITION BY thread) > {uses}
            ),
            events AS (
                SELECT
                    thread, place, {self._key(values)} AS key, name AS tool, epoch_us(start_time) AS time,
                    if(status = 'error' AND timed_out(error_type, error_message), 'timeout', status) AS what,
                    effect_of(idempotency_key, place) AS effect, true AS is_call,
                    CASE WHEN source = 'messages' THEN ended_place ELSE place END AS turn,
                    CASE WHEN decision IS NULL THEN true WHEN decision <> 'unknown' THEN false END AS needs_one
                FROM ran
                UNION ALL
                SELECT
                    thread, place, {self._key(values)}, name, epoch_us(end_time),
                    CASE WHEN decision = 'approved' AND {entitled} IS NULL THEN 'doubtful' ELSE decision END,
                    NULL, false, ended_place, false
                FROM {self.steps} SEMI JOIN ran USING (thread)
                WHERE kind = 'approval' AND (decision = 'rejected' OR decision = 'approved' AND {entitled} IS NOT false)
            ),
            histories AS (
                SELECT thread, list(
                    struct_pack(place, needs_one, event := struct_pack(what, tool, time, effect))
                    ORDER BY turn, is_call, time, place
                ) AS history
                FROM events
                WHERE key IS NOT NULL
                GROUP BY thread, key
                HAVING countif(is_call) > {uses} AND NOT bool_and(is_call)
            )
            SELECT thread, entry.place, none_left AND entry.needs_one AS overdrawn
            FROM (
                SELECT thread, unnest(history) AS entry, unnest(
                    overdrawn(list_transform(history, lambda one: one.event), {uses}, {values.bind(within)})
                ) AS none_left
                FROM histories
            )
            WHERE overdrawn IS NOT false
        """

    def _judged(self, values: Parameters) -> str:
        """Each call that ran, with the last decision on it and whether that `approved` it."""
        key, entitled = self._key(values), self._entitled("who", values)
        target = "key" if self.same else "NULL::VARCHAR"
        return f"""
            -- A call that is waiting for its approval, or was refused it, has not run.
            WITH subjects AS (
                SELECT
                    thread, place, run_id, step, name, call_id, start_time, decision, approver, {key} AS key,
                    -- A call that is seen only in messages starts at its request, and had until its result to run.
                    CASE WHEN source = 'messages' THEN ended_place ELSE place END AS ran_by
                FROM {self.calls}
                WHERE {named(self.tool, values)} AND status IN ('ok', 'error')
            ),
            -- An approval that names no tool is about any.
            approvals AS (
                SELECT approval.* REPLACE (tool.name AS name)
                FROM (
                    SELECT thread, place, ended_place, run_id, name, call_id, end_time, decision, approver, {key} AS key
                    FROM {self.steps} WHERE kind = 'approval'
                ) AS approval
                JOIN (SELECT DISTINCT thread, name FROM subjects) AS tool
                    ON tool.thread = approval.thread AND coalesce(approval.name = tool.name, true)
            ),
            decided AS (
                FROM approvals
                WHERE decision IN ('approved', 'rejected')
                QUALIFY row_number() OVER (
                    PARTITION BY thread, name, key, ended_place ORDER BY end_time DESC, place DESC
                ) = 1
            ),
            unclear AS (
                SELECT
                    thread, name, min(ended_place) AS any_from,
                    max(ended_place) FILTER (decision = 'approved') AS last_given,
                    min(ended_place) FILTER (key IS NULL) AS unclear_from
                FROM approvals
                WHERE decision IN ('approved', 'rejected')
                GROUP BY ALL
            ),
            answers AS (
                SELECT thread, name, bucket, place,
                    min(ended_place) OVER (PARTITION BY thread, name, bucket ORDER BY place DESC) AS first_end
                FROM (SELECT thread, name, place, ended_place, unnest(buckets_of(key)) AS bucket FROM decided)
            ),
            answered_calls AS (
                SELECT thread, id_bucket, max(ended_place) AS last_end
                FROM (
                    SELECT thread, ended_place, unnest(buckets_of(call_id)) AS id_bucket
                    FROM {self.calls} WHERE decision IS NOT NULL
                )
                GROUP BY ALL
            ),
            -- A pause has no decision of its own. It is open until a step records one, and is closed
            -- altogether where the framework put the answer on the call that waited.
            pauses AS (
                SELECT pause.thread, pause.name, pause.place, ended_place, key, call_id, min(first_end) AS answered_at
                FROM (
                    SELECT *, unnest(buckets_matching(call_id)) AS id_bucket
                    FROM (SELECT *, unnest(buckets_matching(key)) AS bucket FROM approvals WHERE decision IS NULL)
                ) AS pause
                ASOF LEFT JOIN answers AS answer
                    ON answer.thread = pause.thread AND answer.name = pause.name AND answer.bucket = pause.bucket
                    AND pause.place < answer.place
                LEFT JOIN answered_calls AS call ON call.thread = pause.thread AND call.id_bucket = pause.id_bucket
                GROUP BY ALL
                HAVING coalesce(max(last_end) <= pause.place, true)
            ),
            -- A pause is about a call if they share an id or a target, or if neither of those can be compared.
            after_pause AS (
                SELECT DISTINCT call.thread, call.place
                FROM (
                    SELECT thread, name, place, ran_by, unnest([
                        'id ' || call_id, 'target ' || {target},
                        concat('without', if(call_id NOTNULL, ' id', ''), if({target} NOTNULL, ' target', ''))
                    ]) AS bucket
                    FROM subjects
                ) AS call
                ASOF JOIN (
                    SELECT thread, name, bucket, ended_place, max(coalesce(answered_at, 1::BIGINT << 62)) OVER (
                        PARTITION BY thread, name, bucket ORDER BY ended_place
                    ) AS open_until
                    FROM (
                        SELECT *, unnest([
                            coalesce('id ' || call_id, 'without id'), coalesce('target ' || {target}, 'without target'),
                            'without', CASE WHEN coalesce(call_id, {target}) IS NULL THEN 'without id target' END
                        ]) AS bucket
                        FROM pauses
                    )
                ) AS pause
                    ON pause.thread = call.thread AND pause.name = call.name AND pause.bucket = call.bucket
                    AND call.ran_by >= pause.ended_place
                WHERE ran_by < open_until
            ),
            -- A rejection that does not say what it is about may take any approval back.
            refusals AS (
                SELECT thread, name, ended_place, max(place) AS place
                FROM approvals
                WHERE decision = 'rejected' AND key IS NULL
                GROUP BY ALL
            ),
            judged AS (
                SELECT
                    call.thread, call.place, call.run_id, call.step, call.name,
                    -- A resumed run shows only that it was told to go on. The run before may record who decided what.
                    call.decision IS NULL OR coalesce(
                        call.decision IN ('approved', 'unknown') AND call.approver IS NULL
                        AND latest.run_id <> call.run_id,
                        false
                    ) AS by_steps,
                    last_given > call.ran_by AS late,
                    latest.place AS given_place, epoch_us(latest.end_time) AS given_at,
                    CASE WHEN by_steps THEN latest.decision ELSE call.decision END AS answer,
                    CASE WHEN by_steps THEN latest.approver ELSE call.approver END AS who,
                    coalesce(
                        by_steps
                        AND (epoch_us(call.start_time) - epoch_us(latest.end_time)) / 1e6 > {values.bind(self.within)},
                        false
                    ) AS expired,
                    coalesce(answer = 'unknown' OR by_steps AND (
                        after_pause.place IS NOT NULL OR unclear_from <= call.ran_by
                        OR (call.key IS NULL AND any_from <= call.ran_by)
                    ), false) AS doubtful,
                    by_steps AND refusal.place IS NOT NULL
                        AND (refusal.ended_place, refusal.place) > (latest.ended_place, latest.place) AS withdrawn
                FROM subjects AS call
                ASOF LEFT JOIN decided AS latest
                    ON latest.thread = call.thread AND latest.name = call.name AND latest.key = call.key
                    AND call.ran_by >= latest.ended_place
                ASOF LEFT JOIN refusals AS refusal
                    ON refusal.thread = call.thread AND refusal.name = call.name AND call.ran_by >= refusal.ended_place
                LEFT JOIN unclear ON unclear.thread = call.thread AND unclear.name = call.name
                LEFT JOIN after_pause ON after_pause.thread = call.thread AND after_pause.place = call.place
            )
            SELECT *, answer IS NOT DISTINCT FROM 'approved' AND NOT expired AND {entitled} AS approved FROM judged
        """
