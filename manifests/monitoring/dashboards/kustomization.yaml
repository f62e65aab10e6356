# The JSON files are built by `make monitoring` from ../source/dashboards.py.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: hami-dashboards
    namespace: hami-system
    files:
      - hami-cluster.json
      - hami-node.json
      - hami-namespace.json
      - hami-scheduler.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
