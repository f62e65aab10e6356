# Built by `make manifests` from templates/agent.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hami-agent
  namespace: "hami-system"
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-agent
  namespace: "hami-system"
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
data:
  # Changes apply without a restart. The settings are in docs/agent.md.
  agent.yaml: |
    hook_dir: /usr/local/vgpu
    lock_dir: /tmp/vgpulock
    split_count: 10
    # nodes:
    #   - selector: pool=inference
    #     split_count: 20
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
  - {kind: ServiceAccount, name: hami-agent, namespace: "hami-system"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hami-agent
  namespace: "hami-system"
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hami-operator
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hami-operator
        app.kubernetes.io/component: agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: hami-agent
      priorityClassName: system-node-critical
      # The driver names only the processes that its caller can see. They tell who is idle on a shared card.
      hostPID: true
      nodeSelector:
        gpu: "on"
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: hami.io/mig
                    operator: NotIn
                    values: ["true"]
      tolerations:
        - operator: Exists
      # It serves the pods that are already bound before it goes.
      terminationGracePeriodSeconds: 180
      initContainers:
        - name: library
          image: "docker.io/projecthami/hami:v2.10.0"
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
          image: "hami-operator"
          command: [hami-operator, agent, --config, /etc/hami/agent.yaml]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: HAMI_HOST_ROOT, value: /host}
            # Whether these bring in NVML tells the agent whether the runtime reads them.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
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
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 50m
              memory: 128Mi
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
            - {name: hook, mountPath: "/usr/local/vgpu"}
            - {name: locks, mountPath: "/tmp/vgpulock"}
      volumes:
        - name: settings
          configMap: {name: hami-agent}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: hook
          hostPath: {path: "/usr/local/vgpu", type: DirectoryOrCreate}
        - name: locks
          hostPath: {path: "/tmp/vgpulock", type: DirectoryOrCreate}
---
# The same agent, with the right to manage MIG, for the nodes that the other keeps off.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hami-agent-mig
  namespace: "hami-system"
  labels:
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      # Another name, since the first DaemonSet's selector cannot change and must not match these.
      app.kubernetes.io/name: hami-operator-mig
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hami-operator-mig
        app.kubernetes.io/component: agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: hami-agent
      priorityClassName: system-node-critical
      # The driver names only the processes that its caller can see. They tell who is idle on a shared card.
      hostPID: true
      nodeSelector:
        gpu: "on"
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: hami.io/mig
                    operator: In
                    values: ["true"]
      tolerations:
        - operator: Exists
      # It serves the pods that are already bound before it goes.
      terminationGracePeriodSeconds: 180
      initContainers:
        - name: library
          image: "docker.io/projecthami/hami:v2.10.0"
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
          image: "hami-operator"
          command: [hami-operator, agent, --config, /etc/hami/agent.yaml]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: HAMI_HOST_ROOT, value: /host}
            # Whether these bring in NVML tells the agent whether the runtime reads them.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: HAMI_MANAGE_MIG, value: "true"}
            # NVIDIA's runtime hides the driver's capabilities for MIG without these.
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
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
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 50m
              memory: 128Mi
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
            - {name: hook, mountPath: "/usr/local/vgpu"}
            - {name: locks, mountPath: "/tmp/vgpulock"}
      volumes:
        - name: settings
          configMap: {name: hami-agent}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: hook
          hostPath: {path: "/usr/local/vgpu", type: DirectoryOrCreate}
        - name: locks
          hostPath: {path: "/tmp/vgpulock", type: DirectoryOrCreate}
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
      expression: request.userInfo.username == 'system:serviceaccount:hami-system:hami-agent'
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
