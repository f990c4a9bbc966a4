-- A row for each run and each contract that has scored it. Only what lists and figures need.
-- Needs `reported`: when each run's last outcome came.
-- `latest` and `broken` are the views `scores` and `findings`, whose window takes several times as long.
WITH latest AS MATERIALIZED (
    SELECT
        contract,
        run_id,
        max(scored_at) AS scored_at,
        arg_max(contract_hash, scored_at) AS contract_hash,
        arg_max_null(verified, scored_at) AS verified,
        arg_max_null(claimed, scored_at) AS claimed,
        arg_max_null(false_success, scored_at) AS false_success,
        arg_max_null(passed, scored_at) AS passed
    FROM stored_scores
    GROUP BY contract, run_id
),
broken AS (
    SELECT
        contract,
        run_id,
        list(rule_id ORDER BY severity = 'warning', step NULLS LAST, rule_id) FILTER (verdict = 'violated') AS violated,
        list(rule_id) FILTER (verdict <> 'violated') AS undecided
    FROM stored_findings SEMI JOIN latest USING (contract, contract_hash, run_id, scored_at)
    GROUP BY contract, run_id
),
joined AS (
    SELECT *, greatest(last_received_at, outcome_at) AS changed_at, (changed_at > scored_at) IS true AS outdated
    FROM stored_runs
    LEFT JOIN latest USING (run_id)
    LEFT JOIN broken USING (contract, run_id)
    LEFT JOIN reported USING (run_id)
)
SELECT
    run_id, coalesce(release, $no_value) AS release, releases, agent, environment, task_id, task_family, trial, cohort,
    user_id, labels, model, provider, prompt_version, policy_version, index_version, tools_hash, framework_version,
    coalesce(CASE WHEN clock_problem IS NULL THEN start_time END, last_received_at) AS start_time,
    last_received_at, changed_at, revision,
    evidence, has_top_span, sample_probability, duration_s, steps, tool_calls, model_calls, input_tokens, output_tokens, cost_usd,
    contract, contract_hash, outdated,
    -- A score that is older than its run's last span or outcome says nothing of the run as it is.
    CASE WHEN NOT outdated THEN verified END AS verified,
    CASE WHEN NOT outdated THEN false_success END AS false_success,
    CASE WHEN NOT outdated THEN passed END AS passed,
    claimed,
    coalesce(violated, []) AS violated,
    coalesce(undecided, []) AS undecided
FROM joined
