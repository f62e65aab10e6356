# The operator fills this in. It is made here so that the operator needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: hami-operator-webhook
  namespace: {{ .Release.Namespace | quote }}
{{- $scheduler := (include "hami.operatorSettings" . | fromYaml).scheduler_name | default "hami-scheduler" }}
{{- $ours := printf "object.spec.schedulerName in [%s, %s]" (toJson $scheduler) (printf "%s-all-nodes" $scheduler | toJson) }}
{{- range $name := list "hami-operator" "zzzzzzzz-hami-operator" }}
{{- $last := ne $name "hami-operator" }}
---
{{- if $last }}
# Webhooks are called in the order of their names, and one that has passed over a pod is not asked
# again. This one is for the pods to which another webhook adds a GPU request, or a variable that
# overrides one, after that. The operator adds webhooks to it for the other vendors' resources.
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- include "hami.field" (list "annotations" $.Values.webhook.annotations 2) }}
webhooks:
  - name: pods.hami.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # A GPU pod that slipped past would go to the default scheduler, and stay there.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: hami-operator, path: /webhook}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "hami.selectors" $ }}
    matchConditions:
      - name: concerns-gpus
        expression: >-
          {{- if $last }}
          (object.spec.schedulerName == 'default-scheduler'
            || {{ $ours }} && object.spec.containers.all(each,
              each.?resources.?requests[?'nvidia.com/gpu'].orValue('0') == '0')
            || {{ $ours }} && (object.spec.containers + object.spec.?initContainers.orValue([])).exists(each,
              each.?env.orValue([]).exists(variable,
                variable.name.matches('^(NVIDIA_VISIBLE_DEVICES$|CUDA_DEVICE_|CUDA_DISABLE_CONTROL$)')))) && (
          {{- else }}
          {{ $ours }} || (
          {{- end }}
          object.metadata.?annotations.orValue({}).exists(key,
            key != 'hami.io/gpu-scheduler-policy'
            && key.matches('(?i)^(hami[.]io/(gpu|vgpu-|bind-|preemption$|pod-group-min$)|nvidia[.]com/v?gpu[-_.]?(mem|core))')
            || key == 'nvidia.com/gpu' && object.metadata.annotations[key].matches('^[1-9]'))
          || object.metadata.?labels.orValue({}).exists(key,
            key.matches('^(hami[.]io/(gpu(-memory|-cores)?|pod-group-min)|nvidia[.]com/gpu(mem|cores))$'))
          || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(each,
            each.?resources.?requests.orValue({}).exists(name,
              name.matches('(?i)^(nvidia[.]com/(gpus?$|priority$|v?gpu[-_.]?(mem|core))|hami[.]io/gpu)')
              && (each.resources.requests[name] != '0' || each.resources.?limits[?name].orValue('0') != '0'
                || !('nvidia.com/gpu' in each.resources.requests)))))
  {{- if $last }}
  # It keeps the shipped vendors' shares from the default scheduler until the operator first
  # starts. That adds its own webhooks, and switches this one off with a second condition.
  - name: starting.hami.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: hami-operator, path: /webhook}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "hami.selectors" $ }}
    matchConditions:
      - name: concerns-cards
        expression: >-
          object.spec.schedulerName == 'default-scheduler' && object.spec.containers.exists(each,
            each.?resources.?requests.orValue({}).exists(name, name.contains('/') && name.matches(
              '^(amd[.]com/gpu(mem|cores)|huawei[.]com/Ascend.*-(memory|core)|cambricon[.]com/(vmlu|mlu[.]smlu.*)|enflame[.]com/(drs-gcu|gcu-memory|gcu-core)|hygon[.]com/[dh]cu(num|mem|cores)|iluvatar[.]ai/.*(-vgpu|[.]vMem|[.]vCore)|kunlunxin[.]com/vxpu(-memory)?|metax-tech[.]com/(sgpu|vmemory|vcore)|mthreads[.]com/(vgpu|sgpu-memory|sgpu-core))$')))
  {{- end }}
{{- end }}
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
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:hami-operator'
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
    - name: others_pod
      expression: >-
        !('hami.io/vgpu-devices-allocated' in variables.now) && (request.kind.kind == 'Binding'
          || request.operation == 'UPDATE' && !({{ $ours }}))
  validations:
    # A device plugin is known by its right to patch the pod's node, where it keeps its inventory.
    # So is a scheduler that serves a vendor whom we ignore, and writes the keys that all share.
    - expression: >-
        variables.changed.size() == 0
        || (request.operation == 'UPDATE' && has(object.spec.nodeName)
          && variables.changed.all(key,
            key in ['hami.io/bind-phase', 'hami.io/vgpu-devices-to-allocate', 'hami.io/vgpu-mig-allocations'])
          && authorizer.group('').resource('nodes').name(object.spec.nodeName)
            .check('patch').allowed())
        || (variables.others_pod && variables.changed.all(key,
            key in ['hami.io/vgpu-node', 'hami.io/vgpu-time', 'hami.io/bind-time', 'hami.io/bind-phase'])
          && authorizer.group('').resource('nodes').check('patch').allowed())
      reason: Forbidden
      messageExpression: >-
        'only hami-operator may write ' + variables.changed.join(', ')
        + '; leave these annotations out of a new pod, and as they are on an existing one'
    - expression: "request.kind.kind != 'Binding' || !object.metadata.?labels[?'hami.io/vgpu-node'].hasValue()"
      reason: Forbidden
      message: only hami-operator may write the label hami.io/vgpu-node on a Binding
    # Not among the edits below, from which a pod's owner can exempt it with a label.
    - expression: >-
        !('hami.io/vgpu-node' in variables.before && has(oldObject.spec.nodeName))
        || variables.now[?'hami.io/preemptible'] == variables.before[?'hami.io/preemptible']
      message: >-
        hami.io/preemptible is fixed once a pod has cards; change it in the pod template of its
        workload, or delete the pod and create it again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator
