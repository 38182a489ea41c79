# For a database of your own: `taskyard k8s secrets --database FILE`. Set the images and edit node.toml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: taskyard
resources:
  - ../../base
  - network-policy.yaml
# components:
#   - ../../components/keda
#   - ../../components/expose
#   - ../../components/single-use
images:
  - {name: taskyard, newName: registry.example.com/taskyard, newTag: 0.1.0}
  - {name: taskyard-node, newName: registry.example.com/taskyard-node, newTag: 0.1.0}
configMapGenerator:
  - name: node-config
    behavior: replace
    files: [node.toml]
patches:
  - path: resources.yaml
