"""What stands between a refused pod and a card, and the least change that would get it one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from immutables import Map

from hami_operator.console.spots import Holder, holders
from hami_operator.console.status import card_state, has_gpus
from hami_operator.console.text import natural, size
from hami_operator.formats.refusals import cause
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Ask, Selector
from hami_operator.model.selectors import Requirement, selects
from hami_operator.placement import neighbours
from hami_operator.placement.hosts import admits, is_selected, untolerated
from hami_operator.placement.neighbours import HostTest
from hami_operator.placement.quota import spent
from hami_operator.scheduling.foresight import host_model
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import finish
from hami_operator.vendors.nvidia import NVIDIA

_ABOVE_ALL = 2**31
"""Higher than any PriorityClass."""


@dataclass(frozen=True)
class Exclusion:
    cause: str
    places: list[str]


@dataclass(frozen=True)
class Smaller:
    """A request that fits now. None leaves that amount as it is."""

    cards: int | None = None
    memory_mib: int | None = None
    cores: int | None = None


@dataclass(frozen=True)
class Obstacles:
    nodes: list[Exclusion] = field(default_factory=list)
    cards: list[Exclusion] = field(default_factory=list)
    """Those that the pod's selectors rule out, or that are out of service."""
    quotas: list[str] = field(default_factory=list)
    in_the_way: list[Holder] = field(default_factory=list)
    """The pod would fit once these have ended."""
    smaller: list[Smaller] = field(default_factory=list)


def obstacles(books: Snapshot, pod: Pod, planner: Planner) -> Obstacles:
    seen = finish(planner.views.now(books, pod))
    model = host_model(seen, pod, planner)
    relevant = sorted(
        (
            book
            for book in seen.nodes.values()
            if has_gpus(book) or book.node.foreign or not pod.request.asks
        ),
        key=lambda book: natural(book.node.name),
    )
    refusals = planner.refusals(books, pod, [book.node.name for book in relevant])
    nodes: dict[str, list[str]] = {}
    cards: dict[str, list[str]] = {}
    for book in relevant:
        name = book.node.name
        refusal = refusals.get(name)
        if words := _host_cause(book, pod, model) or (refusal and cause(refusal)):
            nodes.setdefault(words, []).append(name)
        for card in book.node.cards if pod.request.asks and admits(book.node, pod) else ():
            if words := _card_cause(card, pod.request.selector):
                cards.setdefault(words, []).append(f"{name} card {card.index}")
    limited = any(refusal.reason is Reason.QUOTA for refusal in refusals.values())
    return Obstacles(
        _ranked(nodes),
        _ranked(cards),
        list(_quotas(seen, pod)) if limited else [],
        _in_the_way(books, pod, planner),
        _smaller(seen, pod, planner, list(filter(model.passes, seen.nodes))),
    )


def _ranked(places: dict[str, list[str]]) -> list[Exclusion]:
    return sorted(map(Exclusion, places, places.values()), key=lambda each: -len(each.places))


def _host_cause(book: NodeBook, pod: Pod, model: HostTest) -> str:
    node, request = book.node, pod.request
    if not is_selected(node, pod.hosts):
        alternatives = pod.hosts.alternatives
        unmet = (next(r for r in each if not selects([r], node.labels)) for each in alternatives)
        wanted = " or ".join(dict.fromkeys(map(_requirement, unmet)))
        return f"the pod selects nodes with {wanted}" if wanted else "the pod selects no node"
    if taints := untolerated(node.taints, pod.hosts):
        return f"the pod does not tolerate the taint {taints[0].key}"
    if not (lack := next(model.shortfalls(book), None)):
        return ""
    return {
        "cpu": f"less than {request.cpu / 1000:g} CPU is free",
        "memory": f"less than {size(math.ceil(request.ram))} of RAM is free",
        "pods": "the node takes no more pods",
        "ports": "a host port of the pod is in use",
        neighbours.ANTI_AFFINITY: "anti-affinity between it and a pod there keeps it out",
        neighbours.AFFINITY: "the pods that it must be near are elsewhere",
        neighbours.SPREADING: "its topology spread constraint keeps it out",
    }.get(lack.what, f"too little {lack.what} is free")


