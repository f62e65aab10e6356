# See docs/kueue.md. resources.yaml goes into Kueue's own configuration, and queue.yaml is an example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - bindings.yaml
