"""The device plugin's gRPC server, and its registration with each run of the kubelet."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import grpc

from hami_operator.agent import slots
from hami_operator.agent.allocator import Allocator, Offer
from hami_operator.agent.kubelet import OPTIONS, Kubelet, KubeletError
from hami_operator.agent.matching import RefusedError
from hami_operator.agent.messages import wire
from hami_operator.agent.standing import Standing
from hami_operator.cluster.api import ClusterError

log = logging.getLogger(__name__)

_DISPLACED = (
    "another device plugin, probably NVIDIA's, has taken over {} on this node; "
    "remove it from the node (under the GPU Operator, with the node label "
    "nvidia.com/gpu.deploy.device-plugin=false)"
)
_CHECK_SECONDS = 1.0
_PROBE_SECONDS = 0.01
"""A kubelet that has just started rejects GPU pods until a plugin registers, so be quick."""
_QUIET_SECONDS = 2.0
_STALLED_SECONDS = 30.0


class Plugin:
    def __init__(
        self,
        kubelet: Kubelet,
        offer: Offer,
        new_allocator: Callable[[], Allocator],
        on_change: Callable[[], None],
    ) -> None:
        self.connected = self.displaced = False
        self.outcomes = dict.fromkeys(("served", "refused", "ambiguous", "failed"), 0)
        self._kubelet, self._offer = kubelet, offer
        self._new_allocator, self._on_change = new_allocator, on_change
        self._allocator, self._last_call = new_allocator(), 0.0
        self._offer_changed, self._hung_up = asyncio.Event(), asyncio.Event()

    @property
    def serving(self) -> bool:
        return self.connected and not self.displaced

    @property
    def displacement(self) -> str:
        return _DISPLACED.format(self._kubelet.resource)

    def offer(self, offer: Offer) -> None:
        if offer != self._offer:
            self._offer = offer
            self._offer_changed.set()

    async def run(self) -> None:
        pause = _PROBE_SECONDS
        while True:
            log.info("Waiting for the kubelet in %s", self._kubelet.plugins)
            while not self._kubelet.is_listening():  # noqa: ASYNC110  # nothing signals this
                await asyncio.sleep(_PROBE_SECONDS)
            began = time.monotonic()
            try:
                await self._serve()
            except (KubeletError, OSError, RuntimeError) as error:
                log.warning("Cannot register with the kubelet: %s", error)
            pause = _PROBE_SECONDS if time.monotonic() - began > 1 else min(pause * 2, 2)
            await asyncio.sleep(pause)

    async def drain(self) -> None:
        """Serve the pods that are already bound here, or on their way. New ones must be paused."""
        busy = began = time.monotonic()
        with suppress(ClusterError):
            while self.serving and (now := time.monotonic()) - busy < _QUIET_SECONDS:
                if now - max(began, self._last_call) > _STALLED_SECONDS:
                    log.warning("Leaving, though pods that are bound here have not been served")
                    return
                await asyncio.sleep(0.5)
                with suppress(KubeletError):
                    if await self._allocator.is_idle():
                        continue
                busy = time.monotonic()

    async def _serve(self) -> None:
        """Until the kubelet hangs up, or removes our socket as it does when it starts."""
        for old in self._kubelet.plugins.glob("hami-????????.sock"):
            old.unlink(missing_ok=True)
        # From 1.37, a kubelet refuses a name whose last connection it has yet to clear away.
        socket = self._kubelet.plugins / f"hami-{secrets.token_hex(4)}.sock"
        self._allocator, self._hung_up = self._new_allocator(), asyncio.Event()
        server = grpc.aio.server(handlers=[self._handlers()])
        server.add_insecure_port(f"unix:{socket}")
        await server.start()
        try:
            await self._kubelet.register(socket.name)
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hung_up.wait(), 5)
                if not self.connected or not socket.exists():
                    return
        finally:
            self._connect(False)
            await server.stop(None)

    def _handlers(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": unary(self._options),
            "ListAndWatch": stream(self._list_and_watch),
            "GetPreferredAllocation": unary(self._prefer),
            "Allocate": unary(self._allocate),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    def _connect(self, connected: bool, displaced: bool = False) -> None:
        self.connected, self.displaced = connected, displaced
        self._on_change()

    async def _options(self, request: bytes, context: Any) -> bytes:
        return bytes(OPTIONS.SerializeToString())

    async def _list_and_watch(self, request: bytes, context: Any) -> AsyncIterator[bytes]:
        """Ending the stream makes us register again.

        While displaced it stays open and silent: the kubelet would take a list from us for the
        other plugin's, and our hanging up for the other plugin's too.
        """
        hung_up, sent = self._hung_up, None
        standing = Standing(time.monotonic())
        try:
            while not standing.dropped:
                self._offer_changed.clear()
                cards = self._offer.cards
                message = slots.devices(cards, self._offer.settings.numa_hints).SerializeToString()
                if message != sent and not standing.displaced:
                    yield (sent := message)
                    standing = standing.after_sending(cards, time.monotonic())
                if not self.connected or self.displaced != standing.displaced:
                    if standing.displaced:
                        log.warning("This node takes no pods: %s", self.displacement)
                    else:
                        log.info("Registered with the kubelet")
                    self._connect(True, standing.displaced)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._offer_changed.wait(), _CHECK_SECONDS)
                with suppress(KubeletError):
                    allocatable = await self._kubelet.allocatable()
                    standing = standing.after_seeing(allocatable, time.monotonic())
        finally:
            if hung_up is self._hung_up:
                self._connect(False)
            hung_up.set()

    async def _prefer(self, request: bytes, context: Any) -> bytes:
        """The allocation picks the cards. This only makes the kubelet's records name them too."""
        response = wire.PreferenceResponse()
        for ask in wire.PreferenceRequest.FromString(request).containers:
            ids = await self._allocator.prefer(ask.size, ask.available, ask.required, self._offer)
            response.containers.add(device_ids=ids)
        return bytes(response.SerializeToString())

    async def _allocate(self, request: bytes, context: Any) -> bytes:
        response, self._last_call = wire.AllocateResponse(), time.monotonic()
        try:
            asks = wire.AllocateRequest.FromString(request).containers
            if len(asks) != 1:
                raise RefusedError(f"the kubelet asked for {len(asks)} containers in one call")
            answer = await self._allocator.allocate(asks[0].device_ids, self._offer)
            response.containers.append(answer)
        except (RefusedError, KubeletError, ClusterError) as error:
            log.warning("Refusing a container: %s", error)
            self.outcomes[getattr(error, "outcome", "failed")] += 1
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"hami-operator: {error}")
        self.outcomes["served"] += 1
        return bytes(response.SerializeToString())
