apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spangate
resources: [deployment.yaml, service.yaml, volume.yaml]
labels:
  - pairs: {app.kubernetes.io/name: spangate}
    includeSelectors: true
images:
  - {name: spangate, newTag: 0.2.0}
configMapGenerator:
  - name: spangate-rules
    files: [rules/refund.yaml]
    # The server reloads its contracts, so a change need not replace the pod.
    options: {disableNameSuffixHash: true}
