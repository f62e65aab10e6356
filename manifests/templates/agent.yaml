{{- $agent := .Values.agent }}
{{- $paths := $agent.hostPaths }}
{{- $settings := include "hami.agentSettings" . | fromYaml }}
{{- if $agent.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hami-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hami-agent
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [hami.io]
    resources: [gpureports]
    verbs: [get, create, update]
  {{- if .Values.openshift }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hami-agent
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-agent}
subjects:
  - {kind: ServiceAccount, name: hami-agent, namespace: {{ .Release.Namespace | quote }}}
---
# RBAC cannot say "only its own node", and whoever takes over a node has its agent's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-agent
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
      - {apiGroups: [hami.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpureports]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:hami-agent'
  validations:
    - expression: >-
        object.metadata.name in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may change only the node that it runs on
    - expression: >-
        request.resource.resource != 'nodes' ||
        object.spec == oldObject.spec &&
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
      message: an agent may not change its node's labels or spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-agent
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  policyName: hami-agent
  validationActions: [Deny]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
data:
  # Changes apply without a restart. The settings are in docs/agent.md.
  agent.yaml: |
    {{- toYaml $settings | nindent 4 }}
    {{- if not $settings.nodes }}
    # nodes:
    #   - selector: pool=inference
    #     split_count: 20
    {{- end }}
{{- range $mig := list false true }}
{{- with $ }}
---
{{- if $mig }}
# The same agent, with the right to manage MIG, for the nodes that the other keeps off.
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hami-agent{{ if $mig }}-mig{{ end }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      {{- if $mig }}
      # Another name, since the first DaemonSet's selector cannot change and must not match these.
      {{- end }}
      app.kubernetes.io/name: hami-operator{{ if $mig }}-mig{{ end }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hami-operator{{ if $mig }}-mig{{ end }}
        app.kubernetes.io/component: agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
        checksum/config: {{ include "hami.agentStartSettings" $settings | sha256sum | quote }}
    spec:
      serviceAccountName: hami-agent
      priorityClassName: system-node-critical
      # The driver names only the processes that its caller can see. They tell who is idle on a shared card.
      hostPID: true
      {{- with .Values.runtimeClass }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- include "hami.field" (list "imagePullSecrets" .Values.imagePullSecrets 6) }}
      nodeSelector:
        {{- include "hami.agentNodes" . | nindent 8 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- range $label, $values := $agent.excludeNodes }}
                  - key: {{ quote $label }}
                    operator: NotIn
                    values: {{ toJson $values }}
                  {{- end }}
                  - key: hami.io/mig
                    operator: {{ ternary "In" "NotIn" $mig }}
                    values: ["true"]
      {{- include "hami.field" (list "tolerations" $agent.tolerations 6) }}
      # It serves the pods that are already bound before it goes.
      terminationGracePeriodSeconds: 180
      initContainers:
        - name: library
          {{- include "hami.image" (list . $agent.library.image "") }}
          command:
            - sh
            - -ec
            # By renaming, because running processes have the old file mapped.
            - |
              for file in /k8s-vgpu/lib/nvidia/libvgpu.so*; do name=$(basename "$file"); done
              cp "/k8s-vgpu/lib/nvidia/$name" /hook/.new
              chmod 755 /hook/.new
              mv -f /hook/.new "/hook/$name"
              if [ "$name" != libvgpu.so ]; then
                ln -sf "$name" /hook/.link
                mv -f /hook/.link /hook/libvgpu.so
              fi
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # A new file takes its maker's level, and every tenant may read those of s0.
            seLinuxOptions: {type: spc_t, level: s0}
          volumeMounts:
            - {name: hook, mountPath: /hook}
      containers:
        - name: agent
          {{- include "hami.image" (list . .Values.image .Chart.AppVersion) }}
          command: [hami-operator, agent, --config, /etc/hami/agent.yaml]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: HAMI_HOST_ROOT, value: /host}
            # Whether these bring in NVML tells the agent whether the runtime reads them.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $mig }}
            - {name: HAMI_MANAGE_MIG, value: "true"}
            # NVIDIA's runtime hides the driver's capabilities for MIG without these.
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9394}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "hami.field" (list "resources" $agent.resources 10) }}
          securityContext:
            # Nothing less opens the driver's device files without the help of NVIDIA's runtime.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/hami, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # A driver that runs in a container is mounted there later.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: cdi, mountPath: /var/run/cdi}
            # These two are passed on to containers, so they have the host's own paths.
            - {name: hook, mountPath: {{ quote $paths.hook }}}
            - {name: locks, mountPath: {{ quote $paths.locks }}}
      volumes:
        - name: settings
          configMap: {name: hami-agent}
        - name: device-plugins
          hostPath: {path: {{ quote $paths.devicePlugins }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ quote $paths.podResources }}, type: Directory}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: cdi
          hostPath: {path: {{ quote $paths.cdi }}, type: DirectoryOrCreate}
        - name: hook
          hostPath: {path: {{ quote $paths.hook }}, type: DirectoryOrCreate}
        - name: locks
          hostPath: {path: {{ quote $paths.locks }}, type: DirectoryOrCreate}
{{- end }}
{{- end }}
{{- end }}
