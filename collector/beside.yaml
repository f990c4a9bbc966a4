# For otel/opentelemetry-collector-contrib:0.159.0.
# Send to spangate as well as to the backend that you have.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14317", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14318", max_request_body_size: 67108864}

exporters:
  otlp_http/backend:
    endpoint: "${env:BACKEND_ENDPOINT}"
    headers: {Authorization: "Bearer ${env:BACKEND_TOKEN}"}
  otlp_http/spangate:
    endpoint: "${env:SPANGATE_SERVER:-http://127.0.0.1:4318}"
    headers: {Authorization: "Bearer ${env:SPANGATE_ACCESS_SEND_TOKEN}"}
    # The default gives up after five minutes.
    retry_on_failure: {max_elapsed_time: 0s}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/backend]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
    # Apart, so that the backend's samplers and filters cannot hide a forbidden call from spangate.
    traces/spangate: {receivers: [otlp], exporters: [otlp_http/spangate]}
    logs/spangate: {receivers: [otlp], exporters: [otlp_http/spangate]}
