"""NVIDIA's cards, by HAMi's names."""

import orjson

from hami_operator.model.allocations import Allocation, Instance
from hami_operator.model.cards import Card
from hami_operator.vendors import mig
from hami_operator.vendors.seam import Bound, Json, Site, Vendor

# Node annotations.
MIG_NOTES = "hami.io/mig-notes"
"""By card, why our agent has it take no pods or offer fewer places."""

# Container environment.
PRIORITY_ENV = "CUDA_TASK_PRIORITY"
CORE_POLICY_ENV = "GPU_CORE_UTILIZATION_POLICY"
VISIBLE_DEVICES_ENV = "NVIDIA_VISIBLE_DEVICES"


class Nvidia(Vendor):
    """Its requests depend on the operator's settings, so `formats.limits` reads them."""

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        return mig.with_profiles(card, entry) if card.partitioned else card

    def entry(self, card: Card) -> Json:
        return {mig.PROFILES: mig.encode_profiles(card.sizes)} if card.sizes else {}

    def extras(self, bound: Bound) -> dict[str, str]:
        found = mig.reservations(bound)
        return {self.instances: orjson.dumps(found).decode()} if found else {}

    def with_places(self, allocation: Allocation, text: str) -> Allocation:
        return mig.with_places(allocation, text)

    def read_instances(self, text: str) -> tuple[Instance, ...]:
        return mig.instances(text)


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
