# See docs/install.md. presets/ has the values for common platforms.

# A mirror, such as registry.example.com/gpu. It replaces the registry of all three images.
registry: ""
# As in a pod: [{name: my-secret}].
imagePullSecrets: []

# The operator's and the agent's image, which you build from the Dockerfile.
image:
  repository: hami-operator
  # A tag or a sha256: digest. Empty means the chart's version.
  tag: ""
  pullPolicy: ""

# For the agent and for GPU pods, where NVIDIA's runtime is installed but is not the default.
runtimeClass: ""

operator:
  replicas: 2
  # See docs/settings.md. A change restarts the replicas one by one.
  settings: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 250m, memory: 300Mi}
    limits: {memory: 1536Mi}

# It runs in the operator's pods.
kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's version, which each `helm upgrade` reads anew.
    tag: ""
    pullPolicy: ""
  # It does not inherit the cluster's: {GenericWorkload: true}.
  featureGates: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 4Gi}

webhook:
  # Label selectors that narrow which pods we take. hami.io/webhook=ignore always opts out.
  namespaceSelector: {}
  objectSelector: {}
  annotations: {}

agent:
  enabled: true
  # See docs/agent.md. Entries under `nodes` override these on some nodes:
  #   nodes: [{selector: pool=inference, split_count: 20}]
  settings: {}
  # Empty means {gpu: "on"}.
  nodeSelector: {}
  # The agent keeps off nodes where a label has one of these values: {pool: [training]}.
  excludeNodes: {}
  # All taints, since GPU pods may tolerate any, and the selector already chooses the nodes.
  tolerations:
    - operator: Exists
  hostPaths:
    # Holds libvgpu.so, so it must be writable and not mounted noexec.
    hook: /usr/local/vgpu
    locks: /tmp/vgpulock
    cdi: /var/run/cdi
    # The kubelet keeps this one here whatever its --root-dir. The next follows --root-dir.
    devicePlugins: /var/lib/kubelet/device-plugins
    podResources: /var/lib/kubelet/pod-resources
  # libvgpu.so is copied from HAMi's image.
  library:
    image:
      repository: docker.io/projecthami/hami
      tag: v2.10.0
      pullPolicy: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 384Mi}

# See docs/monitoring.md. The first two need the Prometheus Operator.
monitoring:
  prometheus: false
  legacyNames: false
  dashboards: false
  # For these objects. kube-prometheus-stack wants {release: ITS-RELEASE}.
  labels: {}

# Let OpenShift choose the operator's user, and grant the agent its security context constraint.
openshift: false
