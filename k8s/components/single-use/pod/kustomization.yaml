# Gives the Job the node Deployment's pod. Apart from ../once.yaml, since replacements run after patches.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - job.yaml
replacements:
  - source: {kind: Deployment, name: node, fieldPath: spec.template.spec}
    targets:
      - select: {kind: Job, name: single-use-node}
        fieldPaths: [spec.template.spec]
