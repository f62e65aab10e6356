"""Who gets the room that has appeared."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim, Waiter
from hami_operator.placement.claims import taking, view
from hami_operator.placement.decisions import Decider, worth_a_try
from hami_operator.placement.groups import muster, plan_group
from hami_operator.placement.preemption import outranks_anyone
from hami_operator.placement.quota import allowance


class Openings(NamedTuple):
    """What has changed for the better since the waiting pods were last looked at."""

    nodes: Collection[str] = ()
    namespaces: Collection[str] = ()
    """Their quotas may have eased."""
    groups: Collection[str] = ()
    pods: Collection[str] = ()
    """UIDs to try on every node."""

    def concern(self, pod: Pod) -> bool:
        """Whether the pod may now fit on a node that has not changed."""
        regrouped = pod.group is not None and pod.group.key in self.groups
        return regrouped or pod.uid in self.pods or pod.namespace in self.namespaces


class Offers(NamedTuple):
    claims: list[Claim]
    reworded: list[Waiter]
    """Group members that still wait, now for another reason."""


def in_turn(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.name


def offers(books: Snapshot, openings: Openings, decider: Decider) -> Offers:
    """Share the room out by priority, then age. Nobody is offered room that went to another."""
    result = Offers([], [])
    kept = sorted(books.claims.values(), key=lambda claim: claim.pod.priority)
    seen, hopeless, groups = books, set(), set()
    for waiter in sorted(books.waiting.values(), key=lambda waiter: in_turn(waiter.pod)):
        pod = waiter.pod
        while kept and kept[-1].pod.priority >= pod.priority:
            seen = taking(seen, kept.pop())
        own = books.claims.get(pod.uid)
        if pod.problem or (own and not own.victims):
            continue
        if pod.group and (pod.group.key in groups or muster(books, pod).forming):
            if pod.group.key not in groups:
                groups.add(pod.group.key)
                books, seen = _offer_group(books, seen, waiter, openings, decider, result)
            continue
        everywhere = openings.concern(pod)
        shape = (pod.request, pod.hosts, pod.namespace, pod.traits, waiter.ruled_out, everywhere)
        if (shape in hopeless and not own) or not (everywhere or openings.nodes):
            continue
        mine = seen.without_charge(pod.uid)
        nodes = mine.nodes if everywhere else openings.nodes
        hosts = [name for name in nodes if worth_a_try(mine.book(name), waiter)]
        if found := decider.placer.choose(mine, pod, hosts, allowance(mine, pod)):
            result.claims.append(Claim(pod, found.node, found.allocation, firm=own is not None))
            books, seen = books.with_claim(result.claims[-1]), taking(mine, result.claims[-1])
        else:
            hopeless.add(shape)
    return result


def _offer_group(
    books: Snapshot,
    seen: Snapshot,
    waiter: Waiter,
    openings: Openings,
    decider: Decider,
    result: Offers,
) -> tuple[Snapshot, Snapshot]:
    pod = waiter.pod
    assert pod.group is not None
    members = [member.uid for member in muster(books, pod).unbound]
    claims = [books.claims[uid] for uid in members if uid in books.claims]
    if any(uid in books.holds for uid in members):
        return books, seen
    if claims:
        if claims[0].victims and openings.nodes:
            seats = plan_group(books, pod, decider.placer, None)
            result.claims.extend(() if isinstance(seats, Refusal) else seats)
        return books, seen
    changed = pod.group.key in openings.groups or any(uid in openings.pods for uid in members)
    roomier = bool(openings.nodes) or pod.namespace in openings.namespaces
    if not changed and not (roomier and waiter.refusal.reason is Reason.GROUP_NO_ROOM):
        return books, seen
    verdict = decider.seat_group(books, pod)
    for claim in verdict.claims:
        result.claims.append(claim)
        books, seen = books.with_claim(claim), taking(seen, claim)
    refusal = verdict.refusal or Refusal(Reason.GROUP_NO_ROOM, str(pod.group.minimum))
    result.reworded.extend(
        books.waiting[uid]._replace(refusal=refusal, retry_at=None)
        for uid in members
        if uid in books.waiting and books.waiting[uid].refusal != refusal
    )
    return books, seen


def preemptors(books: Snapshot) -> Iterator[Waiter]:
    """Waiting pods for which victims may have become available."""
    for uid, waiter in books.waiting.items():
        pod = waiter.pod
        if uid not in books.claims and not pod.problem and outranks_anyone(books, pod):
            yield waiter


def lead(books: Snapshot, waiter: Waiter, decider: Decider) -> Claim | None:
    """A node on which the pod could preempt, for kube-scheduler to confirm."""
    pod = waiter.pod
    if pod.group and muster(books, pod).needed > 1:
        return None
    plan = decider.planner.plan(
        view(books, pod), pod, books.nodes, lambda book: worth_a_try(book, waiter)
    )
    return plan and Claim(pod, plan.node, ())
