"""The tables and columns of format 1, whose marker lists none. Every file has these, or it is damaged."""

_COLUMNS = {
    "spans": "trace_id span_id parent_span_id name kind start_time end_time start_unix_nano end_unix_nano status "
    "status_message attributes events links flags trace_state dropped_attributes dropped_events "
    "dropped_links resource scope_name scope_version received_at",
    "logs": "trace_id span_id event_name time time_unix_nano position severity body attributes "
    "dropped_attributes resource scope_name scope_version received_at",
    "runs": "run_id conversation_id user_id agent release environment task_id task_family trial cohort labels "
    "keys start_time end_time duration_s steps model_calls tool_calls tool_errors input_tokens "
    "output_tokens cost_usd final_answer claimed_success abandoned corrected queue_time_s evidence "
    "evidence_gap model provider prompt_version policy_version index_version tools_hash framework "
    "framework_version dialect scenario_set_version environment_snapshot incident_link retention_class "
    "tool_definitions has_top_span release_on_span origin releases declared_steps trace_ids links "
    "last_received_at revision sampled_at remembered",
    "steps": "run_id step kind name arguments result status error_type error_message start_time end_time "
    "trace_id span_id call_id acting_agent source user_input input_tokens output_tokens cost_usd "
    "idempotency_key retry_of requested_by ended_before approver decision",
    "sampled": "run_id conversation_id user_id agent release environment task_id task_family trial cohort labels "
    "keys start_time end_time duration_s steps model_calls tool_calls tool_errors input_tokens "
    "output_tokens cost_usd final_answer claimed_success abandoned corrected queue_time_s evidence "
    "evidence_gap model provider prompt_version policy_version index_version tools_hash framework "
    "framework_version dialect scenario_set_version environment_snapshot incident_link retention_class "
    "tool_definitions has_top_span release_on_span origin releases declared_steps trace_ids links "
    "last_received_at revision sampled_at remembered outline fingerprints",
    "gaps": "conversation_id start_time",
    "outcomes": "outcome_id run_id key check_name passed observed_at received_at effect expected observed source "
    "for_release",
    "findings": "contract contract_hash contract_version evaluator_version scored_at run_id rule_id severity "
    "verdict step span_id reason executed crashed",
    "scores": "contract contract_hash contract_version evaluator_version scored_at run_id verified claimed "
    "false_success passed",
    "decisions": "time contract contract_hash release baseline decision inputs report",
    "canary_events": "time sequence canary event detail",
    "verdicts": "run_id judge judge_version judge_hash model served_model content_hash judged_at passed correct "
    "grounded reason cited_steps input_tokens output_tokens cost_usd",
    "labels": "run_id judge reviewer labelled_at passed note disagrees_with prompted",
}
COLUMNS = {table: frozenset(names.split()) for table, names in _COLUMNS.items()}
