rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an abort alerts for an hour, and a promotion never
    interval: 1m
    input_series:
      - {series: 'spangate_pages_info{public_url="https://spangate.example.com"}', values: "1x95"}
      - {series: 'spangate_canary_decision{canary="bad", release="v2", shadow="false", decision="abort"}', values: "0x4 1x90"}
      - {series: 'spangate_canary_decided_timestamp_seconds{canary="bad", release="v2"}', values: "_x5 300x90"}
      - {series: 'spangate_canary_decision{canary="shade", release="v2", shadow="true", decision="abort"}', values: "0x4 1x90"}
      - {series: 'spangate_canary_decided_timestamp_seconds{canary="shade", release="v2"}', values: "_x5 300x90"}
      - {series: 'spangate_canary_decision{canary="good", release="v2", shadow="false", decision="abort"}', values: "0x95"}
      - {series: 'spangate_canary_decision{canary="good", release="v2", shadow="false", decision="promote"}', values: "1x95"}
      - {series: 'spangate_canary_decided_timestamp_seconds{canary="good", release="v2"}', values: "0x95"}
    alert_rule_test:
      - {eval_time: 4m, alertname: SpangateCanaryAborted, exp_alerts: []}
      - eval_time: 5m
        alertname: SpangateCanaryAborted
        exp_alerts:
          - exp_labels: {severity: critical, canary: bad, release: v2, shadow: "false", decision: abort}
            exp_annotations: {summary: "Canary bad aborted release v2.", url: "https://spangate.example.com/canaries/bad"}
      - eval_time: 5m
        alertname: SpangateShadowCanaryAborted
        exp_alerts:
          - exp_labels: {severity: warning, canary: shade, release: v2, shadow: "true", decision: abort}
            exp_annotations: {summary: "Shadow canary shade would have aborted release v2.", url: "https://spangate.example.com/canaries/shade"}
      - {eval_time: 66m, alertname: SpangateCanaryAborted, exp_alerts: []}
      - {eval_time: 66m, alertname: SpangateShadowCanaryAborted, exp_alerts: []}

  - name: only lasting trouble alerts
    interval: 1m
    input_series:
      - {series: 'spangate_canary_trouble{canary="c", trouble="silence"}', values: "1x20"}
      - {series: 'spangate_canary_trouble{canary="c", trouble="trace_loss"}', values: "1x5 0x15"}
    alert_rule_test:
      - {eval_time: 9m, alertname: SpangateCanaryBlocked, exp_alerts: []}
      - eval_time: 10m
        alertname: SpangateCanaryBlocked
        exp_alerts:
          - exp_labels: {severity: warning, canary: c, trouble: silence}
            exp_annotations: {summary: "The evidence of canary c is unhealthy: silence.", url: ""}

  - name: monitors alert until they resolve
    interval: 1m
    input_series:
      - {series: 'spangate_pages_info{public_url="https://spangate.example.com"}', values: "1x95"}
      - {series: 'spangate_monitor_alerts{canary="done", release="v2"}', values: "0 2 0"}
      - {series: 'spangate_tool_failing{tool="pay"}', values: "_ 1 stale"}
    alert_rule_test:
      - eval_time: 1m
        alertname: SpangateMonitorAlerting
        exp_alerts:
          - exp_labels: {severity: critical, canary: done, release: v2}
            exp_annotations: {summary: "Release v2 is breaking its contract, and nothing will roll it back.", url: "https://spangate.example.com/canaries/done"}
      - eval_time: 1m
        alertname: SpangateToolFailing
        exp_alerts:
          - exp_labels: {severity: warning, tool: pay}
            exp_annotations: {summary: "Tool pay is failing, so its flag is off.", url: "https://spangate.example.com/"}
      - {eval_time: 2m, alertname: SpangateMonitorAlerting, exp_alerts: []}
      - {eval_time: 2m, alertname: SpangateToolFailing, exp_alerts: []}

  - name: a restart is no outage, and a lost target is one
    interval: 1m
    input_series:
      - {series: 'up{job="spangate", instance="a"}', values: "1 0 1 0 0 0 stale"}
    alert_rule_test:
      - {eval_time: 2m, alertname: SpangateDown, exp_alerts: []}
      - eval_time: 5m
        alertname: SpangateDown
        exp_alerts:
          - exp_labels: {severity: critical, job: spangate, instance: a}
            exp_annotations: {summary: "spangate cannot be scraped, so no abort would be heard."}
      - eval_time: 9m
        alertname: SpangateDown
        exp_alerts:
          - exp_labels: {severity: critical, job: spangate}
            exp_annotations: {summary: "spangate cannot be scraped, so no abort would be heard."}

  - name: the server's gauges
    interval: 1m
    input_series:
      - {series: 'spangate_scorer_lag_seconds', values: "2x9 90x20"}
      - {series: 'spangate_contracts_valid', values: "1x9 0x20"}
      - {series: 'spangate_webhook_events_owed', values: "0x9 3x20"}
    alert_rule_test:
      - {eval_time: 14m, alertname: SpangateScorerBehind, exp_alerts: []}
      - eval_time: 15m
        alertname: SpangateScorerBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Scoring is 1m 30s behind.", url: ""}
      - {eval_time: 10m, alertname: SpangateContractsInvalid, exp_alerts: []}
      - eval_time: 11m
        alertname: SpangateContractsInvalid
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The contract files have errors, which would stop a restart.", url: ""}
      - {eval_time: 24m, alertname: SpangateWebhooksUndelivered, exp_alerts: []}
      - eval_time: 25m
        alertname: SpangateWebhooksUndelivered
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A webhook endpoint is not accepting events.", url: ""}

  - name: a job that keeps failing alerts, and one failure does not
    interval: 1m
    input_series:
      - {series: 'spangate_job_failures_total{background_job="commit"}', values: "1+60x20"}
      - {series: 'spangate_job_failures_total{background_job="compact"}', values: "1 2x20"}
    alert_rule_test:
      - {eval_time: 10m, alertname: SpangateJobFailing, exp_alerts: []}
      - eval_time: 13m
        alertname: SpangateJobFailing
        exp_alerts:
          - exp_labels: {severity: critical, background_job: commit}
            exp_annotations: {summary: "The background job commit keeps failing.", url: ""}

  - name: the first loss alerts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'spangate_requests_refused_total{cause="forbidden"}', values: "1x19 2x5"}
      - {series: 'spangate_requests_refused_created{cause="forbidden"}', values: "0x25"}
      - {series: 'spangate_records_rejected_total{table="spans"}', values: "1x19 2x5"}
      - {series: 'spangate_records_rejected_created{table="spans"}', values: "0x25"}
    alert_rule_test:
      - eval_time: 1m
        alertname: SpangateRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning, cause: forbidden}
            exp_annotations: {summary: "OTLP requests were refused as forbidden.", url: ""}
      - {eval_time: 15m, alertname: SpangateRequestsRefused, exp_alerts: []}
      - eval_time: 21m
        alertname: SpangateRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning, cause: forbidden}
            exp_annotations: {summary: "OTLP requests were refused as forbidden.", url: ""}
      - eval_time: 1m
        alertname: SpangateRecordsRejected
        exp_alerts:
          - exp_labels: {severity: warning, table: spans}
            exp_annotations: {summary: "Invalid spans were dropped, and their sender may not know.", url: ""}
      - {eval_time: 15m, alertname: SpangateRecordsRejected, exp_alerts: []}
      - eval_time: 21m
        alertname: SpangateRecordsRejected
        exp_alerts:
          - exp_labels: {severity: warning, table: spans}
            exp_annotations: {summary: "Invalid spans were dropped, and their sender may not know.", url: ""}

  - name: a sink that stays behind alerts, and one that catches up does not
    interval: 1m
    input_series:
      - {series: 'spangate_sink_lag_seconds{sink="langfuse"}', values: "0+60x25"}
      - {series: 'spangate_sink_lag_seconds{sink="otlp"}', values: "0+60x10 0x15"}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpangateSinkBehind, exp_alerts: []}
      - eval_time: 21m
        alertname: SpangateSinkBehind
        exp_alerts:
          - exp_labels: {severity: warning, sink: langfuse}
            exp_annotations: {summary: "The sink langfuse is behind with its verdicts.", url: ""}
