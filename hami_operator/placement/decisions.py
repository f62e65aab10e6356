"""The answer to one filter call: place the pod, point it elsewhere, preempt for it or refuse it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from hami_operator.model.books import NodeBook, Snapshot, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal, nearest_miss
from hami_operator.model.waiting import Claim, Waiter
from hami_operator.placement.claims import remaining, view
from hami_operator.placement.groups import muster, plan_group
from hami_operator.placement.hosts import admits, could_host
from hami_operator.placement.placer import Placement, Placer
from hami_operator.placement.preemption import Planner, outranks_anyone
from hami_operator.placement.quota import allowance
from hami_operator.placement.victims import Plan, cheapest

SAMPLED_FROM = 100
"""kube-scheduler stops looking only after it has found this many nodes."""
MOST_RULED_OUT = 16
"""After so many wrong guesses at a node for one pod, we stop guessing for a while."""

GROUP_REASONS = frozenset(
    (Reason.GROUP_DISAGREES, Reason.GROUP_INCOMPLETE, Reason.GROUP_NO_ROOM, Reason.GROUP_PAUSED)
)


class Verdict(NamedTuple):
    placement: Placement | None = None
    refusal: Refusal | None = None
    """The one reason that stands for all nodes, when there is no placement."""
    by_node: Mapping[str, Refusal] | None = None
    """Each node's own reason, if kube-scheduler offered all that it can use."""
    claims: tuple[Claim, ...] = ()
    """Room to keep, for the pod or for its group."""


def is_sample(pod: Pod, offered: Collection[str]) -> bool:
    """Whether kube-scheduler may be able to use nodes that it did not offer."""
    if len(offered) == 1:
        return pod.nominated in offered
    return pod.sampled and len(offered) >= SAMPLED_FROM


def worth_a_try(book: NodeBook, waiter: Waiter) -> bool:
    """Whether to point a pod at a node that kube-scheduler has not offered."""
    ruled_out = waiter.ruled_out
    return (
        len(ruled_out) < MOST_RULED_OUT
        and book.node.name not in ruled_out
        and could_host(book, waiter.pod)
    )


