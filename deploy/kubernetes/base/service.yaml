apiVersion: v1
kind: Service
metadata:
  name: spangate
spec:
  # A server with a full disk is not ready, but controllers must still hear of its aborts.
  publishNotReadyAddresses: true
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: http, port: 4318, targetPort: http}
