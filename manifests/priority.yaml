# Built by `make manifests` from templates/priority.yaml.
# For `kubectl hami doctor --probe`. Only through a class can a pod give up evicting others.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: hami-probe
value: 0
preemptionPolicy: Never
---
# GKE admits pods of these two classes only in a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: hami-critical-pods
  namespace: "hami-system"
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-cluster-critical, system-node-critical]
---
# Otherwise a busy API server queues the Lease's renewals behind our own burst of binds.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: hami-operator-lease
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: hami-operator, namespace: "hami-system"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["hami-system"]
          verbs: [get, create, update]
