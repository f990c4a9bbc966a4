# A Collector in front of spangate. Its queue is on disk, so spans outlive an outage of either.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "127.0.0.1:14317", max_recv_msg_size_mib: 64}
      http: {endpoint: "127.0.0.1:14318", max_request_body_size: 67108864}

extensions:
  file_storage:
    directory: /var/lib/otelcol/queue
    create_directory: true

exporters:
  otlp_http/spangate:
    endpoint: http://127.0.0.1:4318
    retry_on_failure: {max_elapsed_time: 0s}
    sending_queue: {storage: file_storage, queue_size: 10000}

service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/spangate]}
    logs: {receivers: [otlp], exporters: [otlp_http/spangate]}
