-- The steps of each conversation in one line, by time. Runs of a conversation can overlap, so their own
-- numbers will not do. `related_runs` holds the runs being checked and all others of their conversations.

CREATE OR REPLACE TEMP TABLE threads AS
SELECT run_id, coalesce('conversation ' || conversation_id, 'run ' || run_id) AS thread, start_time, evidence,
    conversation_id, last_received_at
FROM related_runs;

CREATE OR REPLACE TEMP TABLE conversation_steps AS
WITH placed AS (
    SELECT known_steps.*, thread, row_number() OVER (
        PARTITION BY thread ORDER BY known_steps.start_time NULLS LAST, threads.start_time, run_id, step
    ) AS place
    FROM known_steps JOIN threads USING (run_id)
),
starts AS (
    SELECT thread, start_time, min(place) AS place FROM placed GROUP BY ALL
)
SELECT placed.*, greatest(
    placed.place + 1, CASE WHEN end_time IS NOT NULL THEN coalesce(starts.place, 2 ** 53) END
)::BIGINT AS ended_place
FROM placed ASOF LEFT JOIN starts ON starts.thread = placed.thread AND placed.end_time <= starts.start_time;

CREATE OR REPLACE TEMP VIEW conversation_calls AS FROM conversation_steps WHERE kind IN ('tool', 'handoff');

-- The runs that follow a partial one. A step that is missing came by `gap_end`, in microseconds.
CREATE OR REPLACE TEMP TABLE after_gaps AS
SELECT run_id, epoch_us(max(over_by) FILTER (evidence = 'partial') OVER earlier) AS gap_end
FROM (
    -- Without its top span, a run may have gone on until the next began.
    SELECT run_id, thread, run.start_time, run.evidence, greatest(
        end_time, CASE WHEN has_top_span IS NOT true THEN lead(run.start_time) OVER turns END
    ) AS over_by
    FROM related_runs AS run JOIN threads USING (run_id)
    WINDOW turns AS (PARTITION BY thread ORDER BY run.start_time, run_id)
)
WINDOW earlier AS (PARTITION BY thread ORDER BY start_time, run_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
QUALIFY min(start_time) FILTER (evidence = 'partial') OVER (PARTITION BY thread) < start_time;

-- For rules that a later run can still meet. A run that was removed has no `evidence`.
CREATE OR REPLACE TEMP TABLE whole_conversations AS
SELECT
    run_id,
    epoch_us(max(last_received_at) OVER conversation) AS last_heard,
    bool_or(evidence IS DISTINCT FROM 'complete') OVER conversation AS has_gap
FROM threads
WHERE conversation_id IS NOT NULL
WINDOW conversation AS (PARTITION BY thread);
