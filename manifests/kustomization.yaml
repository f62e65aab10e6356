apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - queues.yaml
  - reports.yaml
  - rbac.yaml
  - priority.yaml
  - autoscaling.yaml
  - operator.yaml
  - admission.yaml
  - consent.yaml
  - kueue.yaml
  - plugin.yaml
  - network.yaml
  - agent.yaml

# Optional; see docs/monitoring.md. The first two need the Prometheus Operator.
components:
  # - monitoring/prometheus
  # - monitoring/legacy-names
  # - monitoring/dashboards

images:
  - name: hami-operator
    newName: hami-operator
    newTag: 0.1.0
  # Keep this at your cluster's minor version, or one below.
  - name: kube-scheduler
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3

configMapGenerator:
  - name: hami-operator-config
    namespace: hami-system
    files:
      - settings.yaml
      - kube-scheduler.yaml
