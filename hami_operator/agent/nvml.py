"""NVIDIA's driver, through NVML."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import pynvml

from hami_operator.agent.drivers import Gpu, Links

log = logging.getLogger(__name__)

_PCI_SCORES = {
    pynvml.NVML_TOPOLOGY_SYSTEM: 10,
    pynvml.NVML_TOPOLOGY_NODE: 20,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 40,
    pynvml.NVML_TOPOLOGY_SINGLE: 50,
    pynvml.NVML_TOPOLOGY_INTERNAL: 60,
}
_NVLINK_SCORE = 100
_SWITCH = "switch"
_MOST_EVENTS = 1000
_HOST_PID_NAMESPACE = 0xEFFFFFFC
"""The kernel gives its first PID namespace this inode number."""
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NO_PERMISSION,
}


class NvmlDriver:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            self._events = pynvml.nvmlEventSetCreate()
        except pynvml.NVMLError as error:
            raise OSError(
                f"cannot use the NVIDIA driver ({error}); install it on this node, "
                "and run the agent under the NVIDIA container runtime"
            ) from None
        self._handles: dict[str, Any] = {}
        self._sees_host = Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE

    def read(self) -> list[Gpu]:
        xids, gpus, count = self._xids(), [], 0
        with suppress(pynvml.NVMLError):
            count = pynvml.nvmlDeviceGetCount()
        for index in range(count):
            try:
                gpu = self._read(index)
            except pynvml.NVMLError as error:
                log.warning("Card %d does not answer: %s", index, error)
            else:
                gpus.append(gpu._replace(xids=tuple(xids[gpu.uuid])))
        return gpus

    def _read(self, index: int) -> Gpu:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        if uuid not in self._handles:
            critical = pynvml.nvmlEventTypeXidCriticalError
            _optional(pynvml.nvmlDeviceRegisterEvents, handle, critical, self._events)
        self._handles[uuid] = handle
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        memory = memory or _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        mig, _ = _optional(pynvml.nvmlDeviceGetMigMode, handle) or (0, 0)
        *_, pending, failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
        retiring = _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)
        return Gpu(
            uuid=uuid,
            index=index,
            name=pynvml.nvmlDeviceGetName(handle),
            total=memory and memory.total,
            used=memory and memory.used,
            reserved=getattr(memory, "reserved", 0),
            utilization=rates and rates.gpu,
            memory_utilization=rates and rates.memory,
            numa=_numa(handle),
            partitioned=mig == pynvml.NVML_DEVICE_MIG_ENABLE,
            needs_reset=bool(pending or failed or retiring),
        )

    def _xids(self) -> defaultdict[str, list[int]]:
        found = defaultdict(list)
        for _ in range(_MOST_EVENTS):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except pynvml.NVMLError:  # A time-out, or a lost card, which `read` will notice.
                break
            with suppress(pynvml.NVMLError):
                found[pynvml.nvmlDeviceGetUUID(event.device)].append(event.eventData)
        return found

    def links(self) -> Links:
        """HAMi's scores: the PCI relation, plus 100 for each NVLink."""
        peers: dict[str, Counter[str]] = {}
        for uuid, handle in self._handles.items():
            with suppress(pynvml.NVMLError):
                peers[uuid] = Counter(_nvlink_peers(handle))
        scores = {}
        for one, other in combinations(peers, 2):
            with suppress(pynvml.NVMLError):
                pair = self._handles[one], self._handles[other]
                level = _optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, *pair)
                direct = peers[one][_address(pynvml.nvmlDeviceGetPciInfo(pair[1]))]
                switched = min(peers[one][_SWITCH], peers[other][_SWITCH])
                scores[one, other] = _PCI_SCORES.get(level, 0) + _NVLINK_SCORE * (
                    direct or switched
                )
        return scores

    def has_ended(self, pid: int) -> bool:
        return self._sees_host and not Path(f"/proc/{pid}").exists()


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """None where the card or driver lacks the feature. A card that is lost still raises."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNSUPPORTED:
            return None
        raise


def _address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _numa(handle: Any) -> int | None:
    if pci := _optional(pynvml.nvmlDeviceGetPciInfo, handle):
        with suppress(OSError):
            node = int(Path("/sys/bus/pci/devices", _address(pci), "numa_node").read_text())
            return node if node >= 0 else None
    return None


def _nvlink_peers(handle: Any) -> Iterator[str]:
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not _optional(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        kind = _optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            yield _SWITCH
        elif pci := _optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            yield _address(pci)
