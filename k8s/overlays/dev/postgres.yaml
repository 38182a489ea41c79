apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app.kubernetes.io/component: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/component: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: docker.io/library/postgres:17-bookworm
          # Made under another name first, so that an interrupted start leaves no half of a database.
          command:
            - sh
            - -ec
            - |
              if [ ! -d /data/current ]; then
                rm -rf /data/new
                initdb -D /data/new -E UTF8 --locale C --auth scram-sha-256 --pwfile /etc/database/password
                mv /data/new /data/current
              fi
              chmod 700 /data/current
              exec postgres -D /data/current -c listen_addresses='*' -c hba_file=/etc/postgres/pg_hba.conf \
                -c ssl=on -c ssl_cert_file=/etc/tls/tls.crt -c ssl_key_file=/etc/tls/tls.key
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --quiet]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/postgres, readOnly: true}
            - {name: database, mountPath: /etc/database, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: socket, mountPath: /var/run/postgresql}
      volumes:
        - {name: config, configMap: {name: postgres}}
        - {name: database, secret: {secretName: database}}
        - {name: tls, secret: {secretName: postgres-tls, defaultMode: 0440}}
        - {name: socket, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/component: postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scheduler-to-database
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: postgres}
      ports: [{port: 5432}]
