# For nodes and clients outside the cluster. Name the address with `taskyard k8s secrets --host NAME`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
