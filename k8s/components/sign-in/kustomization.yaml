# Lets the gateways reach an OpenID Connect provider. Your overlay adds the provider's settings.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
