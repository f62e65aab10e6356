apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: 500
  burst: 1000
leaderElection:
  leaderElect: true
  resourceNamespace: hami-system
  resourceName: hami-operator
  leaseDuration: 15s
  renewDeadline: 10s
  # Short, so that a standby takes over quickly after a clean shutdown.
  retryPeriod: 500ms
# Room is kept for a woken pod for a little longer than this.
podMaxBackoffSeconds: 5
profiles:
  - schedulerName: hami-scheduler
    # A sample of 100 nodes, at any size of cluster up to 10,000. When the only room is
    # elsewhere, the operator nominates that node.
    percentageOfNodesToScore: 1
    # Nodes are scored only for pods with preferences of their own. Those come
    # first, and the operator's score breaks the ties.
    plugins: &plugins
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
        enabled:
          - {name: TaintToleration, weight: 30}
          - {name: NodeAffinity, weight: 20}
          - {name: InterPodAffinity, weight: 20}
          - {name: PodTopologySpread, weight: 20}
    pluginConfig: &plugin-config
      - name: NodeResourcesFit
        args:
          ignoredResources:
            - nvidia.com/gpu
            - nvidia.com/gpumem
            - nvidia.com/gpumem-percentage
            - nvidia.com/gpucores
            - nvidia.com/priority
      - name: PodTopologySpread
        args:
          defaultingType: List
  # Admission sends a pod here when a sample would not do.
  - schedulerName: hami-scheduler-all-nodes
    percentageOfNodesToScore: 100
    plugins: *plugins
    pluginConfig: *plugin-config
# No managedResources: pods without GPUs that name this scheduler come to the operator too.
extenders:
  - urlPrefix: http://127.0.0.1:9396
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: 60s
