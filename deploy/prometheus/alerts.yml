groups:
  - name: spangate-decisions
    rules:
      - alert: SpangateCanaryAborted
        # An abort is final, so without a time limit this would never resolve.
        expr: |
          spangate_canary_decision{decision="abort", shadow="false"} == 1
          and ignoring (decision, shadow) time() - spangate_canary_decided_timestamp_seconds < 3600
        labels: {severity: critical}
        annotations:
          summary: "Canary {{ $labels.canary }} aborted release {{ $labels.release }}."
          # Empty unless the server has a `public_url`.
          url: &canary-page >-
            {{ with printf "spangate_pages_info{instance='%s'}" $labels.instance | query -}}
            {{ . | first | label "public_url" }}/canaries/{{ $labels.canary }}{{ end }}
      - alert: SpangateShadowCanaryAborted
        expr: |
          spangate_canary_decision{decision="abort", shadow="true"} == 1
          and ignoring (decision, shadow) time() - spangate_canary_decided_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "Shadow canary {{ $labels.canary }} would have aborted release {{ $labels.release }}."
          url: *canary-page
      - alert: SpangateCanaryBlocked
        expr: spangate_canary_trouble == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The evidence of canary {{ $labels.canary }} is unhealthy: {{ $labels.trouble }}."
          url: *canary-page
      - alert: SpangateMonitorAlerting
        expr: spangate_monitor_alerts > 0
        labels: {severity: critical}
        annotations:
          summary: "Release {{ $labels.release }} is breaking its contract, and nothing will roll it back."
          url: *canary-page
      - alert: SpangateToolFailing
        expr: spangate_tool_failing == 1
        labels: {severity: warning}
        annotations:
          summary: "Tool {{ $labels.tool }} is failing, so its flag is off."
          url: &home-page >-
            {{ with printf "spangate_pages_info{instance='%s'}" $labels.instance | query -}}
            {{ . | first | label "public_url" }}/{{ end }}

  - name: spangate-pipeline
    rules:
      - alert: SpangateDown
        expr: up{job="spangate"} == 0 or absent(up{job="spangate"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "spangate cannot be scraped, so no abort would be heard."
      - alert: SpangateScorerBehind
        expr: spangate_scorer_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Scoring is {{ $value | humanizeDuration }} behind."
          url: *home-page
      - alert: SpangateJobFailing
        # The window outlasts the slowest job's interval, and `for` outlasts the window, so one failure is no alert.
        expr: increase(spangate_job_failures_total[11m]) > 0
        for: 12m
        labels: {severity: critical}
        annotations:
          summary: "The background job {{ $labels.background_job }} keeps failing."
          url: *home-page
      - alert: SpangateRequestsRefused
        # A counter appears with its first count, which increase() misses.
        expr: |
          increase(spangate_requests_refused_total[10m]) > 0
          or (spangate_requests_refused_total > 0 and time() - spangate_requests_refused_created < 600)
        labels: {severity: warning}
        annotations:
          summary: "OTLP requests were refused as {{ $labels.cause }}."
          url: *home-page
      - alert: SpangateRecordsRejected
        expr: |
          increase(spangate_records_rejected_total[10m]) > 0
          or (spangate_records_rejected_total > 0 and time() - spangate_records_rejected_created < 600)
        labels: {severity: warning}
        annotations:
          summary: "Invalid {{ $labels.table }} were dropped, and their sender may not know."
          url: *home-page
      - alert: SpangateContractsInvalid
        expr: spangate_contracts_valid == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The contract files have errors, which would stop a restart."
          url: *home-page
      - alert: SpangateWebhooksUndelivered
        expr: spangate_webhook_events_owed > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A webhook endpoint is not accepting events."
          url: *home-page
      - alert: SpangateSinkBehind
        expr: spangate_sink_lag_seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} is behind with its verdicts."
          url: *home-page
