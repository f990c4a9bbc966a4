apiVersion: apps/v1
kind: Deployment
metadata:
  name: spangate
spec:
  # One server decides for a store, so an update must stop the old pod first.
  replicas: 1
  strategy: {type: Recreate}
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named spangate would add variables with the settings' prefix.
      enableServiceLinks: false
      # The server commits and scores what it has acknowledged before it exits.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spangate
          image: spangate
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
          env:
            - name: SPANGATE_ACCESS_SEND_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: send}}
            - name: SPANGATE_ACCESS_REPORT_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: report}}
            - name: SPANGATE_ACCESS_READ_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: read}}
            - name: SPANGATE_ACCESS_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: admin}}
          # After a crash the server replays its log before it listens.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/spangate}
            - {name: rules, mountPath: /etc/spangate/rules, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: store, persistentVolumeClaim: {claimName: spangate-store}}
        - {name: rules, configMap: {name: spangate-rules}}
        - {name: tmp, emptyDir: {}}