class Decider:
    def __init__(self) -> None:
        self.placer = Placer()
        self.planner = Planner()

    def decide(self, books: Snapshot, pod: Pod, offered: Collection[str]) -> Verdict:
        if pod.problem:
            return Verdict(refusal=Refusal(Reason.BAD_REQUEST, pod.problem))
        claims: tuple[Claim, ...] = ()
        if pod.group and muster(books, pod).forming:
            verdict = self.form_group(books, pod)
            if verdict.refusal:
                return verdict
            claims = verdict.claims
            for claim in claims:
                books = books.with_claim(claim)
        seen = view(books, pod)
        own = books.claims.get(pod.uid)
        # A group's seats were worked out together, so a member keeps to its own if it can.
        seat = [own.node] if pod.group and own and own.node in offered else []
        found = seat and self.placer.choose(seen, pod, seat, allowance(seen, pod))
        if found := found or self.placer.choose(seen, pod, offered, allowance(seen, pod)):
            return Verdict(found, claims=claims)
        verdict = self._unplaced(books, seen, pod, offered)
        return verdict._replace(claims=claims + verdict.claims)

    def form_group(self, books: Snapshot, pod: Pod) -> Verdict:
        """Without a refusal, the pod may go on to take its place and wait for the others."""
        members = [member.uid for member in muster(books, pod).unbound]
        claims = [books.claims[uid] for uid in members if uid in books.claims]
        if preempting := next((claim for claim in claims if remaining(books, claim)), None):
            return Verdict(refusal=Refusal(Reason.PREEMPTING, preempting.node))
        if claims or any(uid in books.holds for uid in members):
            return Verdict()
        waiter = books.waiting.get(pod.uid)
        if waiter and waiter.pod == pod and waiter.refusal.reason in GROUP_REASONS:
            # Each change is looked at once for the whole group, when pods are woken.
            return Verdict(refusal=waiter.refusal)
        return self.seat_group(books, pod)

    def seat_group(self, books: Snapshot, pod: Pod) -> Verdict:
        planner = self.planner if outranks_anyone(books, pod) else None
        result = plan_group(books, pod, self.placer, planner)
        if isinstance(result, Refusal):
            return Verdict(refusal=result)
        refusal = Refusal(Reason.PREEMPTING, result[0].node) if result[0].victims else None
        return Verdict(refusal=refusal, claims=result)

    def _unplaced(
        self, books: Snapshot, seen: Snapshot, pod: Pod, offered: Collection[str]
    ) -> Verdict:
        own, sampled = books.claims.get(pod.uid), is_sample(pod, offered)
        if own and self._still_stands(seen, own):
            return Verdict(refusal=Refusal(Reason.PREEMPTING, own.node), claims=(own,))
        known = books.waiting.get(pod.uid)
        waiter = (known or Waiter(pod, Refusal(Reason.NO_HOST)))._replace(pod=pod)
        by_node = None
        if not sampled:
            by_node = self.placer.refusals(seen, pod, offered, allowance(seen, pod))
            refusal = nearest_miss(by_node.values())
        elif known and known.pod == pod and not own:
            # Any room that has appeared since was looked at when pods were woken.
            return Verdict(refusal=known.refusal)
        else:
            refusals = self.placer.refusals(seen, pod, seen.nodes, allowance(seen, pod))
            refusal = nearest_miss(refusals.values())
            roomy = (book for name, book in seen.nodes.items() if name not in refusals)
            hosts = [book.node.name for book in roomy if worth_a_try(book, waiter)]
            if found := self.placer.choose(seen, pod, hosts, allowance(seen, pod)):
                firm = own is not None and own.firm
                claim = Claim(pod, found.node, found.allocation, firm)
                return Verdict(refusal=refusal, claims=(claim,))
        return self._preempt(books, seen, waiter, offered) or Verdict(None, refusal, by_node)

    def _still_stands(self, seen: Snapshot, claim: Claim) -> bool:
        """Whether the pod will fit once its victims have gone, with no further eviction."""
        if not remaining(seen, claim) or not admits(seen.book(claim.node).node, claim.pod):
            return False
        plan = cheapest(seen, claim.pod, claim.node)
        return plan is not None and not plan.victims

    def _preempt(
        self, books: Snapshot, seen: Snapshot, waiter: Waiter, offered: Collection[str]
    ) -> Verdict | None:
        pod = waiter.pod
        if not outranks_anyone(books, pod):
            return None
        if pod.group and (standing := muster(books, pod)).needed > 1:
            # One member alone would not bring the group to its minimum.
            verdict = None if standing.forming else self.seat_group(books, pod)
            return verdict if verdict and verdict.refusal and verdict.claims else None
        passed = frozenset(offered)
        plan = self.planner.plan(
            seen,
            pod,
            seen.nodes if is_sample(pod, offered) else passed,
            lambda book: book.node.name in passed or worth_a_try(book, waiter),
        )
        if plan is None:
            return None
        # Nobody is evicted from a node before kube-scheduler has accepted it for this pod.
        claim = claim_for(pod, plan) if plan.node in passed else Claim(pod, plan.node, ())
        return Verdict(refusal=Refusal(Reason.PREEMPTING, plan.node), claims=(claim,))

    def complete(self, books: Snapshot, pod: Pod, proposed: Mapping[str, list[str]]) -> Plan | None:
        """The best of kube-scheduler's own plans, with the victims added that the cards need."""
        seen = view(books, pod)
        best: Plan | None = None
        for node, victims in sorted(proposed.items()):
            below = best.cost if best else None
            best = cheapest(seen, pod, node, given=victims, below=below) or best
        return best


def claim_for(pod: Pod, plan: Plan) -> Claim:
    return Claim(pod, plan.node, plan.allocation, True, plan.victims + plan.awaited)


def is_sound(books: Snapshot, uid: str) -> bool:
    """Whether a hold can still be bound: its node and cards may have changed under it."""
    charge = books.charges[uid]
    book = books.nodes[charge.node]
    if charge.stage is not Stage.HELD or not charge.footprint:
        return True
    if book.node.problem or book.unaccounted or book.devices > book.node.devices:
        return False
    sound = {
        card.uuid
        for card, used in zip(book.node.cards, book.used, strict=True)
        if card.usable
        and used.memory <= card.memory
        and used.cores <= card.cores
        and used.slots <= card.slots
    }
    return all(card in sound for card, _ in charge.footprint)
