"""The books under random binds, deletions and events that come twice or out of order."""

import asyncio
import dataclasses
import random
from collections import Counter
from dataclasses import replace
from enum import Enum

import pytest
from immutables import Map

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.quotas import Quota
from hami_operator.model.requests import Role
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import allowance
from hami_operator.scheduling.effects import HoldExpired
from tests.values import ask, card, node, pod

NODES = [node("n1", [card(0, slots=3), card(1, memory=8000)]), node("n2", 1)]
QUOTA = 30000


def random_pod(rng):
    def one(role):
        amounts = {
            "memory": rng.choice([0, 1000, 3000, 7000]),
            "cores": rng.choice([0, 0, 30, 100]),
        }
        return ask(**amounts, percent=rng.choice([25, 100]), cards=rng.choice([1, 1, 2]), role=role)

    roles = [*rng.choices([Role.INIT, Role.SIDECAR], k=rng.randint(0, 2)), Role.APP]
    return pod(*map(one, roles), version=1)


def recount(allocations):
    """Each card's use, worked out phase by phase without the model's help."""
    totals = Counter()
    for grants in allocations:
        lasting = [grant for grant in grants if grant.container.role is not Role.INIT]
        phases = [lasting] + [
            [init, *(g for g in lasting if g.container.position < init.container.position)]
            for init in grants
            if init.container.role is Role.INIT
        ]
        most = Counter()
        for phase in phases:
            now = Counter()
            for share in (share for grant in phase for share in grant.shares):
                now.update(
                    {
                        (share.card, 0): share.memory,
                        (share.card, 1): share.cores,
                        (share.card, 2): 1,
                    }
                )
            most |= now
        totals += most
    return totals


def assert_within_limits(totals):
    for each in (each for host in NODES for each in host.cards):
        for side, limit in enumerate((each.memory, each.cores, each.slots)):
            assert totals[each.uuid, side] <= limit
    assert sum(value for (_, side), value in totals.items() if side == 0) <= QUOTA


class World:
    """An API server's truth, and a watch that garbles it."""

    def __init__(self, seed):
        self.rng, self.cache, self.placer = random.Random(seed), DeviceCache(), Placer()
        self.truth, self.ever, self.events, self.binds = {}, [], [], 0

    def create(self, ledger):
        new = random_pod(self.rng)
        self.truth[new.uid] = new
        self.ever.append(new)
        self.events.append(new)

    def filter(self, ledger):
        old = self.rng.choice(self.ever[-6:])
        charge = ledger.books.charges.get(old.uid)
        if not ledger.is_gone(old.uid) and (not charge or charge.stage is Stage.HELD):
            seen = ledger.books.without_charge(old.uid)
            found = self.placer.choose(seen, old, ["n1", "n2"], allowance(seen, old))
            if found:
                ledger.hold(Charge.of(old, found.node, found.allocation, Stage.HELD), 0)

    def bind(self, ledger, expire=False):
        held = sorted(uid for uid, c in ledger.books.charges.items() if c.stage is Stage.HELD)
        if not held:
            return
        charge = ledger.books.charges[uid := self.rng.choice(held)]
        if expire or uid not in self.truth:
            ledger.release_hold(uid)
            return
        ledger.move_on(uid, Stage.SENT, 0)
        self.truth[uid] = replace(
            charge.pod, node=charge.node, allocation=charge.allocation, version=2
        )
        self.events.append(self.truth[uid])
        self.binds += 1

    def expire(self, ledger):
        self.bind(ledger, expire=True)

    def delete(self, ledger):
        if self.truth:
            self.events.append(self.truth.pop(self.rng.choice(sorted(self.truth))).uid)

    def deliver(self, ledger, again=0.3):
        if self.events:
            at = self.rng.randrange(len(self.events))
            event = self.events[at] if self.rng.random() < again else self.events.pop(at)
            (ledger.lose_pod if isinstance(event, str) else ledger.see_pod)(event)


