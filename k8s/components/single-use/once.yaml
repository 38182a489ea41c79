apiVersion: batch/v1
kind: Job
metadata:
  name: single-use-node
spec:
  template:
    spec:
      restartPolicy: Never
      topologySpreadConstraints: null
      containers:
        - name: node
          args: [node, --once]
      volumes:
        - {name: config, configMap: {name: single-use-node-config}}
