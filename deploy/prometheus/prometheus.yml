global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: spangate
    authorization: {credentials_file: read-token}
    static_configs:
      - targets: ["spangate.spangate.svc:4318"]
    # The scaled layout's receivers, each by its own address. In the base layout this name finds none.
    dns_sd_configs:
      - {names: [spangate-receiver-pods.spangate.svc.cluster.local], type: A, port: 4318}

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
