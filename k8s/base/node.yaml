# The container `node` has the token and the git credentials. Tasks run in `runner`, which has neither.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node
  labels: {app.kubernetes.io/component: node}
spec:
  # No `replicas`, so that applying this again does not undo `kubectl scale` or an autoscaler.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/component: node}
      annotations:
        kubectl.kubernetes.io/default-container: node
        prometheus.io/scrape: "true"
        prometheus.io/port: "7423"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # node.toml's drain_seconds, and a minute to save and hand back what is still running.
      terminationGracePeriodSeconds: 600
      # No fsGroup: the kubelet would open the node's clones to the tasks' group each time it restarts.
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
            matchLabels: {app.kubernetes.io/component: node}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/component: node}
      initContainers:
        # Anyone can write an emptyDir, so the runner gets only this folder of it, which the node owns.
        - name: state
          image: taskyard-node
          imagePullPolicy: IfNotPresent
          command: [mkdir, -p, -m, "700", /state/node]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
        # A sidecar: it starts before the node and stops after it.
        - name: runner
          image: taskyard-node
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args:
            - runner
            - --socket=/run/taskyard/runner.sock
            - --node-uid=10001
            # All that a task can write besides its own folders. They are cleared for the next.
            - --scratch=/tmp
            - --scratch=/dev/shm
            - --scratch=/dev/mqueue
            - --scratch=/run/taskyard
          startupProbe:
            exec:
              command: [test, -S, /run/taskyard/runner.sock]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 8Gi}
          securityContext:
            runAsUser: 10002
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state/node, subPath: node}
            - {name: socket, mountPath: /run/taskyard}
            - {name: runner-tmp, mountPath: /tmp}
      containers:
        - name: node
          image: taskyard-node
          imagePullPolicy: IfNotPresent
          args: [node]
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: agent-keys}
          env:
            - {name: TASKYARD_NODE_CONFIG, value: /etc/taskyard/config/node.toml}
            - {name: TASKYARD_NODE_STATE_DIR, value: /state/node}
            - {name: TASKYARD_NODE_ISOLATION, value: container}
            - {name: TASKYARD_NODE_RUNNER_SOCKET, value: /run/taskyard/runner.sock}
          ports:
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
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/taskyard/config, readOnly: true}
            - {name: secrets, mountPath: /etc/taskyard/secrets, readOnly: true}
            - {name: git, mountPath: /etc/taskyard/git, readOnly: true}
            - {name: ca, mountPath: /etc/taskyard/tls, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: socket, mountPath: /run/taskyard, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: node-config}}
        - {name: secrets, secret: {secretName: node}}
        - {name: git, secret: {secretName: git}}
        - name: ca
          secret:
            secretName: client-tls
            items: [{key: ca.crt, path: ca.crt}]
        # Outlives a container's restart, with the node's id, clones and unacknowledged results.
        - {name: state, emptyDir: {}}
        - {name: socket, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: tmp, emptyDir: {}}
        - {name: runner-tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: node
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: node}
