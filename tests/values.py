"""Short ways to write model values."""

from dataclasses import replace
from itertools import count

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask, Container, Request, Role
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import allowance

_serial = count(1)


def card(index=0, node="n1", **fields):
    defaults = {"model": "NVIDIA A10", "memory": 16000, "mode": "hami-core"}
    return Card(f"GPU-{node}-{index}", index, **(defaults | fields))


def node(name="n1", cards=1, **fields):
    if isinstance(cards, int):
        cards = [card(index, name) for index in range(cards)]
    defaults = {"devices": sum(each.slots for each in cards), "cpu": 64000, "ram": 262144}
    return Node(name, tuple(cards), **(defaults | fields))


def ask(memory=0, cores=0, cards=1, percent=100, role=Role.APP):
    return Ask(Container("", 0, role), cards, memory, percent, cores)


def request(*asks, **fields):
    numbered = (
        each._replace(container=Container(f"c{position}", position, each.container.role))
        for position, each in enumerate(asks)
    )
    return Request(tuple(numbered), **fields)


def pod(*asks, name=None, namespace="default", wants=None, **fields):
    serial = next(_serial)
    wants = wants or request(*asks)
    fields = {"containers": max(1, len(wants.asks)), "version": serial} | fields
    return Pod(f"uid-{serial}", namespace, name or f"pod-{serial}", wants, **fields)


def place(books: Snapshot, *pods, on=None):
    """The books with each pod bound wherever placement puts it."""
    for each in pods:
        found = Placer().choose(books, each, [on] if on else books.nodes, allowance(books, each))
        assert found, f"{each.name} fits nowhere"
        books = books.with_pod(replace(each, node=found.node, allocation=found.allocation))
    return books