@pytest.mark.parametrize("seed", range(25))
async def test_no_card_is_overcommitted_and_the_books_equal_a_recount(seed):
    world = World(seed)
    async with world.cache.edit() as ledger:
        for each in NODES:
            ledger.see_node(each, 1)
        ledger.see_quotas("default", "q", [Quota("default", "q", QUOTA)])
        world.create(ledger)
    steps = (world.create, world.filter, world.bind, world.expire, world.delete, world.deliver)
    for step in world.rng.choices(steps, (2, 5, 3, 1, 2, 8), k=400):
        async with world.cache.edit() as ledger:
            step(ledger)
        books = world.cache.snapshot()
        charged = recount(charge.allocation for charge in books.charges.values())
        assert_within_limits(charged)
        assert recount(each.allocation for each in world.truth.values()) <= charged
        for book in books.nodes.values():
            for each, used in zip(book.node.cards, book.used, strict=True):
                assert used[:3] == tuple(charged[each.uuid, side] for side in range(3))
    async with world.cache.edit() as ledger:
        while world.events:
            world.deliver(ledger, again=0)
        ledger.abdicate()
    assert world.binds >= 3
    assert world.cache.snapshot() == Snapshot.of(
        NODES, world.truth.values(), [Quota("default", "q", QUOTA)]
    )


def assert_frozen(value):
    if isinstance(value, Map):
        parts = [*value.keys(), *value.values()]
    elif dataclasses.is_dataclass(value):
        assert value.__dataclass_params__.frozen
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | frozenset):
        parts = value
    else:
        assert isinstance(value, str | int | float | Enum | None), type(value)
        return
    assert not hasattr(value, "__dict__")
    for part in parts:
        assert_frozen(part)


async def test_a_held_snapshot_never_changes_and_nothing_in_it_can():
    cache, first = DeviceCache(), pod(ask(1000))
    async with cache.edit() as ledger:
        ledger.see_node(node(), 1)
        ledger.see_quotas("default", "q", [Quota("default", "q", QUOTA)])
        found = Placer().choose(ledger.books, first, ["n1"])
        ledger.see_pod(replace(first, node="n1", allocation=found.allocation))
    held = cache.snapshot()
    before = repr(held)
    assert cache.snapshot() is held
    async with cache.edit() as ledger:
        ledger.lose_pod(first.uid)
        ledger.lose_node("n1")
        await asyncio.sleep(0)
        assert cache.snapshot() is held
    assert repr(held) == before
    assert not cache.snapshot().nodes
    assert_frozen(held)


async def test_an_unknown_pod_or_node_is_no_error():
    cache = DeviceCache()
    async with cache.edit() as ledger:
        ledger.lose_pod("nobody"), ledger.release_hold("nobody"), ledger.lose_node("nowhere")
    assert cache.snapshot() == Snapshot()
    assert cache.snapshot().pods.get("nobody") is None
    assert cache.snapshot().book("nowhere").node.problem


async def test_an_older_node_event_is_ignored_but_a_list_is_believed():
    cache = DeviceCache()
    async with cache.edit() as ledger:
        ledger.see_node(node(cards=2), 5)
        ledger.see_node(node(cards=1), 4)
        assert len(ledger.books.nodes["n1"].node.cards) == 2
        ledger.see_node(node(cards=1), 4, listed=True)
        assert len(ledger.books.nodes["n1"].node.cards) == 1


async def test_an_edit_that_raises_publishes_nothing_and_leaves_nothing_for_the_next():
    cache = DeviceCache()
    with pytest.raises(ZeroDivisionError):
        async with cache.edit() as ledger:
            ledger.see_node(node(), 1)
            ledger.effects.append(HoldExpired(pod()))
            raise ZeroDivisionError
    assert cache.snapshot() == Snapshot()
    async with cache.edit() as ledger:
        assert (ledger.books, ledger.effects) == (Snapshot(), [])
        ledger.see_node(node(), 1)
    assert "n1" in cache.snapshot().nodes
