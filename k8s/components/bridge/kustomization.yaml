# A bridge to one repository on GitHub or Gitea. Your overlay patches the Deployment's `args`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - bridge.yaml
