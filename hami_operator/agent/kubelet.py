"""What we ask of the kubelet."""

import socket
from pathlib import Path
from typing import Any

import grpc
import orjson

from hami_operator.agent.matching import Admitted, Served
from hami_operator.agent.messages import wire
from hami_operator.vendors.nvidia import NVIDIA

OPTIONS = wire.Options(get_preferred_allocation_available=True)
_TIMEOUT = 5.0


class KubeletError(Exception):
    pass


class Kubelet:
    def __init__(self, root: Path, resource: str = NVIDIA.count) -> None:
        self.resource = resource
        self.plugins = root.absolute() / "device-plugins"
        self._registry = self.plugins / "kubelet.sock"
        self._resources = root.absolute() / "pod-resources" / "kubelet.sock"

    def is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(str(self._registry)) == 0

    async def register(self, endpoint: str) -> None:
        request = wire.RegisterRequest(
            version="v1beta1", endpoint=endpoint, resource_name=self.resource, options=OPTIONS
        )
        await _call(self._registry, "/v1beta1.Registration/Register", request)

    async def admitted(self) -> Admitted:
        answer = await _call(self._resources, "/v1.PodResourcesLister/List", wire.Empty())
        return {
            (pod.namespace, pod.name): {
                container.name
                for container in pod.containers
                if any(each.resource_name == self.resource for each in container.devices)
            }
            for pod in wire.PodList.FromString(answer).pods
        }

    async def allocatable(self) -> set[str]:
        """The healthy GPU devices, from whichever plugin spoke last."""
        method = "/v1.PodResourcesLister/GetAllocatableResources"
        answer = wire.Allocatable.FromString(await _call(self._resources, method, wire.Empty()))
        ours = (each for each in answer.devices if each.resource_name == self.resource)
        return {device for each in ours for device in each.device_ids}

    def checkpointed(self) -> Served:
        """The kubelet's durable record of containers served, written after each Allocate.

        A record of our own could not tell whether a kubelet that died had taken our last answer.
        """
        file = self.plugins / "kubelet_internal_checkpoint"
        try:
            entries = orjson.loads(file.read_bytes())["Data"]["PodDeviceEntries"] or ()
            return {
                (entry["PodUID"], entry["ContainerName"])
                for entry in entries
                if entry["ResourceName"] == self.resource
            }
        except FileNotFoundError:
            return set()
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise KubeletError(f"cannot read {file}: {error!r}") from None


async def _call(path: Path, method: str, request: Any) -> bytes:
    # A new channel with a pool of its own has no back-off left over from a kubelet that was down.
    options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    try:
        async with grpc.aio.insecure_channel(f"unix:{path}", options) as channel:
            answer: bytes = await channel.unary_unary(method)(
                request.SerializeToString(), timeout=_TIMEOUT
            )
            return answer
    except grpc.aio.AioRpcError as error:
        raise KubeletError(f"the kubelet at {path} failed: {error.details()}") from None
