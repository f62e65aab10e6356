"""The running pods that other parties' seats depend on, through affinity or spreading."""

from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.hosts import Peers
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Drain
from hami_operator.placement.neighbours import is_among
from hami_operator.scheduling.entitlement import Entitlement


class Anchor(NamedTuple):
    peers: Peers
    domain: str | None
    """That of the seat."""
    inside: bool
    """Affinity needs its peers in that domain, and spreading needs those in the others."""

    def includes(self, books: Snapshot, charge: Charge) -> bool:
        domain = books.book(charge.node).node.labels.get(self.peers.key)
        return (domain == self.domain) == self.inside and is_among(charge.pod, self.peers, books)


def anchors(books: Snapshot, pod: Pod, entitlement: Entitlement) -> set[Anchor]:
    """Those that the pod must not evict. A drain gives way to all, so it has none."""
    found = set[Anchor]()
    for seat, party, _ in books.seats.values():
        hosts = seat.pod.hosts
        if not hosts.order_matters or isinstance(books.reservations[party], Drain):
            continue
        if not entitlement.outranks(books, pod, seat.pod):
            labels = books.book(seat.node).node.labels
            found.update(Anchor(each, labels.get(each.key), True) for each in hosts.near)
            spread = (each.peers for each in hosts.spreads)
            found.update(Anchor(each, labels.get(each.key), False) for each in spread)
    return found
