# Pods that each run one task and end, for work that is not trusted: `taskyard run --needs single-use`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - pod
configMapGenerator:
  - name: single-use-node-config
    files: [node.toml]
patches:
  - path: once.yaml
