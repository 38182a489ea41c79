# For a laptop's cluster: locally built images, and one PostgreSQL pod with no backup.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: taskyard
resources:
  - ../../base
  - postgres.yaml
configMapGenerator:
  - name: postgres
    files: [pg_hba.conf]
