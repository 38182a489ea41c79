# PostgreSQL, and HTTPS for an S3 store. Add a `to` with their addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scheduler-to-database
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}, {port: 443}]
