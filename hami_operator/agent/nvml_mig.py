"""NVML's calls for MIG. Each action changes one thing, so that a record can be kept in between."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import byref, c_uint
from itertools import count
from typing import Any

import pynvml

from hami_operator.agent.drivers import Layout, Partition, Profile

_PLAIN = (0, 1, 2, 3, 4, 5, 6, 9)
"""The base profiles and the one with double memory, by the numbers that NVML is asked with."""
_MOST = 64
"""More than any card has of profiles, places or instances."""


def survey(card: Any) -> Layout:
    if pynvml.nvmlDeviceGetMigMode(card)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return Layout()
    profiles, partitions, devices = [], [], _devices(card)
    for number, info in _numbered(lambda n: pynvml.nvmlDeviceGetGpuInstanceProfileInfo(card, n)):
        places = _listed(
            pynvml.nvmlDeviceGetGpuInstancePossiblePlacements,
            pynvml.c_nvmlGpuInstancePlacement_t,
            card,
            info.id,
        )
        profiles.append(
            Profile(
                info.id,
                info.name.removeprefix("MIG "),
                info.memorySizeMB,
                info.multiprocessorCount,
                info.sliceCount,
                tuple((each.start, each.size) for each in places),
                number in _PLAIN,
            )
        )
        standing = _listed(
            pynvml.nvmlDeviceGetGpuInstances, pynvml.c_nvmlGpuInstance_t, card, info.id
        )
        partitions += [_partition(each, info.sliceCount, devices) for each in standing]
    return Layout(tuple(profiles), tuple(partitions))


def set_mode(card: Any, on: int) -> None:
    """NVML returns, and does not raise, why the new mode is only pending."""
    if status := pynvml.nvmlDeviceSetMigMode(card, on):
        raise pynvml.NVMLError(status)


def create(card: Any, profile: int, start: int, size: int) -> int:
    place = pynvml.c_nvmlGpuInstancePlacement_t(start, size)
    made = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(card, profile, byref(place))
    try:
        return int(pynvml.nvmlGpuInstanceGetInfo(made).id)
    except pynvml.NVMLError:
        pynvml.nvmlGpuInstanceDestroy(made)  # A refusal means that nothing was made.
        raise


def fill(card: Any, partition: int) -> None:
    """With double memory come more processors, which only a later compute profile has."""
    handle = pynvml.nvmlDeviceGetGpuInstanceById(card, partition)
    if not (profiles := _compute_profiles(handle)):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    largest = max(profiles, key=lambda each: each.multiprocessorCount)
    pynvml.nvmlGpuInstanceCreateComputeInstance(handle, largest.id)


def empty(card: Any, partition: int) -> None:
    for compute, _ in _computes(pynvml.nvmlDeviceGetGpuInstanceById(card, partition)):
        pynvml.nvmlComputeInstanceDestroy(compute)


def destroy(card: Any, partition: int) -> None:
    pynvml.nvmlGpuInstanceDestroy(pynvml.nvmlDeviceGetGpuInstanceById(card, partition))


ACTIONS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (survey, set_mode, create, fill, empty, destroy)
}


def answer(request: str) -> str:
    """The request is a JSON array: an action, a card's UUID, and the action's numbers."""
    action, uuid, *numbers = json.loads(request)
    try:
        result = ACTIONS[action](pynvml.nvmlDeviceGetHandleByUUID(uuid), *numbers)
    except pynvml.NVMLError as error:
        return json.dumps({"refused": str(error)})
    return json.dumps({"result": result})


def _devices(card: Any) -> list[tuple[int, Any]]:
    """Each compute instance's, with the ID of its GPU instance.

    Nothing leads from an instance to its device: the one in its info is the whole card.
    """
    found = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError_NotFound):
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
            found.append((pynvml.nvmlDeviceGetGpuInstanceId(device), device))
    return found


def _partition(handle: Any, slices: int, devices: list[tuple[int, Any]]) -> Partition:
    info, computes = pynvml.nvmlGpuInstanceGetInfo(handle), _computes(handle)
    own = [device for partition, device in devices if partition == info.id]
    filled = own and any(of.sliceCount == slices for _, of in computes)
    return Partition(
        info.id,
        info.profileId,
        info.placement.start,
        info.placement.size,
        tuple(pynvml.nvmlComputeInstanceGetInfo(each).id for each, _ in computes),
        pynvml.nvmlDeviceGetUUID(own[0]) if filled else "",
        any(map(_is_busy, own)),
    )


def _is_busy(device: Any) -> bool:
    with suppress(pynvml.NVMLError):
        return bool(pynvml.nvmlDeviceGetComputeRunningProcesses_v3(device))
    return False


def _computes(handle: Any) -> list[tuple[Any, Any]]:
    """Each with its profile."""
    call, kind = pynvml.nvmlGpuInstanceGetComputeInstances, pynvml.c_nvmlComputeInstance_t
    profiles = {each.id: each for each in _compute_profiles(handle)}
    return [(each, of) for of in profiles.values() for each in _listed(call, kind, handle, of.id)]


def _compute_profiles(handle: Any) -> list[Any]:
    shared = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    found = _numbered(
        lambda n: pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo(handle, n, shared)
    )
    return [info for _, info in found]


def _numbered(ask: Callable[[int], Any]) -> Iterator[tuple[int, Any]]:
    """The driver may know more profiles than nvidia-ml-py does, or fewer."""
    for number in count():
        try:
            yield number, ask(number)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_INVALID_ARGUMENT or number > _MOST:
                return
            if error.value != pynvml.NVML_ERROR_NOT_SUPPORTED:
                raise


def _listed(call: Callable[..., Any], kind: Any, handle: Any, profile: int) -> list[Any]:
    room, length = (kind * _MOST)(), c_uint(_MOST)
    try:
        call(handle, profile, room, byref(length))
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:  # One variant must not cost the card.
            return []
        raise
    return list(room[: length.value])
