apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  template:
    spec:
      containers:
        - name: gateway
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  template:
    spec:
      containers:
        - name: scheduler
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
# The runner holds the agents and all that they build and test: size it for one of your tasks.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node
spec:
  template:
    spec:
      initContainers:
        # Named so that it keeps its place before the runner.
        - name: state
        - name: runner
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 20Gi}
      containers:
        - name: node
          resources:
            requests: {cpu: 250m, memory: 512Mi}
