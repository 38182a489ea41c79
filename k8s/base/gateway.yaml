apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  labels: {app.kubernetes.io/component: gateway}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7423"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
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
            matchLabels: {app.kubernetes.io/component: gateway}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
      containers:
        - name: gateway
          image: taskyard
          imagePullPolicy: IfNotPresent
          args: [gateway]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: TASKYARD_GATEWAY_LISTEN, value: "0.0.0.0:7420"}
            - {name: TASKYARD_HTTP_LISTEN, value: "0.0.0.0:7421"}
            - {name: TASKYARD_SCHEDULERS, value: "scheduler:7422"}
            # After SIGTERM it serves on until the Service has stopped sending it new connections.
            - {name: TASKYARD_DRAIN_SECONDS, value: "3"}
            - {name: TASKYARD_TLS_CERT, value: /etc/taskyard/tls/tls.crt}
            - {name: TASKYARD_TLS_KEY, value: /etc/taskyard/tls/tls.key}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: https, containerPort: 7421}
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
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/taskyard/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/taskyard/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: secrets, secret: {secretName: gateway}}
        - {name: tls, secret: {secretName: gateway-tls}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: https, port: 7421, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
