# kubesched as a second scheduler, for pods with `schedulerName: kubesched`.
# See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - rbac.yaml
  - deployment.yaml
images:
  - name: kubesched
    # The image that you built from the Dockerfile.
    newName: kubesched
    newTag: 0.1.0
configMapGenerator:
  - name: kubesched-config
    files:
      - config.yaml
  # Mounted at /etc/kubesched/plugins. Add files here and name each in a --plugin flag.
  - name: kubesched-plugins
