# The base's server becomes the gate. It keeps its Service, so controllers need no change, and needs no volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spangate
spec:
  template:
    spec:
      containers:
        - name: spangate
          args: [serve, --host, 0.0.0.0, --role, gate, --rules, /etc/spangate/rules]
          envFrom:
            - configMapRef: {name: spangate-s3}
            - secretRef: {name: spangate-s3}
      volumes:
        - {name: store, persistentVolumeClaim: null, emptyDir: {}}
---
$patch: delete
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: spangate-store
