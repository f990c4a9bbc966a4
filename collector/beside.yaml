# For otel/opentelemetry-collector-contrib:0.165.0.
# Send to spangate as well as to the backend that you have.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14317", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14318", max_request_body_size: 67108864}

processors:
  # It passes each request on as it is, and keeps errors from the sender. Otherwise, once spangate's queue is full, the
  # sender would be told to retry, and the backend would get the same spans again.
  batch/spangate: {timeout: 0s}

exporters:
  otlp_http/backend:
    endpoint: "${env:BACKEND_ENDPOINT}"
    headers: {Authorization: "Bearer ${env:BACKEND_TOKEN}"}
  otlp_http/spangate:
    endpoint: "${env:SPANGATE_SERVER:-http://127.0.0.1:4318}"
    headers: {Authorization: "Bearer ${env:SPANGATE_ACCESS_SEND_TOKEN}"}
    # Each batch backs off by itself. The default pauses for up to 45 seconds, which spreads a run's spans over more
    # than a canary's `settle`, and gives up after five minutes.
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}
    # 256 MiB, in memory. What does not fit is dropped for spangate only, and logged.
    sending_queue: {sizer: bytes, queue_size: 268435456}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/backend]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
    # Apart, so that the backend's samplers and filters cannot hide a forbidden call from spangate.
    traces/spangate: {receivers: [otlp], processors: [batch/spangate], exporters: [otlp_http/spangate]}
    logs/spangate: {receivers: [otlp], processors: [batch/spangate], exporters: [otlp_http/spangate]}
