"""What the operator would do with a pod now, with our estimate standing in for kube-scheduler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hami_operator.model.allocations import Allocation, footprint
from hami_operator.model.books import Charge, Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal, nearest_miss
from hami_operator.model.waiting import Claim
from hami_operator.placement.claims import view
from hami_operator.placement.decisions import GROUP_REASONS, Decider, claim_for
from hami_operator.placement.groups import muster
from hami_operator.placement.hosts import admits, could_host, has_host_room
from hami_operator.placement.quota import allowance


@dataclass(frozen=True)
class CardShare:
    index: int | None
    """None if the node no longer lists the card."""
    uuid: str
    memory_mib: int
    cores: int


@dataclass(frozen=True)
class Spot:
    node: str
    cards: list[CardShare]


@dataclass(frozen=True)
class Holder:
    namespace: str
    name: str
    node: str
    priority: int
    memory_mib: int
    cores: int
    leaving: bool


def spot(books: Snapshot, node: str, allocation: Allocation) -> Spot:
    indices = {card.uuid: card.index for card in books.book(node).node.cards}
    shares = [CardShare(indices.get(c), c, u.memory, u.cores) for c, u in footprint(allocation)]
    return Spot(node, sorted(shares, key=lambda share: share.index or 0))


def holders(charges: Iterable[Charge]) -> list[Holder]:
    """The largest first."""
    return [
        Holder(pod.namespace, pod.name, each.node, pod.priority, *each.amount, pod.terminating)
        for each in sorted(charges, key=lambda each: (-each.amount.memory, each.pod.key))
        for pod in [each.pod]
    ]


def victims(books: Snapshot, claims: Iterable[Claim]) -> list[Holder]:
    uids = {uid for claim in claims for uid in claim.victims}
    return holders(books.charges[uid] for uid in uids if uid in books.charges)


def hosts(books: Snapshot, pod: Pod) -> list[str]:
    return [name for name, book in books.nodes.items() if could_host(book, pod)]


def forecast(
    books: Snapshot, pod: Pod, decider: Decider, offered: Sequence[str]
) -> tuple[Claim, ...] | Refusal:
    """Where the pod would go and after whose eviction; or where its group's minimum would."""
    verdict = decider.decide(books, pod, offered)
    if verdict.claims:
        return verdict.claims
    if found := verdict.placement:
        return (Claim(pod, found.node, found.allocation),)
    assert verdict.refusal is not None
    if verdict.refusal.reason in {*GROUP_REASONS, Reason.BAD_REQUEST, Reason.PREEMPTING}:
        return verdict.refusal
    seen = view(books, pod)
    if not pod.group or muster(books, pod).needed <= 1:
        # kube-scheduler preempts for CPU and RAM, and the operator adds what the cards need.
        plan = decider.planner.plan(seen, pod, seen.nodes, lambda b: admits(b.node, pod), True)
        if plan:
            return (claim_for(pod, plan),)
    with_cards = (name for name in offered if seen.nodes[name].node.cards)
    refusals = decider.placer.refusals(seen, pod, with_cards, allowance(seen, pod))
    if not refusals and not any(book.node.cards for book in seen.nodes.values()):
        return Refusal(Reason.UNREGISTERED)
    return nearest_miss(refusals.values())


def copies(books: Snapshot, pod: Pod, decider: Decider, most: int) -> int:
    """How many more such pods fit as things are."""
    books, offered = view(books, pod), hosts(books, pod)
    for number in range(most):
        copy = replace(pod, uid=f"spare/{number}")
        if not (found := decider.placer.choose(books, copy, offered, allowance(books, copy))):
            return number
        books = books.with_hold(copy, found.node, found.allocation)
        if not has_host_room(books.nodes[found.node], pod.request):
            offered.remove(found.node)
    return most
