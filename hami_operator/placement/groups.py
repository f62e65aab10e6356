"""Whether a group's minimum can run, and where."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_operator.model.books import Snapshot, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim
from hami_operator.placement.claims import taking, view
from hami_operator.placement.hosts import admits, could_host, has_host_room
from hami_operator.placement.placer import Placer
from hami_operator.placement.preemption import Planner
from hami_operator.placement.quota import allowance


class Muster(NamedTuple):
    """Where a pod's group stands."""

    unbound: tuple[Pod, ...]
    """The pod itself first."""
    running: int
    needed: int
    """How many more must be placed to make the minimum."""
    agreed: bool

    @property
    def missing(self) -> int:
        """How many pods have yet to be created."""
        return max(0, self.needed - len(self.unbound))

    @property
    def forming(self) -> bool:
        """Its members must wait for each other. Once one runs, the others are replacements."""
        return not self.running and self.needed > 1


def muster(books: Snapshot, pod: Pod) -> Muster:
    group = pod.group
    assert group is not None
    unbound, running, agreed = [pod], 0, True
    for member in (books.groups.get(group.key) or {}).values():
        if member.uid == pod.uid or member.terminating or member.gated or not member.ours:
            continue
        charge = books.charges.get(member.uid)
        if charge and charge.stage is not Stage.HELD:
            running += 1
        else:
            unbound.append(member)
        agreed = agreed and member.group is not None and member.group.minimum == group.minimum
    needed = group.minimum - running - books.finished.get(group.key, 0)
    return Muster(tuple(unbound), running, needed, agreed)


def plan_group(
    books: Snapshot, pod: Pod, placer: Placer, planner: Planner | None
) -> tuple[Claim, ...] | Refusal:
    """Claims for as many members as are needed, or for none. With a planner they may preempt."""
    assert pod.group is not None
    standing = muster(books, pod)
    if not standing.agreed:
        return Refusal(Reason.GROUP_DISAGREES, pod.group.name)
    if standing.missing:
        return Refusal(Reason.GROUP_INCOMPLETE, str(pod.group.minimum))
    seen = view(books, pod, ignoring={member.uid for member in standing.unbound})
    # Large members first packs best. When only some are needed, small ones first fits most.
    members = sorted(standing.unbound, key=_size, reverse=True)
    orders = [members] if len(members) == standing.needed else [members, members[::-1]]
    for evicting in (None, planner) if planner else (None,):
        for order in orders:
            if claims := _seat(seen, order, standing.needed, placer, evicting):
                return claims
    return Refusal(Reason.GROUP_NO_ROOM, str(pod.group.minimum))


def _size(pod: Pod) -> tuple[int, int, int, str]:
    asks = pod.request.asks
    memory = sum(ask.cards * (ask.memory or 1000 * ask.percent) for ask in asks)
    return pod.request.devices, memory, pod.request.cpu, pod.uid


def _seat(
    books: Snapshot, members: Sequence[Pod], needed: int, placer: Placer, planner: Planner | None
) -> tuple[Claim, ...]:
    claims: list[Claim] = []
    victims: set[str] = set()
    hosts: dict[object, list[str]] = {}
    hopeless = set()
    for member in members:
        books = books.without_charge(member.uid)
    for member in members:
        shape = (member.hosts, member.request, member.priority)
        if shape in hopeless:
            continue
        if shape not in hosts:
            hosts[shape] = [name for name, book in books.nodes.items() if could_host(book, member)]
        claim = _seat_one(books, member, hosts[shape], placer, planner)
        if claim is None:
            hopeless.add(shape)
            continue
        claims.append(claim)
        victims.update(claim.victims)
        # The victims stay in the books, as pods that are leaving: later plans reuse their room.
        books = taking(books, claim)
        if len(claims) == needed:
            # Every member waits for every victim, so that none holds cards for the others.
            return tuple(each._replace(victims=tuple(sorted(victims))) for each in claims)
    return ()


def _seat_one(
    books: Snapshot, pod: Pod, hosts: list[str], placer: Placer, planner: Planner | None
) -> Claim | None:
    while found := placer.choose(books, pod, hosts, allowance(books, pod)):
        if has_host_room(books.nodes[found.node], pod.request):
            return Claim(pod, found.node, found.allocation, firm=True)
        hosts.remove(found.node)  # Earlier members have taken its CPU or RAM.
    if planner is None:
        return None
    plan = planner.plan(books, pod, books.nodes, lambda book: admits(book.node, pod), True)
    return plan and Claim(pod, plan.node, plan.allocation, True, plan.victims + plan.awaited)
