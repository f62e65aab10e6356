"""Every name on the wire. All that is particular to NVIDIA is in this file."""

VENDOR = "NVIDIA"
DRA_DRIVER = "gpu.nvidia.com"
SCHEDULER = "hami-scheduler"

# Resources.
COUNT = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"
RESOURCES = (COUNT, MEMORY, PERCENT, CORES, PRIORITY)
QUOTA_MEMORY = f"limits.{MEMORY}"
QUOTA_CORES = f"limits.{CORES}"

# Pod annotations that users write.
ASK_COUNT = "hami.io/gpu"
ASK_MEMORY = "hami.io/gpu-memory"
ASK_CORES = "hami.io/gpu-cores"
ASK_CONTAINER = "hami.io/gpu-container"
ASK_KEYS = (ASK_COUNT, ASK_MEMORY, ASK_CORES, ASK_CONTAINER)
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
USE_MODELS = "nvidia.com/use-gputype"
BAN_MODELS = "nvidia.com/nouse-gputype"
USE_UUIDS = "nvidia.com/use-gpuuuid"
BAN_UUIDS = "nvidia.com/nouse-gpuuuid"
NUMA_BIND = "nvidia.com/numa-bind"
USE_MODES = "nvidia.com/vgpu-mode"
GROUP_MINIMUM = "hami.io/pod-group-min"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"

# Pod annotations that the operator and the device plugin write.
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
WAKE = "hami.io/wake"
CLAIM = "hami.io/preemption"
GUARDED = (
    ASSIGNED_NODE,
    ASSIGNED_TIME,
    ALLOCATED,
    TO_ALLOCATE,
    MIG_ALLOCATIONS,
    BIND_TIME,
    BIND_PHASE,
    CLAIM,
)

# Node annotations.
REGISTER = "hami.io/node-nvidia-register"
LINKS = "hami.io/node-nvidia-score"
CORDON = "hami.io/device-cordon"
LOCK = "hami.io/mutex.lock"
PAUSED = "hami.io/agent-paused"

# A card's modes.
SHARED_MODE = "hami-core"
PARTITIONED_MODE = "mig"
MODES = (SHARED_MODE, PARTITIONED_MODE, "mps")

# Container environment that admission sets.
PRIORITY_ENV = "CUDA_TASK_PRIORITY"
CORE_POLICY_ENV = "GPU_CORE_UTILIZATION_POLICY"
VISIBLE_DEVICES_ENV = "NVIDIA_VISIBLE_DEVICES"
