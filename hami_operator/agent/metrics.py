"""HAMi's monitor series and our own, from one listing and one inventory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from immutables import Map
from prometheus_client import Metric, generate_latest

from hami_operator import __version__
from hami_operator.agent.health import Inventory
from hami_operator.agent.lister import Listing
from hami_operator.agent.partitioner import Held
from hami_operator.agent.regions import Fault
from hami_operator.agent.tenants import Resident, Tenant
from hami_operator.formats.quantities import MIB
from hami_operator.vendors.nvidia import NVIDIA

SERIES = {
    "hami_host_gpu_memory_used_bytes": "Memory in use on the card.",
    "hami_host_gpu_utilization_ratio": "The card's utilisation, 0 to 100.",
    "hami_host_gpu_memory_controller_utilization_ratio": "Its memory's utilisation, 0 to 100.",
    "hami_host_gpu_memory_unaccounted_bytes": "Memory in use that no container's share explains.",
    "hami_host_gpu_healthy": "1 while the card is healthy.",
    "hami_vgpu_memory_used_bytes": "Memory that the container uses on the card.",
    "hami_vgpu_memory_limit_bytes": "The memory limit that libvgpu applies.",
    "hami_container_device_memory_bytes": "The same as hami_vgpu_memory_used_bytes.",
    "hami_vgpu_memory_context_bytes": "The part of it in CUDA contexts.",
    "hami_vgpu_memory_module_bytes": "The part of it in modules.",
    "hami_vgpu_memory_buffer_bytes": "The part of it in buffers.",
    "hami_container_device_utilization_ratio": "The container's percent of the whole card.",
    "hami_container_last_kernel_elapsed_seconds": "Time since the container's last kernel launch.",
    "hami_container_blocked": "1 while a container of higher priority pauses this one.",
    "hami_container_device_unallocated": "1 if the container uses a card that it was not given.",
    "hami_mig_device_info": "1 for each MIG instance that a container has.",
    "hami_agent_regions_skipped": "Containers whose region cannot be read.",
    "hami_agent_allocations_total": "Allocate calls by outcome.",
    "hami_agent_build_info": "The agent's version.",
}

_Sample = tuple[str, dict[str, str], float | None]
_ZONE = {"zone": "vGPU"}


class Scrape(NamedTuple):
    node: str
    inventory: Inventory
    listing: Listing
    allocations: Mapping[str, int]
    now: float
    instances: Sequence[Held] = ()
    pods: Mapping[str, Resident] = Map()

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                name.removesuffix("_total"), text, "counter" if "_total" in name else "gauge"
            )
            for name, text in SERIES.items()
        }
        accounted: Counter[str] = Counter()
        parts = self._containers(accounted), self._instances(), self._cards(accounted), self._own()
        for samples in parts:
            for name, labels, value in samples:
                if value is not None:
                    families[name].add_sample(name, labels, value)
        yield from families.values()

    def _containers(self, accounted: Counter[str]) -> Iterator[_Sample]:
        # A pod and its replacement can share a name for a moment. The later launch stands.
        latest = {
            tenant[:3]: (tenant, entry.region)
            for entry in sorted(self.listing.entries, key=lambda each: each.region.last_kernel)
            if (tenant := entry.tenant) and tenant.running
        }
        for tenant, region in latest.values():
            granted = {share.card: share.memory * MIB for share in tenant.shares}
            idle = max(0, self.now - region.last_kernel) if region.last_kernel else None
            for index, device in enumerate(region.devices):
                # The tenant wrote this text, so it becomes a label only if it names a real card.
                if device.uuid not in granted and device.uuid not in self.inventory:
                    continue
                labels = _labels(tenant, index, device.uuid)
                yield "hami_vgpu_memory_used_bytes", labels, device.used
                yield "hami_vgpu_memory_limit_bytes", labels, device.limit
                yield "hami_container_device_memory_bytes", labels, device.used
                yield "hami_vgpu_memory_context_bytes", labels, device.context
                yield "hami_vgpu_memory_module_bytes", labels, device.module
                yield "hami_vgpu_memory_buffer_bytes", labels, device.buffer
                yield "hami_container_device_utilization_ratio", labels, device.utilization
                yield "hami_container_last_kernel_elapsed_seconds", labels, idle
                yield "hami_container_blocked", labels, region.signals.recent_kernel < 0
                if device.uuid not in granted:
                    yield "hami_container_device_unallocated", labels, 1
            # Nobody explains more than their share, whatever their region claims.
            used = {device.uuid: device.used for device in region.devices}
            accounted.update({card: min(most, used.get(card, 0)) for card, most in granted.items()})

    def _instances(self) -> Iterator[_Sample]:
        """dcgm-exporter knows no instance that was made after its start."""
        for deed, partition, profile in self.instances:
            pod = self.pods.get(deed.owner.uid)
            for tenant in pod.tenants.values() if pod else ():
                for index, share in enumerate(tenant.shares):
                    if (share.card, share.place) == (deed.card, deed.place):
                        facts = {
                            "mig_uuid": partition.uuid,
                            "profile": profile,
                            "gpu_instance_id": str(partition.id),
                            "compute_instance_id": str(partition.computes[0]),
                        }
                        yield "hami_mig_device_info", _labels(tenant, index, deed.card) | facts, 1

    def _cards(self, accounted: Counter[str]) -> Iterator[_Sample]:
        for gpu, fault, *_ in self.inventory.values():
            card = _ZONE | {
                "device_index": str(gpu.index),
                "device_uuid": gpu.uuid,
                "device_type": f"{NVIDIA.word}-{gpu.name}",
            }
            labels = card | {"node": self.node}
            yield "hami_host_gpu_healthy", labels, not fault
            if not gpu.answers:
                continue
            yield "hami_host_gpu_utilization_ratio", labels, gpu.utilization
            yield "hami_host_gpu_memory_controller_utilization_ratio", card, gpu.memory_utilization
            if gpu.used is not None:
                yield "hami_host_gpu_memory_used_bytes", labels, gpu.used + gpu.reserved
                # What runs in an instance has no region, and cannot take more than its share.
                rest = None if gpu.partitioned else max(0, gpu.used - accounted[gpu.uuid])
                yield "hami_host_gpu_memory_unaccounted_bytes", labels, rest

    def _own(self) -> Iterator[_Sample]:
        node = {"node": self.node}
        for fault in Fault:
            count = self.listing.skipped.count(fault)
            yield "hami_agent_regions_skipped", node | {"reason": fault.value}, count
        for outcome, count in self.allocations.items():
            yield "hami_agent_allocations_total", node | {"outcome": outcome}, count
        yield "hami_agent_build_info", node | {"version": __version__}, 1


def _labels(tenant: Tenant, index: int, card: str) -> dict[str, str]:
    return _ZONE | {
        "namespace": tenant.namespace,
        "pod": tenant.pod,
        "container": tenant.container,
        "vdevice_index": str(index),
        "device_uuid": card,
    }
