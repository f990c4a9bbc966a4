# For Argo Rollouts 1.8 or later. Earlier ones lack consecutiveSuccessLimit, and would promote a canary that holds.
# Both hashes are in the name, so that going back to an old release does not meet its old declaration.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: spangate-watch
spec:
  args:
    - {name: server, value: "http://spangate.spangate.svc:4318"}
    - {name: namespace}
    - {name: rollout}
    - {name: release}
    - {name: baseline}
    - {name: contract}
    - {name: environment}
    - {name: admin-token, valueFrom: {secretKeyRef: {name: spangate-tokens, key: admin}}}
    - {name: read-token, valueFrom: {secretKeyRef: {name: spangate-tokens, key: read}}}
  metrics:
    - name: declare
      # Once only: a POST after an abort starts a new attempt.
      count: 1
      consecutiveErrorLimit: 2
      successCondition: result == "hold" || result == "promote"
      provider:
        web:
          method: POST
          url: "{{args.server}}/api/rollouts/{{args.namespace}}.{{args.rollout}}.{{args.baseline}}.{{args.release}}"
          headers: [{key: Authorization, value: "Bearer {{args.admin-token}}"}]
          jsonBody:
            contract: "{{args.contract}}"
            release: "{{args.release}}"
            baseline: "{{args.baseline}}"
            environment: "{{args.environment}}"
          jsonPath: "{$.action}"
          timeoutSeconds: 5
    - name: watch-start
      # Until `watch` begins. An attempt that ended before this try is a 404, so its abort fails nothing.
      initialDelay: 2s
      interval: 2s
      count: 20
      consecutiveErrorLimit: 30
      successCondition: result == "hold" || result == "promote"
      failureCondition: result == "abort"
      provider:
        web:
          url: "{{args.server}}/api/rollouts/{{args.namespace}}.{{args.rollout}}.{{args.baseline}}.{{args.release}}?ended_within=15"
          headers: [{key: Authorization, value: "Bearer {{args.read-token}}"}]
          jsonPath: "{$.action}"
    - name: watch
      # Longer than the three tries of `declare`, or a retried rollout could read its last attempt's abort.
      initialDelay: 40s
      interval: 5s
      # Five minutes, so that a restart of the server aborts nothing.
      consecutiveErrorLimit: 30
      inconclusiveLimit: 30
      successCondition: result == "hold" || result == "promote"
      failureCondition: result == "abort"
      provider:
        web:
          url: "{{args.server}}/api/rollouts/{{args.namespace}}.{{args.rollout}}.{{args.baseline}}.{{args.release}}"
          headers: [{key: Authorization, value: "Bearer {{args.read-token}}"}]
          jsonPath: "{$.action}"
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: spangate-promotion
spec:
  args:
    - {name: server, value: "http://spangate.spangate.svc:4318"}
    - {name: namespace}
    - {name: rollout}
    - {name: release}
    - {name: baseline}
    - {name: read-token, valueFrom: {secretKeyRef: {name: spangate-tokens, key: read}}}
  metrics:
    - name: promoted
      # As for `watch`: the last attempt may have been promoted.
      initialDelay: 40s
      interval: 30s
      # A hold is inconclusive, for up to 24 hours.
      count: 2880
      inconclusiveLimit: 2880
      # Without this, reaching `count` is a success. Above 1, because some versions take an empty 200 for one.
      consecutiveSuccessLimit: 3
      consecutiveErrorLimit: 30
      successCondition: result == "promote"
      failureCondition: result == "abort"
      provider:
        web:
          url: "{{args.server}}/api/rollouts/{{args.namespace}}.{{args.rollout}}.{{args.baseline}}.{{args.release}}"
          headers: [{key: Authorization, value: "Bearer {{args.read-token}}"}]
          jsonPath: "{$.action}"
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: spangate-close
spec:
  args:
    - {name: server, value: "http://spangate.spangate.svc:4318"}
    - {name: namespace}
    - {name: rollout}
    - {name: release}
    - {name: baseline}
    - {name: admin-token, valueFrom: {secretKeyRef: {name: spangate-tokens, key: admin}}}
  metrics:
    - name: close
      count: 1
      consecutiveErrorLimit: 30
      # A canary still holds here only if a person skipped the promotion step.
      successCondition: result == "hold" || result == "promote"
      provider:
        web:
          method: POST
          url: "{{args.server}}/api/rollouts/{{args.namespace}}.{{args.rollout}}.{{args.baseline}}.{{args.release}}/close"
          headers: [{key: Authorization, value: "Bearer {{args.admin-token}}"}]
          jsonPath: "{$.action}"
