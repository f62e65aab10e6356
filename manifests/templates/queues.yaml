{{- /* Not in crds/, which `helm upgrade` leaves as it is. */ -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuqueues.hami.io
  annotations:
    # Deleting the definition deletes every queue.
    helm.sh/resource-policy: keep
spec:
  group: hami.io
  scope: Cluster
  names: {kind: GpuQueue, listKind: GpuQueueList, plural: gpuqueues, singular: gpuqueue, shortNames: [gq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Guaranteed, type: number, jsonPath: .status.honoured}
        - {name: Used, type: number, jsonPath: .status.used}
        - {name: Borrowed, type: number, jsonPath: .status.borrowed}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods}
        - {name: Unmet, type: number, jsonPath: .status.unmet}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].reason'}
        - {name: Vendor, type: string, jsonPath: .status.vendor}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: number, jsonPath: .spec.weight, priority: 1}
        - {name: Namespaces, type: string, jsonPath: .status.namespaces, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].message', priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A team's share of the cluster's GPUs. What a queue does not use of its guarantee is lent to others,
            and is taken back when its own pods need it.
          x-kubernetes-validations:
            - rule: "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
              message: a queue cannot be its own parent; leave parent out
              fieldPath: .spec.parent
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Whose pods the queue has, and how many cards they may use.
              default: {}
              properties:
                namespaces:
                  type: array
                  description: >-
                    The namespaces whose pods are in this queue, besides those of namespaceSelector. A namespace
                    that several queues want goes to the oldest. A parent needs none.
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                        message: must be the name of one namespace; for a pattern, label them and use namespaceSelector
                namespaceSelector:
                  type: object
                  description: Selects namespaces by their labels, besides those listed. An empty selector selects all.
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      description: Labels that a namespace must all have.
                      maxProperties: 16
                      additionalProperties: &label-value
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      x-kubernetes-validations:
                        - rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: each key must be the name of a label, such as team or example.com/team
                    matchExpressions:
                      type: array
                      description: Requirements that a namespace must all meet.
                      maxItems: 16
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key:
                            type: string
                            description: The name of a label.
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          operator:
                            type: string
                            description: How the label is tested.
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            description: For In and NotIn.
                            maxItems: 256
                            items: *label-value
                parent:
                  type: string
                  description: >-
                    Another GpuQueue. This queue's pods count there too, its limits bind them, and this queue's
                    guarantees are drawn from the parent's, if it has any.
                  maxLength: 253
                  pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                weight:
                  type: number
                  description: >-
                    Its part, beside its siblings, of the cards that nobody's guarantee uses. With 0 it borrows
                    only what no other queue wants.
                  default: 1
                  minimum: 0
                  maximum: 1000000
                cards:
                  type: array
                  description: >-
                    The first entry that matches a card counts it. Its amounts apply to each vendor's cards apart.
                    A card that no entry matches can only be
                    borrowed. Amounts are cards and may be fractions. A share counts as the larger of its parts of
                    the card's memory and cores.
                  maxItems: 32
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: "!has(self.limit) || !has(self.guaranteed) || self.limit >= self.guaranteed"
                        message: limit cannot be below guaranteed; it counts the guaranteed cards too
                        fieldPath: .limit
                    properties:
                      model:
                        type: string
                        description: >-
                          Part of a card's name, such as H100, matched as in a pod's nvidia.com/use-gputype, or a
                          vendor, such as Hygon or hygon.com/dcunum. Left out, the entry matches any card.
                        maxLength: 100
                        x-kubernetes-validations:
                          - rule: "!self.contains(',')"
                            message: must be one model; give each model an entry of its own
                      guaranteed:
                        type: number
                        description: The cards that the queue can always get, if need be by evicting borrowers. The default is 0.
                        minimum: 0
                        maximum: 1000000
                      limit:
                        type: number
                        description: The most that it may use, guaranteed and borrowed together. Left out, it may borrow all that is free.
                        minimum: 0
                        maximum: 1000000
            status:
              type: object
              description: Where the queue stands, with its descendants. It follows the cluster within seconds. Amounts are cards.
              properties:
                namespaces:
                  type: array
                  description: The namespaces that it has, or the first 100 of them.
                  items: {type: string}
                waitingPods: {type: integer, description: "Its GPU pods that have no node yet, of every vendor."}
                vendor: {type: string, description: "The vendor whose cards the amounts beside it count: that of the first entry with cards."}
                guaranteed: &guaranteed {type: number, description: The guarantee as it is written.}
                honoured: &honoured {type: number, description: As much of the guarantee as the cluster or the parent can give.}
                used: &used {type: number, description: What its pods hold.}
                borrowed: &borrowed {type: number, description: What they hold beyond the guarantee.}
                waiting: &waiting {type: number, description: What its waiting pods ask for.}
                unmet: &unmet {type: number, description: What its waiting pods could use of the guarantee and have not got.}
                cards:
                  type: array
                  description: The same for each entry of spec.cards and each vendor, and then for the cards that none matches.
                  items:
                    type: object
                    properties:
                      model: {type: string, description: As in the entry.}
                      vendor: {type: string, description: Whose cards it counts.}
                      models: {type: array, description: The cluster's models that it counts., items: {type: string}}
                      limit: {type: number, description: As in the entry.}
                      guaranteed: *guaranteed
                      honoured: *honoured
                      used: *used
                      borrowed: *borrowed
                      waiting: *waiting
                      unmet: *unmet
                conditions:
                  type: array
                  description: Valid is false if some of the spec has no effect. GuaranteeMet is false while unmet is above 0.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, description: Valid or GuaranteeMet.}
                      status: {type: string, description: Whether it holds., enum: ["True", "False", Unknown]}
                      reason: {type: string, description: The cause in one word.}
                      message: {type: string, description: The cause and its remedy.}
                      observedGeneration: {type: integer, format: int64, description: The generation of the spec that it is about.}
                      lastTransitionTime: {type: string, format: date-time, description: When its status last changed.}
---
# A team must be able to see why it waits, and who has borrowed its cards.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-operator-queue-reader
rules:
  - apiGroups: [hami.io]
    resources: [gpuqueues]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-operator-queue-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator-queue-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
