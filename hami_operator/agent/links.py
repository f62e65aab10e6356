"""How well each pair of cards is connected, by HAMi's scores."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import pynvml

from hami_operator.agent.drivers import Links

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


def scores(handles: Mapping[str, Any]) -> Links:
    """The PCI relation, plus 100 for each NVLink. What a card cannot tell scores nothing."""
    peers = {uuid: Counter(_peers(handle)) for uuid, handle in handles.items()}
    found = {}
    for one, other in combinations(handles, 2):
        level, direct = None, 0
        with suppress(pynvml.NVMLError):
            level = pynvml.nvmlDeviceGetTopologyCommonAncestor(handles[one], handles[other])
        with suppress(pynvml.NVMLError):
            direct = peers[one][address(pynvml.nvmlDeviceGetPciInfo(handles[other]))]
        switched = min(peers[one][_SWITCH], peers[other][_SWITCH])
        found[one, other] = _PCI_SCORES.get(level, 0) + _NVLINK_SCORE * (direct or switched)
    return found


def address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _peers(handle: Any) -> Iterator[str]:
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                yield _peer(handle, link)


def _peer(handle: Any, link: int) -> str:
    with suppress(pynvml.NVMLError):
        kind = pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return _SWITCH
    return address(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))
