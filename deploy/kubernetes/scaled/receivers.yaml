apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spangate-receiver
spec:
  replicas: 3
  serviceName: spangate-receiver
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: spangate-receiver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spangate-receiver}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A receiver commits its log and takes itself off the gate's list before it exits.
      terminationGracePeriodSeconds: 120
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
          args: [serve, --host, 0.0.0.0, --role, receiver, --log-dir, /var/lib/spangate/log]
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
          envFrom:
            - configMapRef: {name: spangate-s3}
            - secretRef: {name: spangate-s3}
          env:
            - name: SPANGATE_ACCESS_SEND_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: send}}
            - name: SPANGATE_ACCESS_REPORT_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: report}}
            - name: SPANGATE_ACCESS_READ_TOKEN
              valueFrom: {secretKeyRef: {name: spangate-tokens, key: read}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /readyz: when S3 falters every receiver fails that at once, though their logs still have room.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: log, mountPath: /var/lib/spangate}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: log}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: spangate-receiver
spec:
  selector: {app.kubernetes.io/name: spangate-receiver}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: http, port: 4318, targetPort: http}
---
# For Prometheus, which must scrape every receiver, and not whichever the Service above picks.
apiVersion: v1
kind: Service
metadata:
  name: spangate-receiver-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: spangate-receiver}
  ports:
    - {name: http, port: 4318, targetPort: http}
