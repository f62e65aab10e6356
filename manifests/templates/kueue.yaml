{{- /* The kinds that Kueue charges by a template. A Deployment is charged by its pods. */}}
{{- define "hami.kueue.kinds" }}
      - apiGroups:
          [batch, apps, jobset.x-k8s.io, leaderworkerset.x-k8s.io, kubeflow.org, trainer.kubeflow.org,
           ray.io, sparkoperator.k8s.io, workload.codeflare.dev, kueue.x-k8s.io]
        apiVersions: ["*"]
        resources:
          [jobs, statefulsets, jobsets, leaderworkersets, pytorchjobs, tfjobs, mpijobs, jaxjobs,
           paddlejobs, xgboostjobs, trainjobs, rayjobs, rayclusters, rayservices, sparkapplications,
           appwrappers, workloads]
        operations: [CREATE, UPDATE]
{{- end }}

{{- define "hami.kueue.variables" }}
    - name: names
      expression: >-
        ['nvidia.com/gpu', 'nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores']
    # What a LimitRange fills in.
    - name: defaults
      expression: >-
        params == null ? dyn({}) : (dyn(params).spec.limits.filter(each,
          each.type == 'Container' && has(each.defaultRequest)).map(each, each.defaultRequest) + [dyn({})])[0]
    # For the new object and the old one: its spec and those that it wraps, if Kueue manages it.
    # Kueue has by now put the label on an object in a namespace with a default queue.
    - name: specs
      expression: >-
        [dyn(object), dyn(oldObject)].map(each, each == null ? []
          : request.kind.kind == 'Pod' ? [dyn({'template': each})]
          : request.kind.kind == 'Workload' || each.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()
          ? [each.?spec.orValue({})] + each.?spec.?components.orValue([]).map(part,
              part.template.?kind.orValue('') == 'Pod' ? part : part.template.?spec.orValue({}))
          : [])
    # The pod templates in each of those. They stay nested, as Kubernetes 1.30 cannot flatten a list.
    - name: templates
      expression: >-
        variables.specs.map(version, version.map(outer,
          outer.?rayClusterSpec.or(outer.?rayClusterConfig).orValue(outer)).map(spec,
            ([spec] + ['headGroupSpec', 'driver', 'executor'].map(key, key in spec, spec[key])
              + spec.?workerGroupSpecs.orValue([]) + spec.?podSets.orValue([])
              + spec.?replicatedJobs.orValue([]).map(job, job.template.spec)
              + [dyn({'template': spec.?leaderWorkerTemplate.?leaderTemplate.orValue({})}),
                 dyn({'template': spec.?leaderWorkerTemplate.?workerTemplate.orValue({})})]
              + spec.filter(key, key.endsWith('ReplicaSpecs')).map(key,
                  spec[key].map(role, spec[key][role])).map(roles, dyn(roles))[?0].orValue([])
              + (has(spec.trainer) ? [dyn({'template': {'spec': {'containers': [{
                  'name': dyn('node'), 'resources': spec.trainer.?resourcesPerNode.orValue({})}]}}})] : [])
            ).filter(holder, holder.?template.?spec.?containers.hasValue()).map(holder, holder.template)))
{{- end }}

{{- define "hami.kueue.asks" -}}
asked[?'hami.io/gpu'].orValue('') != '0' && asked.exists(key, key.matches('^hami[.]io/gpu(-memory|-cores|-container)?$'))
{{- end }}

{{- define "hami.kueue.gated" -}}
object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/admission')
{{- end }}

{{- /* `faults` has a line for each fault, for the new object and the old one. */}}
{{- define "hami.kueue.validations" }}
  validations:
    # An object that already had the fault can still be stopped and deleted.
    - expression: variables.faults[0] in ['', variables.faults[1]]
      messageExpression: variables.faults[0].split('\n')[0]
{{- end -}}

