apiVersion: v1
kind: Service
metadata:
  name: hami-agent
  namespace: hami-system
  labels: &labels
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  clusterIP: None
  selector: *labels
  ports:
    - {name: metrics, port: 9394, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: hami-agent-mig
  namespace: hami-system
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
    hami.io/job: hami-agent
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: hami-operator-mig
    app.kubernetes.io/component: agent
  ports:
    - {name: metrics, port: 9394, targetPort: metrics}
---
# A Service's job is its label hami.io/job, or else its name: hami-operator and hami-agent.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hami-operator
  namespace: hami-system
spec:
  jobLabel: hami.io/job
  selector:
    matchLabels:
      app.kubernetes.io/name: hami-operator
  endpoints:
    - port: metrics
      interval: 30s
      # Otherwise namespace, pod and container would name us, and not the GPU's user.
      honorLabels: true
      relabelings:
        # For the same reason, a series about a card must not be given our pod's.
        - {action: labeldrop, regex: namespace|pod|container}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
