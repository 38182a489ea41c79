# Gives the single-use pods a shell to offer.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - {name: single-use-node-config, behavior: replace, files: [node.toml]}
