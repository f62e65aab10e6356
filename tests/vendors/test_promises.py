"""The random runs of the scheduler's promises, on clusters of three vendors."""

from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.quotas import Quota, Traits
from hami_operator.placement import cutting
from hami_operator.scheduling import rounds
from tests.scheduling.test_promises import FABRIC, Run, expect_to_break, keep
from tests.scheduling.test_waste_promises import WasteRun
from tests.scheduling.world import HOST, ZONE, World
from tests.values import ask, pod, request
from tests.vendors import fleet, rules

FLEETS = (
    {"": 2, "Ascend910B3": 2, "MLU": 2},
    {fleet.MIG: 1, "XPU": 2, "Enflame": 1},
    {fleet.MIG: 2, "AWSNeuron": 3, "Metax-SGPU": 1},
    {fleet.MIG: 1, "kunlun": 6, "Mthreads": 2},
    {fleet.MIG: 2},
)


class Mixed:
    """Mixed into a run. Its third node has the cards of two vendors."""

    def __init__(self, seed):
        super().__init__(seed)
        self.fleet = FLEETS[seed % len(FLEETS)]
        for name in list(self.nodes):
            del self.nodes[name]
            self.ledger.lose_node(name)
        keys = [*self.fleet] * 3
        for name, some in (("n1", keys[:1]), ("n2", keys[1:2]), ("n3", (keys[2], keys[0]))):
            node = fleet.node(name, {key: self.fleet[key] for key in some})
            labels = Map({HOST: name, ZONE: self.rng.choice("xxy")})
            self.put_node(replace(node, labels=labels, pods=9, others=Map({FABRIC: 1})))

    def create(self, app, count=1, cards=1, **fields):
        self.model = cards and fleet.random_pod(self.rng, self.rng.choice([*self.fleet]), "")[0]
        pods = super().create(app, count, cards=cards, **fields | {"cpu": fields["cpu"] // 2})
        self.model = None
        return pods

    def add(self, pod):
        if model := getattr(self, "model", None):
            request = pod.request._replace(asks=model.request.asks, policy=model.request.policy)
            labels, traits = pod.labels.update(model.labels), Traits(vendor=model.vendor)
            pod = replace(pod, request=request, labels=labels, traits=traits)
        return super().add(pod)

    def quota(self, quota):
        vendor = self.rng.choice([*self.fleet]).replace(fleet.MIG, "")
        memory = quota.memory and 2 * quota.memory
        super().quota(Quota("team", "q", memory, cards=quota.cards, vendor=vendor))

    def put(self, pod):
        if pod.node and not self.pods[pod.uid].node:
            # Which of two came first matters only to MetaX's classes, and two binds can cross.
            here = [each for each in self.bound if each.node == pod.node]
            here = [each for each in here if each.labels.get("class") != "online"]
            keep(1, rules.may_start(self.nodes[pod.node], here, pod), f"{pod} breaks a rule")
            self.seen[f"placed {pod.vendor}"] += bool(pod.allocation)
        return super().put(pod)


class VendorRun(Mixed, Run):
    pass


class VendorWasteRun(Mixed, WasteRun):
    pass


@pytest.mark.parametrize("kind", [VendorRun, VendorWasteRun])
@pytest.mark.parametrize("seed", range(len(FLEETS)))
def test_the_promises_hold_for_three_vendors(kind, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(rounds, "HEAD_START", 3)
    seen = (run := kind(seed)).play()
    assert all(seen[f"placed {key.replace(fleet.MIG, '')}"] for key in run.fleet)
    assert seen["waited"] > 10


def test_instances_that_overlap_are_caught(monkeypatch):
    monkeypatch.setattr(cutting, "free_places", lambda sizes, size, taken: size.places)
    monkeypatch.setattr("hami_operator.placement.soundness.every", lambda marks: 0)
    expect_to_break(1, [VendorRun(4)])


def test_quotas_that_add_vendors_together_are_caught(monkeypatch):
    monkeypatch.setattr(Quota, "covers", lambda self, traits: True)
    expect_to_break(3, map(VendorRun, range(20)))


def test_room_that_is_gathered_on_one_vendors_cards_does_not_hold_up_anothers():
    cluster = World(patience=10)
    for key in ("", "Ascend910B3"):
        cluster.node(f"n{key}", fleet.node("n", {key: 2}).cards, vendors=(key,))
        for app, count, asked in (("small", 4, ask(32768)), ("large", 1, ask(65536, cards=2))):
            wants, traits = request(asked._replace(vendor=key)), Traits(vendor=key)
            for _ in range(count):
                cluster.add(pod(wants=wants, traits=traits, labels=Map(app=app)))
            cluster.settle(0)
    cluster.settle(30)
    assert {seat.charge.node for seat in cluster.books.seats.values()} == {"n", "nAscend910B3"}
