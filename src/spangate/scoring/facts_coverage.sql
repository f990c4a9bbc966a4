-- What the evidence checks need to know of a run's steps.
WITH examined AS (
    SELECT
        run_id, [{counts}]::INTEGER[] AS examined_calls,
        list(DISTINCT name) FILTER (source = 'messages' AND status = 'ok') AS untraced_tools
    FROM {step}
    WHERE kind IN ('tool', 'handoff')
    GROUP BY run_id
),
reused AS (
    SELECT run_id, list(DISTINCT rule_id) AS reused_approvals FROM ({reuses}) GROUP BY run_id
),
-- What the run was asked: the user's words or, if those were not recorded, the calls that it made.
asked AS (
    SELECT run_id, coalesce(
        bit_xor(hash(user_input)) FILTER (user_input IS NOT NULL),
        bit_xor(hash(step, name, arguments)) FILTER (arguments IS NOT NULL)
    ) AS request
    FROM steps SEMI JOIN (FROM runs WHERE task_id IS NULL) USING (run_id)
    GROUP BY run_id
)
SELECT
    run_id,
    coalesce(examined_calls, [{zeros}]::INTEGER[]) AS examined_calls,
    coalesce(untraced_tools, []) AS untraced_tools,
    coalesce(reused_approvals, []) AS reused_approvals,
    -- The supported_claim rules whose claim an answer makes.
    list_filter([{claims}]::VARCHAR[], lambda rule_id: rule_id NOTNULL) AS claims_made,
    -- Those of the contract's tools that the model was offered.
    list_filter({names}, lambda tool: contains(tool_definitions, '"name":' || to_json(tool) || ',')) AS offered_tools,
    CASE WHEN request IS NOT NULL THEN [request, hash(user_id)] END AS request_hash
FROM runs LEFT JOIN examined USING (run_id) LEFT JOIN reused USING (run_id) LEFT JOIN asked USING (run_id)
