# For otel/opentelemetry-collector-contrib:0.159.0.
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
    # The default gives up after five minutes.
    retry_on_failure: {max_elapsed_time: 0s}
    sending_queue: {storage: file_storage, queue_size: 10000}

service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/spangate]}
    logs: {receivers: [otlp], exporters: [otlp_http/spangate]}
