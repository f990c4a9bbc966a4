# Flagger cannot read a hook's token from a Secret, so fill in the variables as you apply this.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: support-agent
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: support-agent}
  service: {port: 8080}
  analysis:
    interval: 30s
    # `rollback` is silent while spangate is down, so failed `rollout` checks roll back instead.
    # Flagger adds them up over the whole rollout: five minutes in all, in one outage or in several.
    threshold: 10
    stepWeight: 10
    maxWeight: 30
    webhooks:
      - name: declare
        type: pre-rollout
        url: http://spangate.spangate.svc:4318/api/flagger/pre-rollout
        metadata:
          token: "${SPANGATE_ACCESS_ADMIN_TOKEN}"
          contract: refund
          environment: production
          # The service.version of the new pods, and of the primary's.
          release: "${RELEASE}"
          baseline: "${BASELINE}"
      - name: not-aborted
        type: rollout
        url: http://spangate.spangate.svc:4318/api/flagger/rollout
        metadata: {token: "${SPANGATE_ACCESS_READ_TOKEN}"}
      - name: healthy
        type: confirm-traffic-increase
        url: http://spangate.spangate.svc:4318/api/flagger/confirm-traffic-increase
        metadata: {token: "${SPANGATE_ACCESS_READ_TOKEN}"}
      - name: promoted
        type: confirm-promotion
        url: http://spangate.spangate.svc:4318/api/flagger/confirm-promotion
        metadata: {token: "${SPANGATE_ACCESS_READ_TOKEN}"}
      - name: aborted
        type: rollback
        url: http://spangate.spangate.svc:4318/api/flagger/rollback
        metadata: {token: "${SPANGATE_ACCESS_READ_TOKEN}"}
      - name: close
        type: post-rollout
        url: http://spangate.spangate.svc:4318/api/flagger/post-rollout
        # Flagger calls this hook only once.
        retries: 3
        metadata: {token: "${SPANGATE_ACCESS_ADMIN_TOKEN}"}
