apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: support-agent
spec:
  replicas: 10
  # Going back to one of these skips the steps and the analysis, so an emergency undo waits for no canary.
  # Argo counts aborted revisions too, so name the one that you want: `undo --to-revision=N`.
  rollbackWindow: {revisions: 3}
  revisionHistoryLimit: 5
  selector:
    matchLabels: {app: support-agent}
  template:
    metadata:
      labels: {app: support-agent}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: registry.example.com/support-agent:v2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: RELEASE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['rollouts-pod-template-hash']"}}
            - name: SEND_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: send}}
            - {name: OTEL_SERVICE_NAME, value: support-agent}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "service.version=$(RELEASE),deployment.environment.name=production"}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://spangate.spangate.svc:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, value: "authorization=Bearer%20$(SEND_TOKEN)"}
  strategy:
    canary:
      analysis:
        templates: [{templateName: spangate-watch}]
        args:
          - &namespace {name: namespace, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          - &rollout {name: rollout, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - &release {name: release, valueFrom: {podTemplateHashValue: Latest}}
          - &baseline {name: baseline, valueFrom: {podTemplateHashValue: Stable}}
          - {name: contract, value: refund}
          - {name: environment, value: production}
      steps:
        - setWeight: 10
        - pause: {duration: 10m}
        - setWeight: 30
        - analysis:
            templates: [{templateName: spangate-promotion}]
            args: [*namespace, *rollout, *release, *baseline]
        # A promoted canary can still abort, until it is closed.
        - setWeight: 60
        - pause: {duration: 10m}
        - analysis:
            templates: [{templateName: spangate-close}]
            args: [*namespace, *rollout, *release, *baseline]
