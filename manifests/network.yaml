# Built by `make manifests` from templates/network.yaml.
# Outgoing traffic is left open: it all goes to the API server, whose address no manifest can know.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hami-operator
  namespace: "hami-system"
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [hami-operator, hami-operator-mig]}
  policyTypes: [Ingress]
  ingress:
    # The API server calls from outside the pod network, and so may Prometheus.
    - ports:
        - {port: webhook}
        - {port: metrics}
    # This port takes large requests and asks for no credentials.
    - ports:
        - {port: autoscaler}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
        - namespaceSelector:
            matchLabels: {hami.io/autoscaler: "true"}