def _requirement(wanted: Requirement) -> str:
    if wanted.operator == "In" and len(wanted.values) == 1:
        return f"{wanted.key}={wanted.values[0]}"
    return f"{wanted.key} {wanted.operator} {','.join(wanted.values)}".strip()


def _card_cause(card: Card, selector: Selector) -> str:
    if not selector.accepts_model(card.model):
        banned = Selector(selector.models).accepts_model(card.model)
        return f"{NVIDIA.ban_models if banned else NVIDIA.use_models} rules out {card.model}"
    if not selector.accepts_mode(card.mode):
        return f"{NVIDIA.use_modes} rules out mode {card.mode}"
    if not selector.accepts_uuid(card.uuid):
        banned = card.uuid in selector.banned_uuids
        return f"ruled out by {NVIDIA.ban_uuids if banned else NVIDIA.use_uuids}"
    return "" if card.usable else card_state(card)


def _quotas(books: Snapshot, pod: Pod) -> Iterator[str]:
    for name, quota in sorted((books.quotas.get(pod.namespace) or {}).items()):
        if quota.covers(pod.traits):
            used = spent(books, quota)
            if quota.memory is not None:
                left = size(max(0, quota.memory - used.memory))
                yield f"{name} has {left} of {size(quota.memory)} of GPU memory left"
            if quota.cores is not None:
                yield f"{name} has {max(0, quota.cores - used.cores)} of {quota.cores} cores left"


def _in_the_way(books: Snapshot, pod: Pod, planner: Planner) -> list[Holder]:
    """Whom it would evict if it outranked everyone, and nothing protected them."""
    mighty = replace(pod, priority=_ABOVE_ALL, may_preempt=True, group=None)
    bare = books._replace(budgets=Map(), groups=Map())
    plan = finish(planner.victims(bare, mighty, books.nodes)).plan
    return holders((*plan.victims, *plan.awaited)) if plan else []


def _smaller(books: Snapshot, pod: Pod, planner: Planner, offered: list[str]) -> list[Smaller]:
    """The most of each amount that fits with the others unchanged; or else less of several."""
    asks = pod.request.asks

    def fits(change: Smaller) -> bool:
        request = pod.request._replace(asks=tuple(_capped(ask, change) for ask in asks))
        return bool(finish(planner.chooser.best(books, replace(pod, request=request), offered)))

    if not asks or fits(Smaller()):
        return []
    sizes = (card.memory for name in offered for card in books.nodes[name].node.cards)
    cards, cores = max(ask.cards for ask in asks), max(ask.cores for ask in asks)
    memories = range(1, max(sizes, default=0) + 1)
    options = [
        _most(memories, lambda value: Smaller(memory_mib=value), fits),
        _most(range(cores), lambda value: Smaller(cores=value), fits),
        _most(range(1, cards), lambda value: Smaller(cards=value), fits),
    ]
    if any(options):
        return list(filter(None, options))
    if not (least := _most(range(1, cards + 1), lambda value: Smaller(value, 1, 0), fits)):
        return []
    wanted = memories[: max(ask.memory or len(memories) for ask in asks)]
    roomy = _most(wanted, lambda value: replace(least, memory_mib=value), fits) or least
    best = _most(range(cores + 1), lambda value: replace(roomy, cores=value), fits) or roomy
    return [replace(best, cards=None) if best.cards == cards else best]


def _most(
    values: range, change: Callable[[int], Smaller], fits: Callable[[Smaller], bool]
) -> Smaller | None:
    passing = bisect_left(values, True, key=lambda value: not fits(change(value)))
    return change(values[passing - 1]) if passing else None


def _capped(ask: Ask, change: Smaller) -> Ask:
    if change.cards is not None:
        ask = ask._replace(cards=min(ask.cards, change.cards))
    if change.memory_mib is not None:
        memory = min(ask.memory or change.memory_mib, change.memory_mib)
        ask = ask._replace(memory=memory, percent=WHOLE)
    return ask if change.cores is None else ask._replace(cores=min(ask.cores, change.cores))
