# The git server, the model and the client.
apiVersion: v1
kind: Pod
metadata:
  name: outside
  labels: {app.kubernetes.io/component: outside}
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: outside
      image: taskyard-node
      imagePullPolicy: IfNotPresent
      command: [tini, --, /opt/taskyard/bin/python, /code/servers.py]
      envFrom:
        - secretRef: {name: agent-keys}
      env:
        - {name: PYTHONPATH, value: /support}
        - {name: TASKYARD_HOME, value: /etc/taskyard}
        - {name: TASKYARD_ADDRESS, value: "gateway:7420"}
        - {name: TASKYARD_TLS_CA, value: /etc/taskyard/tls/ca.crt}
      readinessProbe:
        tcpSocket: {port: 8443}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: code, mountPath: /code}
        - {name: support, mountPath: /support/tests/support}
        - {name: outside, mountPath: /etc/outside}
        - {name: secrets, mountPath: /etc/taskyard/secrets}
        - {name: tls, mountPath: /etc/taskyard/tls}
  volumes:
    - {name: code, configMap: {name: outside}}
    - {name: support, configMap: {name: outside}}
    - {name: outside, secret: {secretName: outside}}
    - {name: secrets, secret: {secretName: scheduler}}
    - {name: tls, secret: {secretName: client-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: outside
spec:
  selector: {app.kubernetes.io/component: outside}
  ports:
    - {name: git, port: 8443}
    - {name: model, port: 8000}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outside
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: outside}
  ingress: [{}]
  egress: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-outside
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: outside}
