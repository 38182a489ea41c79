apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  labels: {app.kubernetes.io/component: scheduler}
spec:
  replicas: 2
  # Gateways must find a new pod in DNS before the last one that they know is replaced.
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7423"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10000
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
      containers:
        - name: scheduler
          image: taskyard
          imagePullPolicy: IfNotPresent
          args: [scheduler]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: TASKYARD_SCHEDULER_LISTEN, value: "0.0.0.0:7422"}
            - {name: TASKYARD_TLS_CERT, value: /etc/taskyard/tls/tls.crt}
            - {name: TASKYARD_TLS_KEY, value: /etc/taskyard/tls/tls.key}
            - {name: TASKYARD_TLS_CLIENT_AUTH, value: "true"}
          ports:
            - {name: link, containerPort: 7422}
            - {name: metrics, containerPort: 7423}
          startupProbe:
            grpc: {port: 7424}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 7424, service: readiness}
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7424}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/taskyard/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/taskyard/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          projected:
            sources:
              - secret: {name: scheduler}
              - secret: {name: database}
        - {name: tls, secret: {secretName: scheduler-tls}}
        - {name: tmp, emptyDir: {}}
---
# Headless, so that each gateway reaches every scheduler and follows the one that leads.
apiVersion: v1
kind: Service
metadata:
  name: scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: scheduler}
  ports:
    - {name: link, port: 7422, targetPort: link}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
