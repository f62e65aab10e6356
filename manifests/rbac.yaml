# Built by `make manifests` from templates/rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hami-operator
  namespace: "hami-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-operator
rules:
  # Patches wake a pod and set the node lock.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, resourcequotas, limitranges]
    verbs: [list, watch]
  # A node that also publishes its cards through DRA takes no shares.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [hami.io]
    resources: [gpuqueues, gpureports]
    verbs: [list, watch]
  - apiGroups: [hami.io]
    resources: [gpuqueues/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [hami-operator, zzzzzzzz-hami-operator]
    verbs: [get, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [hami-operator-vendors]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
---
# The kube-scheduler in the operator's pod needs what any scheduler needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-kube-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-volume-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hami-operator
  namespace: "hami-system"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hami-operator-webhook]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hami-operator-published]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hami-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hami-operator
  namespace: "hami-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hami-operator}
subjects:
  - {kind: ServiceAccount, name: hami-operator, namespace: "hami-system"}
