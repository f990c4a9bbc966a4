# For otel/opentelemetry-collector-contrib:0.165.0.
# Write to files, for `spangate ingest` to read later.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14317", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:COLLECTOR_HOST:-127.0.0.1}:14318", max_request_body_size: 67108864}

exporters:
  # Without `append`, a restart empties the file.
  file/traces:
    path: "${env:COLLECTOR_DATA:-/var/lib/otelcol}/capture/traces.jsonl"
    format: json
    append: true
    create_directory: true
  file/logs:
    path: "${env:COLLECTOR_DATA:-/var/lib/otelcol}/capture/logs.jsonl"
    format: json
    append: true
    create_directory: true
  # spangate reads no metrics, and an SDK with one endpoint for every signal logs an error if they are refused.
  nop:

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [file/traces]}
    logs: {receivers: [otlp], exporters: [file/logs]}
    metrics: {receivers: [otlp], exporters: [nop]}
