-- One finding a run and rule: its first violation, else its first doubt.
-- A partial run can show a violation, but neither that a rule held nor that something did not happen.
WITH first_offences AS (
    FROM offences
    QUALIFY row_number() OVER (PARTITION BY run_id, rule_id ORDER BY violated NULLS LAST, step NULLS LAST, reason) = 1
),
gaps AS (
    SELECT run_id, rule_id, rests_on_absence, evidence_gap FROM runs, rules WHERE evidence = 'partial'
),
judged AS (
    SELECT
        run_id, rule_id, step, evidence_gap IS NOT NULL AS partial,
        violated AND NOT coalesce(rests_on_absence, false) AS certain,
        CASE WHEN certain OR evidence_gap IS NULL THEN reason
            ELSE concat(reason || ' ', 'The run is partial: ', evidence_gap, '.')
        END AS reason
    FROM first_offences FULL JOIN gaps USING (run_id, rule_id)
)
SELECT
    run_id, rule_id, severity, CASE WHEN certain THEN 'violated' ELSE 'unknown' END AS verdict,
    step, trace_id, span_id, reason,
    rests_on_absence OR (NOT shown_by_one_step AND (partial OR coalesce(source = 'messages', false))) AS revocable
FROM judged
JOIN rules USING (rule_id)
LEFT JOIN (SELECT run_id, step, trace_id, span_id, source FROM given_steps) USING (run_id, step)
ORDER BY run_id, rule_id
