"""One node's page in the books."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from immutables import Map

from hami_operator.model.allocations import Share
from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.maps import counted
from hami_operator.model.marks import ALL_UNITS
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal


class NodeBook(NamedTuple):
    """One node with running totals. It stays the same object until something on it changes."""

    node: Node
    used: tuple[Usage, ...]
    """In step with `node.cards`."""
    charges: Map[str, Charge] = Map()
    cpu: int = 0
    ram: float = 0
    devices: int = 0
    unaccounted: frozenset[str] = frozenset()
    """UIDs of the pods that use cards here without our knowing which."""
    stalled: str = ""
    """The pod whose hand-over keeps the node locked for too long."""
    others: Map[str, int] = Map()
    pods: int = 0
    spoilt: frozenset[Share] = frozenset()
    """Places that are kept empty, since an instance could not be made there."""

    @classmethod
    def of(cls, node: Node, charges: Iterable[Charge] = ()) -> "NodeBook":
        book = cls(node, (IDLE,) * len(node.cards))
        for charge in charges:
            book = book.plus(charge)
        return book

    def plus(self, charge: Charge) -> "NodeBook":
        uid = charge.pod.uid
        unknown = not set(self.node.vendors).isdisjoint(charge.pod.unaccounted)
        unaccounted = self.unaccounted | {uid} if unknown else self.unaccounted
        return self._totalled(charge, 1, self.charges.set(uid, charge), unaccounted)

    def minus(self, uid: str) -> "NodeBook":
        unaccounted = self.unaccounted - {uid} if self.unaccounted else self.unaccounted
        return self._totalled(self.charges[uid], -1, self.charges.delete(uid), unaccounted)

    def _totalled(
        self, charge: Charge, sign: int, charges: Map[str, Charge], unaccounted: frozenset[str]
    ) -> "NodeBook":
        used, others, request = self.used, self.others, charge.pod.request
        if taken := dict(charge.footprint):
            used = tuple(
                usage.plus(taken_of(card, taken[card.uuid]), sign) if card.uuid in taken else usage
                for card, usage in zip(self.node.cards, used, strict=True)
            )
        for resource, amount in request.others:
            others = counted(others, resource, sign * amount)
        return NodeBook(
            self.node,
            used,
            charges,
            self.cpu + sign * request.cpu,
            self.ram + sign * request.ram,
            self.devices + sign * self.devices_of(charge),
            unaccounted,
            self.stalled,
            others,
            self.pods + sign,
            self.spoilt,
        )

    def with_spoilt(self, share: Share, spoilt: bool) -> "NodeBook":
        if (share in self.spoilt) == spoilt:
            return self
        used = tuple(
            usage.plus(Usage(marks=share.place), 1 if spoilt else -1)
            if card.uuid == share.card
            else usage
            for card, usage in zip(self.node.cards, self.used, strict=True)
        )
        return self._replace(used=used, spoilt=self.spoilt ^ {share})

    def unaccounted_of(self, vendor: str) -> list[str]:
        return [uid for uid in self.unaccounted if vendor in self.charges[uid].pod.unaccounted]

    def devices_of(self, charge: Charge) -> int:
        return charge.pod.request.devices if charge.pod.vendor in self.node.vendors else 0

    def peak(self, other: "NodeBook") -> "NodeBook":
        """The node in two states at once: a pod that fits the result fits both."""
        return self._replace(
            used=tuple(map(Usage.peak, self.used, other.used)),
            charges=self.charges.update(other.charges),
            cpu=max(self.cpu, other.cpu),
            ram=max(self.ram, other.ram),
            devices=max(self.devices, other.devices),
            others=self.others.update(
                {key: max(value, self.others.get(key, 0)) for key, value in other.others.items()}
            ),
            pods=max(self.pods, other.pods),
        )

    def lost_cards(self) -> Iterator[tuple[Charge, str]]:
        """Bound pods whose card the node no longer lists, each with that card's UUID."""
        if self.node.problem and self.node.problem.reason is Reason.BAD_REGISTRATION:
            return
        listed = {card.uuid for card in self.node.cards}
        for charge in self.charges.values():
            if charge.stage is Stage.BOUND:
                yield from ((charge, card) for card, _ in charge.footprint if card not in listed)


def taken_of(card: Card, usage: Usage) -> Usage:
    """A share whose place we do not know may be anywhere."""
    return usage._replace(marks=ALL_UNITS) if card.is_cut and not usage.marks else usage


def absent(name: str) -> Node:
    """Stands in for a node that we have not seen, or that was deleted under its pods."""
    return Node(name, problem=Refusal(Reason.UNREGISTERED), pods=0)
