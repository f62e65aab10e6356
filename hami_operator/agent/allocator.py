"""Answers Allocate: gathers the evidence that `handover` weighs. It writes nothing to pods."""

import asyncio
import logging
import time
from typing import Any, NamedTuple

from hami_operator.agent import handover, hooks
from hami_operator.agent.handover import AmbiguousError, HandoverError
from hami_operator.agent.kubelet import Kubelet, KubeletError
from hami_operator.agent.messages import wire
from hami_operator.agent.settings import AgentSettings
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json, pods
from hami_operator.model.cards import Card

log = logging.getLogger(__name__)

PATIENCE = 20.0
"""A refusal is final for the pod, but the kubelet admits no other while it waits for us."""


class Offer(NamedTuple):
    cards: tuple[Card, ...]
    settings: AgentSettings
    """As they apply on this node."""


class Allocator:
    """Serves one run of the kubelet."""

    def __init__(self, api: Api, kubelet: Kubelet, node: str, patience: float = PATIENCE) -> None:
        self._api, self._kubelet, self._node, self._patience = api, kubelet, node, patience
        self._turn = asyncio.Lock()
        # The kubelet also writes its checkpoint when our device list changes, and that write can
        # replace a newer one.
        self._answered: set[tuple[str, str]] = set()

    async def allocate(self, cards: int, offer: Offer) -> Any:
        async with self._turn:
            deadline, pause = time.monotonic() + self._patience, 0.02
            while True:
                try:
                    return await self._attempt(cards, offer)
                except (AmbiguousError, KubeletError, ClusterError) as error:
                    # The kubelet also limits the rate at which it lists its pods.
                    log.debug("Allocate waits: %s", error)
                    if time.monotonic() + pause > deadline:
                        raise
                await asyncio.sleep(pause)
                pause = min(pause * 2, 1)

    async def is_idle(self) -> bool:
        """Whether every pod that is bound here has been served."""
        admitted, bodies, served = await self._evidence()
        return not any(
            handover.next_unserved(body, admitted.get(handover.key(body), set()), served)
            for body in bodies
        )

    async def _evidence(self) -> tuple[handover.Admitted, list[Json], handover.Served]:
        admitted = await self._kubelet.admitted()
        # Not from our watch: the kubelet lists names only, and a watch that trails could offer
        # the allocation of an earlier pod of the same name.
        here = f"spec.nodeName={self._node},{pods.LIVE}"
        bodies = await self._api.items(path("pods"), fieldSelector=here)
        uids = {body["metadata"]["uid"] for body in bodies}
        self._answered = {each for each in self._answered if each[0] in uids}
        return admitted, bodies, self._answered | self._kubelet.checkpointed()

    async def _attempt(self, cards: int, offer: Offer) -> Any:
        admitted, bodies, served = await self._evidence()
        waiting = handover.identify(bodies, admitted, served, cards)
        shares = handover.granted(waiting, bodies, admitted, self._node, offer.cards)
        try:
            mounts = hooks.prepare_mounts(waiting, offer.settings)
        except OSError as error:
            raise HandoverError(f"cannot prepare the mounts of {waiting}: {error}") from None
        self._answered.add((waiting.uid, waiting.container["name"]))
        given = ", ".join(f"{share.memory} MiB of {share.card}" for share in shares)
        log.info("Giving %s %s", waiting, given)
        variables = hooks.environment(shares, offer.settings)
        return wire.ContainerResponse(
            envs=[{"key": key, "value": value} for key, value in variables.items()],
            mounts=[mount._asdict() for mount in mounts],
        )
