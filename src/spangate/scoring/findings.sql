-- One finding a run and rule: its first violation, else its first doubt.
-- A partial run can show a violation, but neither that a rule held nor that something did not happen.
WITH checked AS MATERIALIZED (SELECT run_id, evidence, evidence_gap FROM runs),
placed AS (
    SELECT offences.*, trace_id, span_id, name, source, CASE
        WHEN kind = 'approval' THEN false
        WHEN kind IN ('tool', 'handoff') AND status = 'ok' THEN true
        WHEN kind IN ('tool', 'handoff') AND NOT timed_out(error_type, error_message) THEN false
    END AS ran
    FROM offences SEMI JOIN checked USING (run_id) ANTI JOIN skips USING (run_id, rule_id)
    LEFT JOIN steps USING (run_id, step)
),
first_offences AS (
    SELECT *, bool_or(violated AND ran) OVER rule AS took_effect, bool_or(ran IS NOT false) OVER rule AS may_have
    FROM placed
    WINDOW rule AS (PARTITION BY run_id, rule_id)
    QUALIFY row_number() OVER (rule ORDER BY violated NULLS LAST, step NULLS LAST, reason) = 1
),
-- The offences that a later run of the conversation could undo.
undoable AS (
    SELECT run_id, rule_id, last_heard AS open_since, has_gap
    FROM first_offences JOIN whole_conversations USING (run_id) SEMI JOIN (FROM rules WHERE looks_ahead) USING (rule_id)
),
gaps AS (
    FROM (
        SELECT run_id, rule_id, 'The run is partial: ' || evidence_gap || '.' AS gap FROM checked, rules WHERE evidence = 'partial'
        UNION ALL
        SELECT run_id, rule_id, 'An earlier run of its conversation is partial.'
        FROM first_offences SEMI JOIN after_gaps USING (run_id)
        SEMI JOIN (FROM rules WHERE looks_back AND NOT looks_ahead) USING (rule_id)
        SEMI JOIN (FROM checked WHERE evidence = 'complete') USING (run_id)
        UNION ALL
        SELECT run_id, rule_id, 'Another run of its conversation is partial, or was removed.'
        FROM undoable SEMI JOIN (FROM checked WHERE evidence = 'complete') USING (run_id)
        WHERE has_gap
    ) ANTI JOIN skips USING (run_id, rule_id)
),
judged AS (
    SELECT *, coalesce(violated AND NOT (rests_on_absence AND gap IS NOT NULL), false) AS certain
    FROM first_offences FULL JOIN gaps USING (run_id, rule_id) JOIN rules USING (rule_id)
)
SELECT
    run_id, rule_id, severity, category, CASE WHEN certain THEN 'violated' ELSE 'unknown' END AS verdict,
    step, trace_id, span_id, name AS step_name,
    CASE WHEN certain THEN reason ELSE concat_ws(' ', reason, gap) END AS reason,
    coalesce(crashed, false) AS crashed,
    CASE WHEN certain AND took_effect THEN true WHEN certain AND NOT may_have AND gap IS NULL THEN false END AS executed,
    rests_on_absence OR (NOT shown_by_one_step AND (gap IS NOT NULL OR coalesce(source = 'messages', false))) AS revocable,
    open_since
FROM judged LEFT JOIN undoable USING (run_id, rule_id)
ORDER BY run_id, rule_id