spec:
  policyName: hami-operator
  validationActions: [Deny]
---
# The same for the other vendors. The operator adds `validations`, which follow from its settings.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-vendors
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, pods/binding, bindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:hami-operator'
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: edited
      expression: >-
        variables.now == variables.before ? []
        : variables.now.filter(key, variables.now[?key] != variables.before[?key])
        + variables.before.filter(key, !(key in variables.now))
  # Kubernetes takes no policy without a validation or one of these. This one records nothing.
  auditAnnotations:
    - {key: none, valueExpression: "null"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-vendors
spec:
  policyName: hami-operator-vendors
  validationActions: [Deny]
  matchResources:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
---
# The operator's own Bindings have this label, which spares them the policy's cost. No others may.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-vendors-bindings
spec:
  policyName: hami-operator-vendors
  validationActions: [Deny]
  matchResources:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: hami.io/vgpu-node, operator: DoesNotExist}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-edits
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    {{- include "hami.selectors" . }}
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: edited
      expression: >-
        variables.now.filter(key, variables.now[?key] != variables.before[?key])
        + variables.before.filter(key, !(key in variables.now))
    # The amounts became limits when the pod was created. The choices count until it has a node.
    - name: changed
      expression: >-
        variables.edited.filter(key,
          key.matches('^(nvidia[.]com/((no)?use-gpu(type|uuid)|vgpu-mode|numa-bind)|hami[.]io/(gpu|node)-scheduler-policy)$')
          ? has(oldObject.spec.nodeName) && 'hami.io/vgpu-node' in variables.before
          : key.matches('(?i)^(hami[.]io/gpu|nvidia[.]com/v?gpu[-_.]?(mem|core))'))
  validations:
    - expression: variables.changed.size() == 0
      messageExpression: >-
        'changing ' + variables.changed.join(', ') + ' cannot change the GPUs of this pod any more;'
        + ' change it in the pod template of its workload, or delete the pod and create it again'
    - expression: >-
        !variables.edited.exists(key, key.matches('^nvidia[.]com/(no)?use-gpu(type|uuid)$')
          && variables.now[?key].orValue('').matches('[][;|"\\x27]'))
      message: a list of cards takes only their names, with commas between
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-edits
spec:
  policyName: hami-operator-edits
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-templates
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, jobs, cronjobs]
        operations: [CREATE, UPDATE]
  variables:
    - name: template
      expression: "has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.template"
    - name: stray
      expression: >-
        object.metadata.?annotations.orValue({}).filter(key,
          key.matches('^(hami[.]io/(gpu|pod-group-min$|preemptible$|idle-after$|movable$)|nvidia[.]com/(no)?use-gpu)')
          && !variables.template.?metadata.?annotations[?key].hasValue())
  validations:
    - expression: variables.stray.size() == 0
      messageExpression: >-
        variables.stray.join(', ') + ' does nothing on a ' + request.kind.kind
        + '; move it to the annotations of its pod template'
---
# Only a warning: some charts put one set of annotations on all of their workloads.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-templates
spec:
  policyName: hami-operator-templates
  validationActions: [Warn]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-namespaces
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}
  validations:
    - expression: "!('hami.io/preemptible' in object.metadata.?annotations.orValue({}))"
      message: >-
        hami.io/preemptible does nothing on a Namespace; move it to the annotations of its pods,
        or of their pod templates
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-namespaces
spec:
  policyName: hami-operator-namespaces
  validationActions: [Warn]
