"""The kubelet's side of the two gRPC services, scripted by the test."""

import asyncio
import json
from contextlib import suppress

import grpc

from hami_operator.agent.messages import wire
from hami_operator.vendors.nvidia import NVIDIA


class ScriptedKubelet:
    def __init__(self, root):
        self.plugins, self._resources = root / "device-plugins", root / "pod-resources"
        self.devices, self.pods, self.throttled = None, {}, 0
        self.resource = NVIDIA.count
        self.usurper, self.endpoints = None, []
        """The devices of another plugin that has registered since ours."""
        self._server = self._channel = self._watching = None

    async def start(self):
        for directory in (self.plugins, self._resources):
            directory.mkdir(parents=True, exist_ok=True)
            for socket in directory.glob("*.sock"):
                socket.unlink()
        services = {
            "v1beta1.Registration": {"Register": self._register},
            "v1.PodResourcesLister": {
                "List": self._list,
                "GetAllocatableResources": self._allocatable,
            },
        }
        self._server = grpc.aio.server(
            handlers=[
                grpc.method_handlers_generic_handler(
                    service,
                    {
                        name: grpc.unary_unary_rpc_method_handler(each)
                        for name, each in methods.items()
                    },
                )
                for service, methods in services.items()
            ]
        )
        for directory in (self.plugins, self._resources):
            self._server.add_insecure_port(f"unix:{directory}/kubelet.sock")
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)
        if self._channel:
            self._watching.cancel()
            await self._channel.close()
        self.devices = self._channel = None

    def checkpoint(self, pod, container):
        entry = {"PodUID": pod["metadata"]["uid"], "ContainerName": container}
        data = {"PodDeviceEntries": [entry | {"ResourceName": self.resource}]}
        (self.plugins / "kubelet_internal_checkpoint").write_text(json.dumps({"Data": data}))

    async def allocate(self):
        """The memory limit that the plugin gives to a container with one card."""
        return {each.key: each.value for each in (await self.answer()).envs}[
            "CUDA_DEVICE_MEMORY_LIMIT_0"
        ]

    async def answer(self, cards=1):
        request = wire.AllocateRequest(containers=[{"device_ids": ["any"] * cards}])
        call = self._channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        [container] = wire.AllocateResponse.FromString(
            await call(request.SerializeToString())
        ).containers
        return container

    async def _register(self, request, context):
        asked = wire.RegisterRequest.FromString(request)
        endpoint, self.resource = self.plugins / asked.endpoint, asked.resource_name
        self.usurper = None
        self.endpoints.append(endpoint.name)
        if self._channel:
            await self._channel.close()
        options = [("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.aio.insecure_channel(f"unix:{endpoint}", options)
        self._watching = asyncio.create_task(self._watch())
        return b""

    async def _watch(self):
        with suppress(grpc.aio.AioRpcError):
            async for each in self._channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""):
                self.devices = {d.id: d.health for d in wire.Devices.FromString(each).devices}
        self.devices = None

    async def _allocatable(self, request, context):
        ours = [device for device, health in (self.devices or {}).items() if health == "Healthy"]
        ids = ours if self.usurper is None else self.usurper
        devices = [{"resource_name": self.resource, "device_ids": [each]} for each in ids]
        return wire.Allocatable(devices=devices).SerializeToString()

    async def _list(self, request, context):
        if self.throttled:
            self.throttled -= 1
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        devices = [{"resource_name": self.resource, "device_ids": ["any"]}]
        pods = [
            {
                "namespace": namespace,
                "name": name,
                "containers": [{"name": each, "devices": devices} for each in served],
            }
            for (namespace, name), served in self.pods.items()
        ]
        return wire.PodList(pods=pods).SerializeToString()
