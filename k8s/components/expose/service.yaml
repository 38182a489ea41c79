# TCP all the way, so TLS ends at the gateway and no proxy cuts a node's long stream.
apiVersion: v1
kind: Service
metadata:
  name: gateway-external
spec:
  type: LoadBalancer
  # loadBalancerSourceRanges: [203.0.113.0/24]
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: https, port: 7421, targetPort: https}