# Kueue reads a template's limits before any pod exists, so it misses what admission adds later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-kueue
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: LimitRange}
  matchConstraints:
    resourceRules:
      {{- include "hami.kueue.kinds" . }}
  variables:
    {{- include "hami.kueue.variables" . }}
    # Nobody sees why Kueue's own Workload was refused, so annotations there are left to the next policy.
    - name: madeByKueue
      expression: request.kind.kind == 'Workload' && has(object.metadata.ownerReferences)
    - name: faults
      expression: >-
        variables.templates.map(version, version.map(part, part.map(pod,
          [pod.?metadata.?annotations.orValue({})].map(asked,
            !variables.madeByKueue && {{ include "hami.kueue.asks" . }},
            'Kueue would not charge a request by annotation; remove '
            + ['hami.io/gpu', 'hami.io/gpu-memory', 'hami.io/gpu-cores', 'hami.io/gpu-container']
              .filter(key, key in asked).join(' and ')
            + ' from the pod template, and give the container resources.limits: {nvidia.com/gpu: '
            + asked[?'hami.io/gpu'].orValue('1').trim()
            + ['hami.io/gpu-memory'].map(key, key in asked, asked[key].replace(' ', '').replace('B', '')).map(text,
                ', nvidia.com/gpumem: ' + (!isQuantity(text) ? 'MEBIBYTES'
                  : quantity(text).asApproximateFloat() < 1e6 ? text
                  : string(int((quantity(text).asApproximateFloat() + 1048575.0) / 1048576.0)))).join('')
            + ['hami.io/gpu-cores'].map(key, key in asked,
                ', nvidia.com/gpucores: ' + asked[key].replace('%', '').trim()).join('')
            + '}\n').join('')
          + (pod.spec.containers + pod.spec.?initContainers.orValue([])).map(each,
              [each.?resources.?limits.orValue({})].map(limits,
              [each.?resources.?requests.orValue({})].map(requests,
                variables.names.exists(name, name in limits || name in requests)
                  && !('nvidia.com/gpu' in limits || 'nvidia.com/gpu' in requests)
                ? 'Kueue would charge container ' + each.name + ' for no card; add nvidia.com/gpu: 1 to its limits\n'
                : variables.names.map(name,
                    name in limits && !(name in requests) && name in variables.defaults
                      && quantity(string(limits[name])) != quantity(variables.defaults[name]),
                    'Kueue would charge container ' + each.name + ' the default of LimitRange '
                    + params.metadata.name + '; write ' + name + ': ' + string(limits[name])
                    + ' in its requests as well as its limits\n').join('')
              )[0])[0]).join('')
        ).join('')).join(''))
  {{- include "hami.kueue.validations" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-kueue
spec:
  policyName: hami-operator-kueue
  validationActions: [Deny]
---
# Once more for each LimitRange in the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-kueue-limit-ranges
spec:
  policyName: hami-operator-kueue
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# The same for the pods of every other kind. Kueue labels a template when it has charged it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-kueue-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    # Behind Kueue's gate a pod is charged as admission left it, unless one charge covers several pods.
    - name: charged-by-a-template
      expression: >-
        {{ include "hami.kueue.gated" . }}
        ? object.metadata.?annotations[?'kueue.x-k8s.io/pod-suspending-parent'].orValue('deployment') != 'deployment'
          || ['kueue.x-k8s.io/pod-group-name', 'kueue.x-k8s.io/prebuilt-workload-name'].exists(key,
            object.metadata.?labels[?key].hasValue() || object.metadata.?annotations[?key].hasValue())
        : object.metadata.?labels[?'kueue.x-k8s.io/podset'].hasValue()
  validations:
    - expression: >-
        ![object.metadata.?annotations.orValue({})].exists(asked, {{ include "hami.kueue.asks" . }})
      message: >-
        Kueue would not charge a request by annotation; remove the hami.io/gpu annotations, and give the
        container the limit nvidia.com/gpu, with nvidia.com/gpumem (MiB) and nvidia.com/gpucores for a share
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-kueue-pods
spec:
  policyName: hami-operator-kueue-pods
  validationActions: [Deny]
---
# What the transformations in kueue/resources.yaml would miscount. It does nothing until that folder binds it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-kueue-shares
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: LimitRange}
  matchConstraints:
    resourceRules:
      {{- include "hami.kueue.kinds" . }}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: not-a-pod-or-behind-the-gate
      expression: request.kind.kind != 'Pod' || {{ include "hami.kueue.gated" . }}
  variables:
    {{- include "hami.kueue.variables" . }}
    # Each template's containers, with the amounts that Kueue reads for `names`. Unset is -1.
    - name: pods
      expression: >-
        variables.templates.map(version, version.map(part, part.map(pod,
          (pod.spec.containers + pod.spec.?initContainers.orValue([])).map(each,
            [variables.names.map(name, quantity(string(each.?resources.?requests[?name]
              .or(each.?resources.?limits[?name]).or(variables.defaults[?name]).orValue('-1'))).asApproximateFloat())]
            .map(amounts, {
              'name': dyn(each.name), 'amounts': dyn(amounts),
              'cards': dyn(amounts[0]), 'memory': dyn(amounts[1]), 'percent': dyn(amounts[2]), 'cores': dyn(amounts[3]),
              'stays': dyn(each.?restartPolicy.orValue('') == 'Always'
                || pod.spec.containers.exists(app, app.name == each.name))})[0]))))
    - name: faults
      expression: >-
        variables.pods.map(version, version.map(part, part.map(pod, pod.map(each, [
          each.amounts.exists(amount, amount > 0.0) && pod.all(other, other.cards < 0.0)
            ? 'has GPU limits and no count; add nvidia.com/gpu to its limits, as 0 if it needs no card'
          : each.cards <= 0.0
            ? ''
          : each.percent > 0.0
            ? 'asks for a percentage of memory; ask for MiB instead, as in nvidia.com/gpumem: 8192, or for whole cards'
          : each.memory >= 1e6
            ? 'gives its memory in bytes; write nvidia.com/gpumem: ' + string(int((each.memory + 1048575.0) / 1048576.0))
          : each.memory <= 0.0 && pod.exists(other, other.memory == 0.0)
            ? 'is in a pod with nvidia.com/gpumem: 0; remove that for whole cards, or write the MiB'
          : each.cores > 100.0
            ? 'asks for more cores than a card has; write nvidia.com/gpucores: 100'
          : each.cores > 0.0 && each.memory < 0.0
            ? 'asks for cores and no memory; add nvidia.com/gpumem in MiB, or remove nvidia.com/gpucores for whole cards'
          : pod.exists(other, other.name != each.name && other.amounts.exists(amount, amount > 0.0)
              && [each, other].exists(one, one.memory > 0.0 || one.cores > 0.0)
              && (other.amounts != each.amounts || (other.stays && each.stays)))
            ? 'is one of several with GPU limits, which Kueue adds up before it multiplies; '
              + 'leave them on one container, or give each only nvidia.com/gpu'
          : ''].map(fault, fault != '',
            'Kueue would miscount container ' + each.name + ', which ' + fault
            + (variables.names.exists(name, name in variables.defaults)
              ? ' (the GPU defaults of LimitRange ' + params.metadata.name + ' count for every container)' : '')
            + '\n').join('')
        ).join('')).join('')).join(''))
  {{- include "hami.kueue.validations" . }}
