apiVersion: apps/v1
kind: Deployment
metadata:
  name: bridge
  labels: {app.kubernetes.io/component: bridge}
spec:
  # One works at a time. Another, as during a rollout, stands by.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: bridge}
  template:
    metadata:
      labels: {app.kubernetes.io/component: bridge}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          # The image that has git.
          image: taskyard-node
          imagePullPolicy: IfNotPresent
          args: [bridge, github, OWNER/NAME, --token-file, /etc/taskyard/secrets/forge]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: HOME, value: /tmp}
            - {name: TASKYARD_TLS_CERT, value: /etc/taskyard/tls/tls.crt}
            - {name: TASKYARD_TLS_KEY, value: /etc/taskyard/tls/tls.key}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/taskyard/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/taskyard/tls, readOnly: true}
            # It holds the bridge's copy of the repository.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: secrets, secret: {secretName: bridge}}
        - {name: tls, secret: {secretName: client-tls}}
        - {name: tmp, emptyDir: {}}
---
# It runs no task's code, and a forge is often on a private network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bridge
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: bridge}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}]
