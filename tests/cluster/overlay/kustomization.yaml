# Laid over the dev overlay once that has run as it is.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - outside.yaml
configMapGenerator:
  - {name: node-config, behavior: replace, files: [node.toml]}
