"""Small random clusters and requests, dense in the cases where tests tie or just fail."""

import random

from immutables import Map

from hami_operator.model.allocations import Grant, Share
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import (
    CardPolicy,
    Container,
    NodePolicy,
    Policy,
    Role,
    Selector,
    Weights,
)
from tests.values import ask, card, node, pod, request


def running(on, index, memory, cores=0, **fields):
    """A pod that is bound to one card."""
    share = Share(on.cards[index].uuid, memory, cores)
    grant = Grant(Container("c0", 0), (share,))
    wants = request(ask(memory, cores), **fields)
    return pod(wants=wants, node=on.name, allocation=(grant,), namespace="others")


def random_node(chance: random.Random, name, most_cards=4):
    def rarely(usual, *others):
        return chance.choice(others) if chance.random() < 0.06 else usual

    model, memory = chance.choice([("NVIDIA A10", 16000), ("NVIDIA A100", 40000)])
    cards = [
        card(
            index,
            name,
            model=rarely(model, "NVIDIA T4"),
            memory=rarely(memory, 0, 8000),
            cores=rarely(100, 0, 50, 200),
            slots=rarely(10, 0, 1, 2),
            numa=chance.randrange(2),
            mode=rarely("hami-core", "mps"),
            healthy=rarely(True, False),
            cordoned=rarely(False, True),
            partitioned=chance.random() < 0.02,
        )
        for index in range(rarely(chance.randint(1, most_cards), 0))
    ]
    links = {(a.uuid, b.uuid): chance.randrange(3) for a in cards for b in cards if a < b}
    return node(
        name,
        cards,
        devices=rarely(40, 0, 2),
        cpu=rarely(32000, 0, 4000),
        links=Map(links),
        problem=Refusal(Reason.PLUGIN_DOWN) if chance.random() < 0.03 else None,
    )


def random_books(chance: random.Random, nodes=1, most_cards=4):
    listed = [random_node(chance, f"n{number}", most_cards) for number in range(nodes)]
    pods = [
        running(
            each,
            index,
            chance.choice([2000, 4000, 8000]),
            chance.choice([0, 0, 20, 50, 50, 100]),
            cpu=chance.choice([0, 2000]),
        )
        for each in listed
        for index in range(len(each.cards))
        for _ in range(chance.choice([0, 0, 1, 2]))
    ]
    if chance.random() < 0.1:
        pods.append(pod(ask(), node="n0", problem="unreadable"))
    limit = (
        chance.choice([4000, 12000, 20000]),
        chance.choice([None, 40, 100]),
        chance.choice([None, 2, 4]),
    )
    quotas = [Quota("default", "limit", *limit)] if chance.random() < 0.25 else []
    books = Snapshot.of(listed, pods, quotas)
    if chance.random() < 0.1:
        books = books.with_book(books.book(listed[-1].name)._replace(stalled="default/slow"))
    return books


def random_request(chance: random.Random, containers=(1, 1, 2, 3)):
    count = chance.choice(containers)
    early = chance.randint(0, count) if chance.random() < 0.5 else 0
    asks = [
        ask(
            memory=(memory := chance.choice([0, 2000, 4000, 4000, 8000, 12000, 30000])),
            percent=100 if memory else chance.choice([25, 50, 100]),
            cores=chance.choice([0, 0, 30, 50, 100]),
            cards=chance.choice([1, 1, 1, 2]),
            role=chance.choice([Role.INIT, Role.SIDECAR]) if position < early else Role.APP,
        )
        for position in range(count)
    ]
    selectors = [
        Selector(models=("A100",)),
        Selector(banned_models=("=A10",)),
        Selector(modes=("hami-core",)),
        Selector(uuids=("GPU-n0-0", "GPU-n0-1", "GPU-n2-0")),
        Selector(banned_uuids=("GPU-n0-0", "GPU-n1-0")),
    ]
    policy = Policy(
        chance.choice([NodePolicy.LEAST_WASTE, *NodePolicy]),
        tuple(chance.sample(list(CardPolicy), chance.choice([0, 0, 1, 2]))),
        chance.choice([Weights(), Weights(0, 1, 3)]),
        numa_bind=chance.random() < 0.2,
    )
    selector = chance.choice(selectors) if chance.random() < 0.3 else Selector()
    return request(*asks, selector=selector, policy=policy, cpu=chance.choice([0, 4000]), ram=512)
