"""`require_approval`: a call runs only after an approval that was given in time and not taken back."""

from spangate.contract.kinds.kind import ABSENT, Scoped, key_of, named
from spangate.contract.values import Duration, Names
from spangate.duck import Parameters


class RequireApproval(Scoped):
    category = "authorization"
    rests_on_absence = True

    tool: Names
    same: Names | None = None
    by: Names | None = None
    within: Duration | None = None

    def query(self, values: Parameters) -> str:
        return f"""
            SELECT run_id, step, CASE WHEN NOT doubtful THEN NOT approved END AS violated, concat(clip(name), CASE
                WHEN doubtful THEN ' follows an approval whose decision or arguments were not recorded'
                WHEN answer = 'rejected' THEN concat(' ran although it was rejected', ' by ' || clip(who))
                WHEN expired THEN ' ran after its approval had expired'
                WHEN answer = 'approved'
                    THEN ' was approved by ' || coalesce(clip(who), 'someone') || ', who is not listed'
                WHEN late THEN ' ran first, and an approval came later'
                ELSE ' ran without an approval'
            END, '.') AS reason
            FROM ({self._judged(values)})
            WHERE approved IS NOT true OR withdrawn
        """

    def reuses(self, values: Parameters) -> str:
        """`run_id, step` of each call that ran on an approval which an earlier call with another effect had used.

        A call that failed does not use its approval up, so its retry is no reuse.
        """
        return f"""
            SELECT run_id, step
            FROM (
                SELECT *, effect_of(idempotency_key, place) AS effect
                FROM ({self._judged(values)})
                WHERE approved AND approval_place IS NOT NULL
            )
            WINDOW earlier AS (
                PARTITION BY thread, approval_place ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
            QUALIFY min(effect) FILTER (status = 'ok') OVER earlier <> effect
                OR max(effect) FILTER (status = 'ok') OVER earlier <> effect
        """

    def _judged(self, values: Parameters) -> str:
        """Each call that ran, with the last decision on it and whether that `approved` it."""
        key = f"nullif({key_of(self.same, values)}, {ABSENT})" if self.same else "''"
        entitled = "true"
        if self.by:
            entitled = f"{named(self.by, values, 'who')} OR CASE WHEN is_redacted(who) THEN NULL ELSE false END"
        return f"""
            -- A call that is waiting for its approval, or was refused it, has not run.
            WITH subjects AS (
                SELECT
                    thread, place, run_id, step, name, status, start_time, idempotency_key, decision, approver,
                    {key} AS key
                FROM {self.calls}
                WHERE {named(self.tool, values)} AND status IN ('ok', 'error')
            ),
            -- An approval that names no tool is about any.
            approvals AS (
                SELECT approval.* REPLACE (tool.name AS name)
                FROM (
                    SELECT thread, place, ended_place, name, end_time, decision, approver, {key} AS key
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
                    min(ended_place) FILTER (decision IS NULL OR key IS NULL) AS unclear_from
                FROM approvals
                GROUP BY ALL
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
                    call.thread, call.place, call.run_id, call.step, call.name, call.status, call.idempotency_key,
                    CASE WHEN call.decision IS NULL THEN latest.place END AS approval_place,
                    last_given > call.place AS late,
                    coalesce(call.decision, latest.decision) AS answer,
                    CASE WHEN call.decision IS NULL THEN latest.approver ELSE call.approver END AS who,
                    coalesce(
                        call.decision IS NULL
                        AND (epoch_us(call.start_time) - epoch_us(latest.end_time)) / 1e6 > {values.bind(self.within)},
                        false
                    ) AS expired,
                    coalesce(
                        call.decision IS NULL
                        AND (unclear_from <= call.place OR (call.key IS NULL AND any_from <= call.place)),
                        false
                    ) AS doubtful,
                    call.decision IS NULL AND refusal.place IS NOT NULL
                        AND (refusal.ended_place, refusal.place) > (latest.ended_place, latest.place) AS withdrawn
                FROM subjects AS call
                ASOF LEFT JOIN decided AS latest
                    ON latest.thread = call.thread AND latest.name = call.name AND latest.key = call.key
                    AND call.place >= latest.ended_place
                ASOF LEFT JOIN refusals AS refusal
                    ON refusal.thread = call.thread AND refusal.name = call.name AND call.place >= refusal.ended_place
                LEFT JOIN unclear ON unclear.thread = call.thread AND unclear.name = call.name
            )
            SELECT *, answer IS NOT DISTINCT FROM 'approved' AND NOT expired AND ({entitled}) AS approved FROM judged
        """
