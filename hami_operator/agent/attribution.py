"""Whose is the use of one card, in one reading. What is nobody's could be anybody's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hami_operator.agent.drivers import Gpu, Process
from hami_operator.agent.regions import Device
from hami_operator.formats.quantities import MIB
from hami_operator.model.cards import WHOLE

Holder = tuple[str, str]
"""A pod's UID, and the name of its container."""

_STRAY_BYTES = 256 * MIB
"""A card's use of memory exceeds its processes' by a little."""


class Sample(NamedTuple):
    """Of one share. None is what cannot be told."""

    memory: int | None
    """In MiB."""
    cores: int | None
    worked: bool | None
    most_cores: int | None
    """If all work that is nobody's was its own. A peak that is too low would give bad advice."""


def attribute(
    gpu: Gpu | None,
    holders: Mapping[Holder, Device | None],
    stopped: Iterable[Holder],
    owners: Mapping[int, Holder],
) -> dict[Holder, Sample]:
    """`holders` are the card's running containers, each with what its region says of the card.

    `owners` are by PID. They may be of containers that have just ended.
    """
    partitioned = bool(gpu and gpu.partitioned)
    if not gpu or not gpu.answers or partitioned:
        gpu = Gpu("", 0, "")
    known = [each for each in gpu.processes if each.pid in owners]
    strangers = [each for each in gpu.processes if each.pid not in owners]
    stray_work = any(map(_works, strangers)) or bool(gpu.load and not any(map(_works, known)))
    load = gpu.utilization if gpu.load is None else gpu.load
    sees_work = gpu.load is not None and not stray_work
    sees_memory = gpu.used is not None and gpu.used - _memory(known) <= _STRAY_BYTES
    stray_cores = 0 if sees_work else sum(each.cores for each in strangers) or load
    alone = len(holders) == 1 and all(owners[each.pid] in holders for each in known)

    def sample(holder: Holder, device: Device | None) -> Sample:
        own = [each for each in known if owners[each.pid] == holder]
        memory: int | None = _memory(own)
        if device:
            # libvgpu holds the container to its own count, which need not be the driver's.
            memory = max(device.used, memory or 0)
        elif not sees_memory:
            memory = gpu.used if alone else None
        cores = max(sum(each.cores for each in own), device.utilization if device else 0)
        most = min(WHOLE, cores + (stray_cores or 0), max(cores, load or WHOLE))
        if alone:
            cores = most
        worked = bool(cores) or any(map(_works, own)) or (alone and stray_work)
        return Sample(
            None if memory is None else -(-min(memory, 2**50) // MIB),
            min(cores, WHOLE) if cores or sees_work else None,
            worked if worked or sees_work else None,
            most if most or stray_cores is not None else None,
        )

    # A status trails its container, which may be running again.
    at_rest = dict.fromkeys(stopped, Sample(0, 0, None if stray_work or partitioned else False, 0))
    return at_rest | {holder: sample(holder, device) for holder, device in holders.items()}


def _works(process: Process) -> bool:
    return bool(process.cores or process.other_work)


def _memory(processes: Sequence[Process]) -> int:
    return sum(each.memory or 0 for each in processes)
