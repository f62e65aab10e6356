"""The cluster at one revision, and what still fits into it."""

from collections import Counter, defaultdict
from functools import cached_property, lru_cache
from itertools import combinations
from operator import add, le

from tests.chaos.queues import Queues
from tests.chaos.vacancies import Vacancies
from tests.chaos.vendors import ASCEND

SPOILT_SECONDS = 660
"""A minute more than the operator avoids a MIG place at which a plugin has failed."""


def plus(a, b):
    return tuple(map(add, a, b))


def within(used, capacity):
    return all(map(le, used, capacity))


def _ledger():
    return defaultdict(lambda: (0, 0, 0))


@lru_cache(4096)
def footprint(needs, shares):
    """By card: the app containers added up, or an init container if that takes more.

    An instance lasts as long as its pod, and containers that have the same one count once.
    """
    taken = _ledger()
    for card, memory, cores, _ in instances(shares):
        taken[card] = plus(taken[card], (memory, cores, 1))
    for need, slot in sorted(zip(needs, shares, strict=False), key=lambda pair: pair[0].init):
        for card, *amounts in (share for share in slot if len(share) == 3):
            own = (*amounts, 1)
            taken[card] = tuple(map(max, taken[card], own)) if need.init else plus(taken[card], own)
    return dict(taken)


def instances(shares):
    return {share for slot in shares for share in slot if len(share) == 4}


def units(pod):
    """How often it has each memory unit of a MIG card. An init container may lend its instance."""
    slots = list(zip(pod.needs, pod.shares, strict=False))
    held = [share for need, slot in slots if not need.init for share in slot if len(share) == 4]
    for slot in (slot for need, slot in slots if need.init):
        held += (s for s in slot if len(s) == 4 and (s not in held or slot.count(s) > 1))
    return Counter(
        (card, unit) for card, _, _, at in held for unit in range(at.bit_length()) if at >> unit & 1
    )


def mixes_templates(pod):
    """Ascend's plugin would give two containers on one card the same template."""
    sizes = {share[:2] for slot in pod.shares for share in slot} if pod.vendor == ASCEND else ()
    return len(sizes) > len(dict(sizes))


def _devices(pod):
    apps = sum(need.cards for need in pod.needs if not need.init)
    return max(apps, *(need.cards for need in pod.needs))


def _clash(one, other):
    pairs = ((one, other), (other, one))
    shunned = any(labels <= b.labels for a, b in pairs for labels in a.shuns)
    return shunned and one.namespace == other.namespace


class Room:
    """What is left on the nodes, and of the quotas and queues, beside some bound pods."""

    def __init__(self, nodes, pods, quotas, queues):
        self._nodes, self._quotas, self._queues = nodes, quotas, queues
        self._counted = Counter()
        self._tenants, self._devices = defaultdict(list), Counter()
        self.used, self.spent = _ledger(), _ledger()
        """By card, and by namespace and vendor."""
        self.units = Counter()
        for pod in pods:
            self.add(pod)

    def add(self, pod):
        self._tenants[pod.node].append(pod)
        self._devices[pod.node] += _devices(pod)
        purse = pod.namespace, pod.vendor
        self._counted[purse] += _devices(pod)
        if instances(pod.shares):
            self.units.update(units(pod))
        vars(self).pop("use", None)
        for card, amounts in footprint(pod.needs, pod.shares).items():
            self.used[card] = plus(self.used[card], amounts)
            self.spent[purse] = plus(self.spent[purse], amounts)

    @cached_property
    def use(self):
        """By the queues' accounts."""
        use = Counter()
        for pod in (pod for tenants in self._tenants.values() for pod in tenants):
            use.update(self._queues.bill(pod, footprint(pod.needs, pod.shares)))
        return use

    def within_quota(self, pod, more=(), cards=0):
        """Those of its namespace, for its vendor."""
        spent = self.spent[purse := (pod.namespace, pod.vendor)]
        for amounts in more:
            spent = plus(spent, amounts)
        limits = (q.limits(pod.vendor) for q in self._quotas if q.namespace == pod.namespace)
        return all(within((*spent[:2], self._counted[purse] + cards), each) for each in limits)

    def takes(self, pods):
        """How many of the pods fit, placed one after another."""
        placed = 0
        for pod in pods:
            for node in self._nodes:
                if self._hosts(node, pod) and (shares := next(self._layouts(node, pod), None)):
                    self.add(pod._replace(node=node.name, shares=shares))
                    placed += 1
                    break
        return placed

    def _hosts(self, node, pod):
        """All that does not depend on the choice of cards."""
        tenants = self._tenants[node.name]
        return (
            node.suits(pod)
            and self._devices[node.name] + _devices(pod) <= node.devices
            and all(
                not wanted or wanted + sum(each.host[index] for each in tenants) <= node.host[index]
                for index, wanted in enumerate(pod.host)
            )
            and not any(_clash(pod, each) for each in tenants)
        )

    def _layouts(self, node, pod, shares=()):
        taken = footprint(pod.needs, shares)
        if not all(within(plus(self.used[c], own), node.cards[c]) for c, own in taken.items()):
            return
        partly = pod._replace(shares=shares)
        if node.profiles and any(n + self.units[unit] > 1 for unit, n in units(partly).items()):
            return
        if mixes_templates(partly):
            return
        if taken and not self.within_quota(pod, taken.values(), _devices(pod)):
            return
        if (bill := self._queues.bill(pod, taken)) and self._queues.overdrawn(self.use, bill):
            return
        if len(shares) == len(pod.needs):
            yield shares
            return
        need = pod.needs[len(shares)]
        offers = (share for card in node.cards for share in node.offers(need, card))
        for slot in combinations(offers, need.cards):
            yield from self._layouts(node, pod, (*shares, slot))


