# Built by `make manifests` from templates/admission.yaml.
# The operator fills this in. It is made here so that the operator needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: hami-operator-webhook
  namespace: "hami-system"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: hami-operator
webhooks:
  - name: pods.hami.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # A GPU pod that slipped past would go to the default scheduler, and stay there.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: "hami-system", name: hami-operator, path: /webhook}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    objectSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    matchConditions:
      - name: concerns-gpus
        expression: >-
          (has(object.metadata.annotations) && object.metadata.annotations.exists(key,
            key != 'hami.io/gpu-scheduler-policy'
            && key.matches('(?i)^hami[.]io/(gpu|vgpu-|bind-|preemption$|pod-group-min$)')))
          || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(each,
            each.?resources.?requests.orValue({}).exists(name,
              name in ['nvidia.com/gpu', 'nvidia.com/gpumem', 'nvidia.com/gpumem-percentage',
                       'nvidia.com/gpucores']
              && (name != 'nvidia.com/gpu' || each.resources.requests[name] != '0')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update and a Binding can both carry annotations.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, pods/binding, bindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:hami-system:hami-operator'
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: >-
        ['hami.io/vgpu-node', 'hami.io/vgpu-time', 'hami.io/vgpu-devices-allocated',
         'hami.io/vgpu-devices-to-allocate', 'hami.io/vgpu-mig-allocations', 'hami.io/bind-time',
         'hami.io/bind-phase', 'hami.io/preemption'].filter(key,
          variables.now[?key] != variables.before[?key])
  validations:
    # A device plugin is known by its right to patch the pod's node, where it keeps its inventory.
    - expression: >-
        variables.changed.size() == 0
        || (request.operation == 'UPDATE' && has(object.spec.nodeName)
          && variables.changed.all(key,
            key in ['hami.io/bind-phase', 'hami.io/vgpu-devices-to-allocate'])
          && authorizer.group('').resource('nodes').name(object.spec.nodeName)
            .check('patch').allowed())
      reason: Forbidden
      messageExpression: >-
        'only hami-operator may write ' + variables.changed.join(', ')
        + '; leave these annotations out of a new pod, and as they are on an existing one'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator
spec:
  policyName: hami-operator
  validationActions: [Deny]
