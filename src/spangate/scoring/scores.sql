-- Each checked run with its verdicts. SQL's three-valued logic carries the unknowns.
WITH checks AS (
    SELECT run_id, bool_and(passed) AS all_passed, count(*) AS reported
    FROM outcomes
    WHERE check_name IN $required::VARCHAR[]
    GROUP BY run_id
),
broken AS (
    SELECT
        run_id,
        list(rule_id ORDER BY step NULLS LAST, rule_id) FILTER (verdict = 'violated') AS violated,
        list(rule_id) FILTER (verdict = 'unknown') AS undecided,
        bool_or(verdict = 'violated' AND severity <> 'warning') AS breaks,
        bool_or(verdict = 'unknown' AND severity <> 'warning') AS may_break
    FROM findings
    GROUP BY run_id
)
SELECT
    checked.*,
    CASE WHEN NOT all_passed THEN false WHEN reported = len($required::VARCHAR[]) THEN true END AS verified,
    claimed AND NOT verified AS false_success,
    verified AND CASE WHEN breaks THEN false WHEN NOT coalesce(may_break, false) THEN true END AS passed,
    coalesce(violated, []) AS violated,
    coalesce(undecided, []) AS undecided
FROM checked
LEFT JOIN checks USING (run_id)
LEFT JOIN broken USING (run_id)