class Cluster:
    def __init__(self):
        self.pods, self.nodes, self.quotas, self.budgets = {}, {}, {}, {}
        self.queues, self.queues_in_force, self._preemptors = {}, Queues(), set()
        self.reports, self.vacancies = {}, Vacancies()
        self._spoilt, self._time = {}, 0
        self.ever = {}
        """Each node that has had cards, as it last was with some."""

    def apply(self, change):
        """Gives the value that it replaces."""
        objects = getattr(self, change.kind)
        old = objects.get(change.key)
        if change.value is None:
            objects.pop(change.key, None)
        else:
            objects[change.key] = change.value
        new, self._time = change.value, change.time
        if change.kind == "pods" and new and new.spoils:
            self._spoilt |= dict.fromkeys(units(new), change.time)
        if change.kind == "queues":
            self.queues_in_force.see(self.queues)
        elif change.kind == "nodes" and new and new.cards:
            self.queues_in_force.cards |= new.cards
            self.ever[new.name] = new
        elif change.kind == "pods" and new and new.victims and not new.patient:
            self._preemptors.add(_kind(new))
        if change.kind == "pods":
            self.vacancies.see(old, new)
        return old

    def imagined(self, pod):
        """The pod on cards of its own, once for each sort of card that it may get."""
        suited = (node for node in self.ever.values() if node.suits(pod))
        for node in {node.profiles: node for node in suited}.values():
            card = next(iter(node.cards))
            slots = (
                (
                    offer[:3]
                    for n in range(need.cards)
                    for offer in node.offers(need, f"{card} {pod.uid} {need.name} {n}")[:1]
                )
                for need in pod.needs
            )
            yield pod._replace(shares=tuple(map(tuple, slots)))

    def has_preempted(self, pod):
        """Whether its kind has. After a plan that failed, that kind rightly holds back."""
        return _kind(pod) in self._preemptors

    @property
    def bound(self):
        return [pod for pod in self.pods.values() if pod.node and pod.live]

    @property
    def waiting(self):
        return [pod for pod in self.pods.values() if pod.waiting]

    def room(self, pods=None, nodes=None):
        pods = self.bound if pods is None else pods
        nodes = list(self.nodes.values()) if nodes is None else nodes
        return Room(nodes, pods, list(self.quotas.values()), self.queues_in_force)

    def sure_room(self, pods, nodes=None):
        """Without the places that the operator may be avoiding."""
        room = self.room(pods, nodes)
        room.units.update(u for u, at in self._spoilt.items() if self._time < at + SPOILT_SECONDS)
        return room

    def company(self, pod):
        """The pods that wait with this one, and how many of them must fit for any to start."""
        if not pod.group:
            return [pod], 1
        members = [each for each in self.pods.values() if each.group == pod.group]
        running = sum(bool(each.node) and each.live and not each.leaving for each in members)
        return [each for each in members if each.waiting], max(1, pod.minimum - running)

    def taken_from(self, pod):
        """The bound pods, and the room that drains and berths keep against this one."""
        drains = (each for each in self.waiting if each.patient and each.party != pod.party)
        kept = [each._replace(node=each.target, shares=each.kept) for each in drains]
        moves = (each for each in self.vacancies.moves if not each.failed)
        kept += (each.stand_in for each in moves if each.heir != pod.uid)
        return [*self.bound, *(k for k in kept if not self.queues_in_force.outranks(pod, k))]

    def fits(self, pod):
        company, needed = self.company(pod)
        return self.sure_room(self.taken_from(pod)).takes(company) >= needed


def _kind(pod):
    return pod.namespace, pod.vendor, pod.needs, pod.host, pod.priority
