apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: node
spec:
  scaleTargetRef: {name: node}
  minReplicaCount: 0
  maxReplicaCount: 10
  pollingInterval: 10
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      authenticationRef: {name: gateway}
      metadata:
        # Name the executors and capabilities of node.toml, and give its `slots` as the target.
        url: https://gateway.taskyard.svc:7421/api/demand?executors=echo&executors=codex&executors=claude
        valueLocation: slots
        targetValue: "1"
        # KEDA 2.17 reads only authMode, and takes one mode. Later ones read authModes first, and use a
        # private CA only in their tls mode, which also wants a client certificate.
        authMode: bearer
        authModes: bearer,tls
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: gateway
spec:
  secretTargetRef:
    - {parameter: token, name: node, key: node_token}
    - {parameter: ca, name: client-tls, key: ca.crt}
    - {parameter: cert, name: client-tls, key: tls.crt}
    - {parameter: key, name: client-tls, key: tls.key}
