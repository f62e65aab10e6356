"""The nodes of the churn. A fleet is those with one sort of card."""

from typing import NamedTuple

from hami_operator.cluster.api import path
from hami_operator.sandbox import samples
from hami_operator.sandbox.nodes import node_body
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.bodies import amounts
from tests.chaos.vendors import ASCEND, CAMBRICON
from tests.lab import eventually, scrape

MEMORY = 16000
POOL = {"pool": "churn"}
FLEET, SHARED, MIG = "fleet", "shared", "mig"
"""The label that names a node's fleet, and NVIDIA's two."""


class Host(NamedTuple):
    fleet: str
    cards: int
    cpu: int
    fabric: int = 0
    """Its units of the extended resource."""


HOSTS = {
    "n0": Host(SHARED, 4, 16),
    "n1": Host(SHARED, 4, 8, 2),
    "n2": Host(SHARED, 4, 32),
    "n3": Host(SHARED, 4, 32, 2),
    "n4": Host(SHARED, 4, 16),
    "n5": Host(SHARED, 4, 12),
    "m0": Host(MIG, 3, 24, 2),
    "a0": Host(ASCEND, 2, 16, 2),
    "a1": Host(ASCEND, 2, 8),
    "c0": Host(CAMBRICON, 2, 16, 2),
    "c1": Host(CAMBRICON, 2, 8),
}
LOCKED = ("n0", "m0", "a0", "c0")
"""One of each fleet whose plugin needs a node lock. The other shared nodes have our agent."""


class Fleets:
    def __init__(self, lab):
        self._lab = lab

    def _body(self, short, fewer=0):
        host, name = HOSTS[short], self._lab.node_name(short)
        if host.fleet == SHARED:
            cards = self._lab.cards(short, host.cards, memory=MEMORY, slots=6)
            return node_body(name, cards[fewer:], lock_free=short not in LOCKED)
        if host.fleet == MIG:
            return samples.mig_node(name, DEFAULT, host.cards - fewer)
        return samples.node(name, SHIPPED[host.fleet], cards=host.cards - fewer)

    async def add(self, short):
        """Returns once the operator knows it."""
        lab, host, body = self._lab, HOSTS[short], self._body(short)
        body["metadata"]["labels"] |= lab.selector | POOL | {FLEET: host.fleet}
        for side in ("capacity", "allocatable"):
            body["status"][side] |= amounts(cpu=host.cpu, fabric=host.fabric)
        await lab.api.post(path("nodes"), body)

        async def known():
            leader, name = await lab.sandbox.leader(), "hami_gpu_shared_count"
            found = await scrape(leader.url("metrics"), name) if leader else {}
            return any(s.labels["node"] == lab.node_name(short) for s in found.get(name, ()))

        await eventually(known, f"the operator to know node {short}")

    async def register(self, short, fewer):
        """As a plugin does, which tells the kubelet afterwards."""
        lab, body = self._lab, self._body(short, fewer)
        await lab.annotate_node(lab.node_name(short), body["metadata"]["annotations"])
        room = {key: value for key, value in body["status"]["capacity"].items() if "/" in key}
        status = {"status": {"capacity": room, "allocatable": room}}
        await lab.api.patch(f"{path('nodes', name=lab.node_name(short))}/status", status)
