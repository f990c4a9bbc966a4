-- A row for each run and each contract that has scored it, the newest first. Only what lists and figures need.
-- Needs `reported`: when each run's last outcome came.
WITH broken AS (
    SELECT
        contract,
        run_id,
        list(rule_id ORDER BY severity = 'warning', step NULLS LAST, rule_id) FILTER (verdict = 'violated') AS violated,
        list(rule_id) FILTER (verdict <> 'violated') AS undecided
    FROM findings
    GROUP BY contract, run_id
),
joined AS (
    SELECT *, greatest(last_received_at, outcome_at) AS changed_at, (changed_at > scored_at) IS true AS outdated
    FROM stored_runs
    LEFT JOIN scores USING (run_id)
    LEFT JOIN broken USING (contract, run_id)
    LEFT JOIN reported USING (run_id)
)
SELECT
    run_id, coalesce(release, $no_value) AS release, releases, agent, environment, task_id, task_family, trial, cohort,
    user_id, labels, model, provider, prompt_version, policy_version, index_version, tools_hash, framework_version,
    coalesce(start_time, last_received_at) AS start_time, last_received_at, changed_at, revision,
    evidence, has_top_span, duration_s, steps, tool_calls, model_calls, input_tokens, output_tokens, cost_usd,
    contract, contract_hash, outdated,
    -- A score that is older than its run's last span or outcome says nothing of the run as it is.
    CASE WHEN NOT outdated THEN verified END AS verified,
    CASE WHEN NOT outdated THEN false_success END AS false_success,
    CASE WHEN NOT outdated THEN passed END AS passed,
    claimed,
    coalesce(violated, []) AS violated,
    coalesce(undecided, []) AS undecided
FROM joined
ORDER BY coalesce(start_time, last_received_at) DESC, run_id, contract
