# A Deployment would restart the container in the same pod, with all that the last task left.
apiVersion: batch/v1
kind: Job
metadata:
  name: single-use-node
spec:
  # How many pods wait for a task or run one. Each that ends is replaced, without end.
  parallelism: 2
  completions: 1000000000
  backoffLimit: 1000000000
  template:
    metadata:
      labels:
        app.kubernetes.io/name: taskyard
        app.kubernetes.io/component: single-use-node
    spec: {}
