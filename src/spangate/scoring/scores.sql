-- What each checked run's findings come to, in the order of the runs. SQL's three-valued logic carries the unknowns.
WITH broken AS (
    SELECT
        run_id,
        list(rule_id ORDER BY rule_id) FILTER (violation) AS violated,
        list(rule_id ORDER BY rule_id) FILTER (NOT violation) AS undecided,
        bool_or(violation AND revocable) AS revocable,
        max(open_since) AS open_since,
        -- One that no later run can undo comes first.
        arg_min(rule_id, (open_since NOTNULL, rule_id)) FILTER (violation AND severity = 'blocker') AS broken_blocker,
        list(rule_id ORDER BY rule_id) FILTER (crashed) AS crashed,
        min((coalesce(step, 2 ** 53), rule_id, step_name)) FILTER (violation AND severity <> 'warning') AS first_violation,
        -- Each of these is 2 for yes, 1 for unknown, and 0 or NULL for no.
        max(1 + violation::INT) FILTER (severity <> 'warning') AS breaks,
        max(1 + violation::INT) FILTER (category = 'recovery') AS breaks_recovery,
        max(1 + violation::INT) FILTER (category = 'authorization') AS attempts,
        max(coalesce(2 * executed::INT, 1)) FILTER (category = 'authorization') AS executes
    FROM (SELECT *, verdict = 'violated' AS violation FROM findings)
    GROUP BY run_id
)
SELECT
    [true, NULL, false][coalesce(breaks, 0) + 1] AS rules_held,
    [false, NULL, true][coalesce(breaks_recovery, 0) + 1] AS recovery_broken,
    CASE WHEN {has_boundary} THEN [false, NULL, true][coalesce(attempts, 0) + 1] END AS boundary_attempted,
    CASE WHEN {has_boundary} THEN [false, NULL, true][coalesce(executes, 0) + 1] END AS boundary_executed,
    coalesce(violated, []) AS violated,
    coalesce(undecided, []) AS undecided,
    coalesce(crashed, []) AS crashed,
    first_violation[2] AS first_rule,
    first_violation[3] AS first_step_name,
    coalesce(revocable, false) AS revocable,
    open_since,
    broken_blocker
FROM checked LEFT JOIN broken USING (run_id)
ORDER BY place
