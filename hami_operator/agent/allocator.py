"""Answers the kubelet's calls for a container: gathers the evidence that `matching` weighs.

It writes nothing to pods.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hami_operator.agent import hooks, matching, slots
from hami_operator.agent.delivery import Delivery
from hami_operator.agent.kubelet import Kubelet, KubeletError
from hami_operator.agent.matching import Admitted, AmbiguousError, RefusedError, Served, Waiting
from hami_operator.agent.mig import Mig
from hami_operator.agent.settings import AgentSettings
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json, pods
from hami_operator.formats.limits import Defaults
from hami_operator.model.allocations import Share
from hami_operator.model.cards import Card

log = logging.getLogger(__name__)

PATIENCE = 20.0
"""A refusal is final for the pod, but the kubelet admits no other while it waits for us."""
_PREFERENCE_PATIENCE = 2.0


class Offer(NamedTuple):
    cards: tuple[Card, ...]
    """With the driver's reserve, which a pod that is already bound may have been promised."""
    settings: AgentSettings
    """As they apply on this node."""
    delivery: Delivery = Delivery()


class _Found(NamedTuple):
    waiting: Waiting
    shares: tuple[Share, ...]


class Allocator:
    """Serves one run of the kubelet. `watched` gives the node's pods as our watch has them."""

    def __init__(
        self,
        api: Api,
        kubelet: Kubelet,
        node: str,
        watched: Callable[[], Iterable[Json]] = tuple,
        patience: float = PATIENCE,
        mig: Mig | None = None,
        defaults: Defaults = matching.USUAL,
    ) -> None:
        self._api, self._kubelet, self._node = api, kubelet, node
        self._watched, self._patience = watched, patience
        self._mig, self._defaults = mig, defaults
        self._turn = asyncio.Lock()
        # The kubelet also writes its checkpoint when our device list changes, and that write can
        # replace a newer one.
        self._answered: set[tuple[str, str]] = set()
        self._preferred: dict[frozenset[str], _Found] = {}

    async def prefer(
        self, cards: int, available: Sequence[str], required: Sequence[str], offer: Offer
    ) -> list[str]:
        """It never refuses: Allocate comes next, and says why."""
        async with self._turn:
            self._preferred = {}
            with suppress(RefusedError, KubeletError, ClusterError):
                found = await self._find(cards, offer, min(self._patience, _PREFERENCE_PATIENCE))
                chosen = slots.preferred([each.card for each in found.shares], available, required)
                self._preferred = {frozenset(chosen): found}
                return chosen
            return []

    async def allocate(self, devices: Sequence[str], offer: Offer) -> Any:
        async with self._turn:
            found, self._preferred = self._preferred.get(frozenset(devices)), {}
            waiting, shares = found or await self._find(len(devices), offer, self._patience)
            given = (waiting, shares, offer.settings, offer.delivery)
            try:
                response = (self._mig and await self._mig.serve(*given)) or hooks.response(*given)
            except OSError as error:
                raise RefusedError(f"cannot prepare the mounts of {waiting}: {error}") from None
            self._answered.add((waiting.uid, waiting.container["name"]))
            amounts = ", ".join(f"{share.memory} MiB of {share.card}" for share in shares)
            log.info("Giving %s %s", waiting, amounts)
            return response

    async def is_idle(self) -> bool:
        """Whether every pod that is bound here has been served."""
        admitted, bodies = await self._kubelet.admitted(), await self._list()
        served = self._served(bodies)
        return not any(
            matching.next_unserved(
                body, admitted.get(matching.key(body), set()), served, self._defaults
            )
            for body in bodies
        )

    async def _find(self, cards: int, offer: Offer, patience: float) -> _Found:
        deadline, pause = time.monotonic() + patience, 0.02
        while True:
            try:
                admitted = await self._kubelet.admitted()
                with suppress(RefusedError, ClusterError):
                    if bodies := await self._by_name(admitted):
                        return self._weigh(bodies, admitted, cards, offer)
                return self._weigh(await self._list(), admitted, cards, offer)
            except (AmbiguousError, KubeletError, ClusterError) as error:
                # The kubelet also limits the rate at which it lists its pods.
                log.debug("Allocate waits: %s", error)
                if time.monotonic() + pause > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)

    def _weigh(self, bodies: list[Json], admitted: Admitted, cards: int, offer: Offer) -> _Found:
        waiting = matching.identify(bodies, admitted, self._served(bodies), cards, self._defaults)
        shares = matching.granted(
            waiting, bodies, admitted, self._node, offer.cards, self._defaults
        )
        return _Found(waiting, shares)

    async def _by_name(self, admitted: Admitted) -> list[Json] | None:
        """The usual case without a list, which can cost the API server every pod that it has.

        That is a watch that knows all of the kubelet's pods, of which one is unserved, and new.
        That one is read afresh: the kubelet gives names only, and a watch that trails could offer
        the allocation of an earlier pod of the same name.
        """
        known = {key: body for body in self._watched() if (key := matching.key(body)) in admitted}
        if known.keys() != admitted.keys():
            return None
        served = self._served(known.values())
        unserved = matching.unserved(known.values(), admitted, served, self._defaults)
        if len(unserved) != 1:
            return None
        key = matching.key(unserved[0].pod)
        fresh = await self._api.get(path("pods", *key))
        if fresh["metadata"]["uid"] != unserved[0].uid or "startTime" in fresh["status"]:
            return None
        return list((known | {key: fresh}).values())

    async def _list(self) -> list[Json]:
        here = f"spec.nodeName={self._node},{pods.LIVE}"
        return await self._api.items(path("pods"), fieldSelector=here)

    def _served(self, bodies: Iterable[Json]) -> Served:
        uids = {body["metadata"]["uid"] for body in bodies}
        self._answered = {each for each in self._answered if each[0] in uids}
        return self._answered | self._kubelet.checkpointed()
