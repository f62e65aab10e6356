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
    inside: bool
    """Affinity needs its peers in a seat's own domain, and spreading those in the others."""
    domains: frozenset[str | None]
    """Those of the seats that have this rule."""

    def includes(self, books: Snapshot, charge: Charge) -> bool:
        domain = books.book(charge.node).node.labels.get(self.peers.key)
        needed = domain in self.domains if self.inside else self.domains != {domain}
        return needed and is_among(charge.pod, self.peers, books)


def anchors(books: Snapshot, pod: Pod, entitlement: Entitlement) -> list[Anchor]:
    """Those that the pod must not evict. A drain gives way to all, so it has none."""
    found: dict[tuple[Peers, bool], set[str | None]] = {}
    for seat, party, _ in books.seats.values():
        hosts = seat.pod.hosts
        if not hosts.order_matters or isinstance(books.reservations[party], Drain):
            continue
        if not entitlement.outranks(books, pod, seat.pod):
            labels = books.book(seat.node).node.labels
            for rule in (
                *((p, True) for p in hosts.near),
                *((s.peers, False) for s in hosts.spreads),
            ):
                found.setdefault(rule, set()).add(labels.get(rule[0].key))
    return [Anchor(*rule, frozenset(domains)) for rule, domains in found.items()]
