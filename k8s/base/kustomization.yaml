# Not complete without a database: apply an overlay. docs/how-to/kubernetes.md explains both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: taskyard
resources:
  - namespace.yaml
  - gateway.yaml
  - scheduler.yaml
  - node.yaml
  - network-policies.yaml
configMapGenerator:
  - name: node-config
    files: [node.toml]
  # Any setting, for the three services. An overlay adds to it with `behavior: merge`.
  - name: settings
    literals:
      - TASKYARD_HOME=/etc/taskyard
      - TASKYARD_ADDRESS=gateway:7420
      - TASKYARD_TLS_CA=/etc/taskyard/tls/ca.crt
      - TASKYARD_METRICS_LISTEN=0.0.0.0:7423
      - TASKYARD_HEALTH_LISTEN=0.0.0.0:7424
labels:
  - pairs: {app.kubernetes.io/name: taskyard}
    includeSelectors: false
    includeTemplates: true
