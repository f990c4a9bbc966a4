apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: spangate-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
