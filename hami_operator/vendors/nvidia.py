"""NVIDIA's cards, by HAMi's names."""

import orjson

from hami_operator.model.allocations import Instance
from hami_operator.vendors.seam import Vendor

# Container environment.
PRIORITY_ENV = "CUDA_TASK_PRIORITY"
CORE_POLICY_ENV = "GPU_CORE_UTILIZATION_POLICY"
VISIBLE_DEVICES_ENV = "NVIDIA_VISIBLE_DEVICES"


class Nvidia(Vendor):
    """Its requests depend on the operator's settings, so `formats.limits` reads them."""

    def read_instances(self, text: str) -> tuple[Instance, ...]:
        """Their charge is in the allocation string."""
        keys = ("gpuUUID", "migUUID", "profile", "gpuInstanceID", "computeInstanceID")
        try:
            return tuple(
                Instance(
                    *(str(entry[key]) for key in keys),
                    *(str(entry["placement"].get(key, 0)) for key in ("start", "size")),
                )
                for entry in orjson.loads(text)
                if "migUUID" in entry
            )
        except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            return ()


NVIDIA = Nvidia(
    word="NVIDIA",
    maker="NVIDIA",
    is_default=True,
    has_stock_plugin=True,
    register="hami.io/node-nvidia-register",
    links="hami.io/node-nvidia-score",
    shared_mode="hami-core",
    partitioned_mode="mig",
    modes=("hami-core", "mig", "mps"),
    dra_driver="gpu.nvidia.com",
    pci_id="10de",
    count="nvidia.com/gpu",
    memory="nvidia.com/gpumem",
    percent="nvidia.com/gpumem-percentage",
    cores="nvidia.com/gpucores",
    priority="nvidia.com/priority",
    use_models="nvidia.com/use-gputype",
    ban_models="nvidia.com/nouse-gputype",
    use_uuids="nvidia.com/use-gpuuuid",
    ban_uuids="nvidia.com/nouse-gpuuuid",
    use_modes="nvidia.com/vgpu-mode",
    numa_bind="nvidia.com/numa-bind",
    allocated="hami.io/vgpu-devices-allocated",
    to_allocate="hami.io/vgpu-devices-to-allocate",
    instances="hami.io/vgpu-mig-allocations",
)
