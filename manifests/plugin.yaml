# Built by `make manifests` from templates/plugin.yaml.
# The leader writes its version and settings here, and `kubectl hami` reads them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-operator-published
  namespace: "hami-system"
---
# The webhook's Service tells `kubectl hami` which namespace the operator is in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-operator-published
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [hami-operator]
    verbs: [get]
---
# All that `status`, `top`, `why`, `fit` and `defrag` read. It shows every pod's spec, so it is
# bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-viewer
rules:
  - apiGroups: [""]
    resources: [nodes, pods, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces, events, limitranges]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [hami.io]
    resources: [gpureports]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-published
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator-published}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hami-operator-published
  namespace: "hami-system"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hami-operator-published]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hami-operator-published
  namespace: "hami-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hami-operator-published}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
