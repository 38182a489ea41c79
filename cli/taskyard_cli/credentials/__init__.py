"""The certificates and Kubernetes Secrets that `certs` and `k8s` make."""
