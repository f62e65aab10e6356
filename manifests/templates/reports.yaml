apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpureports.hami.io
spec:
  group: hami.io
  scope: Cluster
  names: {kind: GpuReport, listKind: GpuReportList, plural: gpureports, singular: gpureport}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            What the GPU pods on the node of this name really use. Its agent writes it once a minute, and
            `kubectl hami top` shows it. A figure that is left out could not be measured.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            pods:
              type: array
              description: The pods that hold shares there.
              maxItems: 2048
              x-kubernetes-list-type: atomic
              items:
                type: object
                required: [uid, watchedSeconds, shares]
                properties:
                  uid: {type: string, description: The pod's., maxLength: 64}
                  watchedSeconds: {type: integer, description: The time of measurement behind the peaks., minimum: 0}
                  idleSeconds: {type: integer, description: For how long it is known to have done no work., minimum: 0}
                  busy: {type: boolean, description: It was seen at work in the last minute.}
                  shares:
                    type: array
                    description: One for each card of each container, in the order of the pod's allocation.
                    maxItems: 1024
                    items:
                      type: object
                      properties:
                        memory: {type: integer, description: In MiB., minimum: 0}
                        cores: {type: integer, description: In percent of the card., minimum: 0}
                        peakMemory: {type: integer, description: The highest reading of memory., minimum: 0}
                        peakCores: {type: integer, description: The highest reading of cores., minimum: 0}
---
# For `kubectl hami top` in one's own namespace. A report names no pod and no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-operator-report-reader
rules:
  - apiGroups: [hami.io]
    resources: [gpureports]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-report-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator-report-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
