"""Two more nodes, on which only moves help. In the churn few pods wait long enough for one.

Each round scatters four tenants over the four cards, with fillers, and then asks for whole cards.
"""

import time
from collections import Counter
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, path
from hami_operator.formats import names
from tests.chaos.fleet import MEMORY
from tests.chaos.services import MOVABLE, control

YARD = {"pool": "yard"}
NODES, CARDS = 2, 2
TENANT, FILLER = 7000, 9000
TENANTS = (("ReplicaSet", 2, MOVABLE), ("StatefulSet", 1, MOVABLE), ("ReplicaSet", 1, {}))
GIVE_UP_SECONDS = 60


class Yard:
    def __init__(self, lab, cluster, rng):
        self._lab, self._now, self._rng = lab, cluster, rng
        self._round, self._asked_at, self._wanted = 0, 0, []

    async def prepare(self):
        lab = self._lab
        for short in (f"y{number}" for number in range(NODES)):
            cards = lab.cards(short, CARDS, memory=MEMORY)
            await lab.node(short, cards, labels=YARD, lock_free=True)
        for number, (kind, count, consent) in enumerate(TENANTS):
            spec = {"nodeSelector": YARD}
            await control(lab, kind, f"t{number}", count, consent, mem=TENANT, spec=spec)

    async def step(self):
        """Goes by what is stored, so a call that fails is simply made again."""
        pods = [pod for pod in self._now.pods.values() if pod.namespace == self._lab.namespace]
        tenants = [pod for pod in pods if pod.owner]
        others = {pod.key.partition("/")[2]: pod for pod in pods if not pod.owner}
        placed = [pod for pod in tenants if pod.staying]
        settled = len(placed) == len(tenants) == NODES * CARDS
        with suppress(ClusterError):
            if self._wanted:
                await self._keep(self._wanted, others)
                served = all(each.node for each in others.values())
                served &= others.keys() == {body["metadata"]["name"] for body in self._wanted}
                if (served and settled) or time.monotonic() > self._asked_at + GIVE_UP_SECONDS:
                    self._round, self._wanted = self._round + 1, []
            elif await self._keep(self._fillers(), others) and settled:
                await self._scatter(placed, others.values())

    async def _keep(self, bodies, present):
        """Makes these the only pods without a controller. Returns whether they were already."""
        wanted = {body["metadata"]["name"]: body for body in bodies}
        for name in sorted(present.keys() - wanted.keys()):
            await self._lab.delete(name)
        for name in sorted(wanted.keys() - present.keys()):
            await self._lab.api.post(path("pods", self._lab.namespace), wanted[name])
        return wanted.keys() == present.keys()

    async def _scatter(self, tenants, fillers):
        """A waiting filler takes the place of a tenant that is deleted."""
        cards = Counter(pod.shares for pod in tenants)
        if not (crowded := [pod for pod in tenants if cards[pod.shares] > 1]):
            self._asked_at, self._wanted = time.monotonic(), self._demand()
        elif all(pod.node or pod.refused for pod in fillers):
            await self._lab.delete(self._rng.choice(crowded).key.partition("/")[2])

    def _fillers(self):
        return [self._body(f"filler-{number}", mem=FILLER) for number in range(NODES * CARDS)]

    def _demand(self):
        """One whole card, two on one node, or a group of two."""
        shape, options = self._rng.choice(("one", "wide", "group")), {"mem": MEMORY}
        if shape == "group":
            options["labels"] = {names.GROUP_LABEL: f"round-{self._round}"}
            options["annotations"] = {names.GROUP_MINIMUM: "2"}
        options["gpu"] = 1 + (shape == "wide")
        return [self._body(f"whole-{n}", **options) for n in range(1 + (shape == "group"))]

    def _body(self, name, **options):
        return self._lab.body(f"{name}-{self._round}", spec={"nodeSelector": YARD}, **options)
