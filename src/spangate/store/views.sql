-- What users query. The stored_ views are the files as they are, repeats and old scorings included.

CREATE OR REPLACE VIEW spans AS
FROM stored_spans
QUALIFY row_number() OVER (PARTITION BY trace_id, span_id ORDER BY received_at) = 1;

CREATE OR REPLACE VIEW logs AS
SELECT * EXCLUDE (position)
FROM stored_logs
QUALIFY row_number() OVER (
    PARTITION BY trace_id, span_id, time_unix_nano, event_name, body, attributes::VARCHAR, resource::VARCHAR
    ORDER BY received_at
) = 1;

CREATE OR REPLACE VIEW runs AS
SELECT
    * EXCLUDE (
        has_top_span, release_on_span, origin, releases, declared_steps, links, revision, remembered, restarted_at,
        evaluation_results, unread_shapes
    )
    REPLACE (tool_definitions::JSON AS tool_definitions, coalesce(given_run_id, run_id) AS given_run_id)
FROM stored_runs;

CREATE OR REPLACE VIEW evaluations AS
SELECT run_id, unnest(evaluation_results, recursive := true)
FROM stored_runs;

CREATE OR REPLACE VIEW steps AS
SELECT * REPLACE (arguments::JSON AS arguments)
FROM stored_steps;

-- outcomes.sql defines what these two read.
CREATE OR REPLACE VIEW outcome_history AS
SELECT
    run_id, check_name, passed, observed_at, effect, expected::JSON AS expected, observed::JSON AS observed,
    source, key, for_release, received_at, outcome_id, given_run_id
FROM stored_matched_outcomes;

CREATE OR REPLACE VIEW outcomes AS
SELECT
    run_id, check_name, passed, observed_at, effect, expected::JSON AS expected, observed::JSON AS observed,
    source, key, for_release, received_at, given_run_id
FROM stored_counted_outcomes;

-- A trace is scored under its own id until its eval.run.id arrives; such a run is gone afterwards.
CREATE OR REPLACE VIEW scores AS
FROM stored_scores SEMI JOIN stored_runs USING (run_id)
QUALIFY row_number() OVER (PARTITION BY contract, run_id ORDER BY scored_at DESC) = 1;

CREATE OR REPLACE VIEW findings AS
FROM stored_findings SEMI JOIN scores USING (contract, contract_hash, run_id, scored_at);

CREATE OR REPLACE VIEW canary_events AS
SELECT * REPLACE (detail::JSON AS detail)
FROM stored_canary_events;

CREATE OR REPLACE VIEW decisions AS
SELECT * REPLACE (inputs::JSON AS inputs, report::JSON AS report)
FROM stored_decisions;

CREATE OR REPLACE VIEW verdicts AS
FROM stored_verdicts
QUALIFY row_number() OVER (PARTITION BY judge, run_id ORDER BY judged_at DESC) = 1;

-- A label without `passed` withdraws its reviewer's earlier one.
CREATE OR REPLACE VIEW labels AS
FROM stored_labels
QUALIFY row_number() OVER (PARTITION BY judge, run_id, reviewer ORDER BY labelled_at DESC) = 1 AND passed IS NOT NULL;
