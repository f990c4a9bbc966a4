# Receivers and one gate on an S3 store. docs/scaling.md says which secrets to create first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spangate
resources: [../base, receivers.yaml]
patches:
  - path: gate.yaml
images:
  - {name: spangate, newTag: 0.2.0}
configMapGenerator:
  - name: spangate-s3
    literals:
      - SPANGATE_STORE=s3://my-bucket/spangate
      - AWS_REGION=us-east-1
