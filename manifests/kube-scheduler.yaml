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
          # As shipped. The operator's pod brings the list into line with the settings as it starts.
          ignoredResources:
            - nvidia.com/gpu
            - nvidia.com/gpumem
            - nvidia.com/gpumem-percentage
            - nvidia.com/gpucores
            - nvidia.com/priority
            - amd.com/gpu
            - amd.com/gpumem
            - amd.com/gpucores
            - huawei.com/Ascend910A
            - huawei.com/Ascend910A-memory
            - huawei.com/Ascend910A-core
            - huawei.com/Ascend910B2
            - huawei.com/Ascend910B2-memory
            - huawei.com/Ascend910B2-core
            - huawei.com/Ascend910B3
            - huawei.com/Ascend910B3-memory
            - huawei.com/Ascend910B3-core
            - huawei.com/Ascend910B4-1
            - huawei.com/Ascend910B4-1-memory
            - huawei.com/Ascend910B4-1-core
            - huawei.com/Ascend910B4
            - huawei.com/Ascend910B4-memory
            - huawei.com/Ascend910B4-core
            - huawei.com/Ascend910C
            - huawei.com/Ascend910C-memory
            - huawei.com/Ascend910C-core
            - huawei.com/Ascend310P
            - huawei.com/Ascend310P-memory
            - huawei.com/Ascend310P-core
            - aws.amazon.com/neuron
            - aws.amazon.com/neuroncore
            - birentech.com/gpu
            - cambricon.com/vmlu
            - cambricon.com/mlu.smlu.vmemory
            - cambricon.com/mlu.smlu.vcore
            - enflame.com/gcu
            - enflame.com/drs-gcu
            - enflame.com/gcu-memory
            - enflame.com/gcu-core
            - hygon.com/dcunum
            - hygon.com/dcumem
            - hygon.com/dcucores
            - hygon.com/hcunum
            - hygon.com/hcumem
            - hygon.com/hcucores
            - iluvatar.ai/MR-V100-vgpu
            - iluvatar.ai/MR-V100.vMem
            - iluvatar.ai/MR-V100.vCore
            - iluvatar.ai/MR-V50-vgpu
            - iluvatar.ai/MR-V50.vMem
            - iluvatar.ai/MR-V50.vCore
            - iluvatar.ai/BI-V150-vgpu
            - iluvatar.ai/BI-V150.vMem
            - iluvatar.ai/BI-V150.vCore
            - iluvatar.ai/BI-V100-vgpu
            - iluvatar.ai/BI-V100.vMem
            - iluvatar.ai/BI-V100.vCore
            - kunlunxin.com/xpu
            - kunlunxin.com/vxpu
            - kunlunxin.com/vxpu-memory
            - metax-tech.com/gpu
            - metax-tech.com/sgpu
            - metax-tech.com/vmemory
            - metax-tech.com/vcore
            - mthreads.com/vgpu
            - mthreads.com/sgpu-memory
            - mthreads.com/sgpu-core
            - vastaitech.com/va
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
    weight: 1
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: 60s
  # Each entry keeps two idle connections of its own. So binds never take those of the filter calls.
  - urlPrefix: http://127.0.0.1:9396
    bindVerb: bind
    ignorable: false
    httpTimeout: 60s
