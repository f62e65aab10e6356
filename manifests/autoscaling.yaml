# Built by `make manifests` from templates/autoscaling.yaml.
# With a cluster's default class, a placeholder could fall below the autoscaler's cut-off.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: hami-placeholder
value: 0
preemptionPolicy: Never
---
# The operator keeps the shapes of the GPU nodes here. It owns the placeholder pods, which go with it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-operator-autoscaling
  namespace: "hami-system"
---
# The cluster autoscaler is known by this ConfigMap, in whichever namespace it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-operator-autoscaling
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-autoscaling
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator-autoscaling}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hami-operator-autoscaling
  namespace: "hami-system"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hami-operator-autoscaling]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hami-operator-autoscaling
  namespace: "hami-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hami-operator-autoscaling}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
