# For otel/opentelemetry-collector-contrib:0.165.0.
# A Collector in front of spangate. Its queue is on disk, so spans outlive an outage of either.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14317", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14318", max_request_body_size: 67108864}

extensions:
  file_storage:
    directory: "${env:COLLECTOR_DATA:-/var/lib/otelcol}/queue"
    create_directory: true
    # The sender has been told that these spans are safe.
    fsync: true

exporters:
  otlp_http/spangate:
    endpoint: "${env:SPANGATE_SERVER:-http://127.0.0.1:4318}"
    headers: {Authorization: "Bearer ${env:SPANGATE_ACCESS_SEND_TOKEN}"}
    # Each batch backs off by itself. The default pauses for up to 45 seconds, which spreads a run's spans over more
    # than a canary's `settle`, and gives up after five minutes.
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}
    sending_queue: {storage: file_storage, queue_size: 10000}
  # spangate reads no metrics, and an SDK with one endpoint for every signal logs an error if they are refused.
  nop:

service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/spangate]}
    logs: {receivers: [otlp], exporters: [otlp_http/spangate]}
    metrics: {receivers: [otlp], exporters: [nop]}
