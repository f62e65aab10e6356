"""A plan for a group's minimum: in free room if there is any, or else with victims."""

import math
from collections.abc import Collection, Sequence

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Ground
from hami_operator.model.tree import Tree
from hami_operator.placement.quota import UNLIMITED, least_amount
from hami_operator.placement.rations import hopeless, least_parts, rations
from hami_operator.scheduling.hunting import Hunt
from hami_operator.scheduling.kinds import EvidenceOf, Kind
from hami_operator.scheduling.nominations import crowded
from hami_operator.scheduling.planner import NO_EVIDENCE, Planner
from hami_operator.scheduling.plans import Plan, Proof
from hami_operator.scheduling.seating import Seating, size
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.trials import Trial

_Outcome = tuple[Sequence[Charge], Sequence[Charge]]
"""Seats and victims."""


class GroupSearch:
    def __init__(
        self,
        planner: Planner,
        books: Snapshot,
        pods: Sequence[Pod],
        needed: int,
        evidence_of: EvidenceOf = lambda _: NO_EVIDENCE,
    ) -> None:
        """Any `needed` of the pods will do. None of them may have a seat or a hold."""
        self._planner, self._books, self._needed = planner, books, needed
        self._pods, self._evidence_of = pods, evidence_of
        self._kinds: list[Kind] = []
        self._nodes: list[list[str]] = []

    @property
    def ruled(self) -> bool:
        """Whether the last search met rules between pods."""
        return any(kind.rules.tallies for kind in self._kinds)

    def plan(self, preempt: bool, now: float = math.inf) -> Search[Plan | Refusal]:
        found = yield from self.in_free_room(now)
        entitlement, books = self._planner.entitlement, self._books
        if isinstance(found, Plan) or not preempt:
            return found
        # A member without cards has no guarantee of its own.
        pods = [kind.pod for kind in self._kinds]
        grounds = [entitlement.grounds(books, pod) for pod in pods]
        plans = []
        for ground in dict.fromkeys(each for some in grounds for each in some):
            if all(
                ground in some
                or (ground.queue and pod.may_preempt and not (pod.meek or pod.request.asks))
                for pod, some in zip(pods, grounds, strict=True)
            ):
                plans.append((yield from self.with_victims(ground)))
        return self._planner.cheapest(books, plans) or found

    def in_free_room(self, now: float = math.inf) -> Search[Plan | Refusal]:
        if self._planner.outranks_a_seat(self._books, self._pods[0]):
            polite = yield from self._prepare(later=False, now=now, polite=True)
            if seats := (yield from self._seat(polite.trial)):
                return Plan(tuple(seats))
        proof = yield from self._prepare(later=False, now=now)
        trial, group = proof.trial, self._pods[0].group
        if refusal := (yield from self._over_quota(trial.books)):
            return refusal
        if seats := (yield from self._seat(trial)):
            return Plan(tuple(seats))
        limits = (self._planner.chooser.allowance(trial.books, kind.pod) for kind in self._kinds)
        if tight := next((each for each in limits if each is not UNLIMITED), None):
            # The members may have come to more than the least that they could be charged.
            unlimited = trial._replace(books=trial.books._replace(quotas=Map(), tree=Tree()))
            if seats := (yield from self._seat(unlimited)):
                total = Amount(*map(sum, zip(*(seat.amount for seat in seats), strict=True)))
                parts = tuple(each for seat in seats for each in trial.books.parts(seat))
                refusal = tight.refuses(total, parts)
        return refusal or Refusal(Reason.GROUP_NO_ROOM, str(group.minimum if group else 1))

    def with_victims(self, ground: Ground) -> Search[Plan | None]:
        proof = yield from self._prepare(later=True, ground=ground)
        outcome: _Outcome | None = None
        if self._books.departing and (free := (yield from self._seat(proof.trial))):
            outcome = free, []
        else:
            outcome = yield from self._evicting(proof)
        return proof.plan(*outcome) if outcome else None

    def _prepare(
        self,
        later: bool,
        now: float = math.inf,
        polite: bool = False,
        ground: Ground = Ground(),  # noqa: B008
    ) -> Search[Proof]:
        books = self._books
        self._kinds, proof = yield from self._planner.proof(
            books, self._pods, self._evidence_of, later, polite=polite, ground=ground
        )
        if not later:
            least = min(kind.pod.priority for kind in self._kinds)
            view = yield from crowded(proof.trial.books, books, least)
            proof.trial = proof.trial._replace(books=view)
        known: dict[object, list[str]] = {}
        self._nodes = []
        for kind in self._kinds:
            key = kind.evidence.key, bool(kind.pod.hosts.unmodelled)
            if key not in known:
                known[key] = [
                    name
                    for name in books.nodes
                    if (kind.allows_victims(name) if later else kind.allows(name, now))
                ]
                yield
            self._nodes.append(known[key])
        return proof

    def _seat(self, trial: Trial) -> Search[list[Charge] | None]:
        seating = Seating(self._planner.chooser, self._kinds, self._nodes, self._needed)
        return (yield from seating.search(trial))

    def _over_quota(self, view: Snapshot) -> Search[Refusal | None]:
        first = self._pods[0]
        allowance = self._planner.chooser.allowance(view, first)
        if allowance is UNLIMITED or any(kind.pod.traits != first.traits for kind in self._kinds):
            return self._over_rations(view)
        sizes = {}
        yield from mapped(
            lambda book: sizes.update(
                {(c.vendor, c.model, c.memory, c.sizes): c for c in book.node.cards}
            ),
            view.nodes.values(),
        )
        least = [
            amount
            for kind in self._kinds
            for amount in [least_amount(kind.pod.request, sizes.values())] * len(kind.pods)
        ]
        sides = zip(*least, strict=True)
        total = Amount(*(sum(sorted(side)[: self._needed]) for side in sides))
        return allowance.refuses(total) or self._over_rations(view)

    def _over_rations(self, view: Snapshot) -> Refusal | None:
        """By the members of any one kind that the group cannot do without."""
        for kind in self._kinds if view.tree.queues else ():
            if (times := self._needed - len(self._pods) + len(kind.pods)) > 0:
                least = least_parts(kind.pod.request, view.tree.cards)
                if refusal := hopeless(rations(view, kind.pod), least, times):
                    return refusal
        return None

    def _evicting(self, proof: Proof) -> Search[_Outcome | None]:
        """First whether it could run if everyone left who may be evicted; then whom that takes."""
        protection, books = proof.protection(), proof.trial.books
        present = (charge for book in books.nodes.values() for charge in book.charges.values())
        exposed = yield from passing(protection.exposes, present)
        emptied = yield from proof.trial.without(exposed)
        if (yield from self._over_quota(emptied.books)):
            return None
        if not (exposed and (roomy := (yield from self._seat(emptied)))):
            return None
        # Taking the cheapest node for each member can lead into a domain that is too small.
        keys = {tally.key for kind in self._kinds for tally in kind.rules.sought}
        used = {(key, books.book(seat.node).node.labels.get(key)) for key in keys for seat in roomy}
        within = {
            name
            for name, book in books.nodes.items()
            if all((key, book.node.labels.get(key)) in used for key in keys)
        }
        order = list(dict.fromkeys(self._kind_of(roomy)))
        outcome = yield from self._greedy(proof, order, books.nodes)
        if not outcome and keys:
            outcome = yield from self._greedy(proof, order, within)
        for seats, victims in filter(None, (outcome, (roomy, exposed))):
            closed = yield from _with_their_groups(proof, victims)
            needed = yield from proof.needed(seats, closed)
            if (yield from proof.works(seats, needed)):
                return (yield from proof.reseated(seats, needed, self._seat))
        return None

    def _kind_of(self, seats: Sequence[Charge]) -> list[int]:
        """The kinds in the order of these seats, and then the rest by size."""
        places = {pod.uid: at for at, kind in enumerate(self._kinds) for pod in kind.pods}
        by_size = sorted(range(len(self._kinds)), key=lambda at: size(self._kinds[at]))
        return [*(places[seat.pod.uid] for seat in seats), *by_size]

    def _greedy(
        self, proof: Proof, order: Sequence[int], nodes: Collection[str]
    ) -> Search[_Outcome | None]:
        """Each member in turn takes the node that costs least."""
        planner, trial, protection = self._planner, proof.trial, proof.protection()
        seats: list[Charge] = []
        for kind in (self._kinds[at] for at in order):
            hunt = Hunt(kind, protection, planner.entitlement, planner.levels)
            yield from hunt.consider(trial, nodes)
            for member in range(len(kind.pods)):
                if not (found := (yield from hunt.cheapest(trial, member))):
                    break
                seats.append(found.seat)
                protection.take(found.victims)
                if len(seats) == self._needed:
                    return seats, list(protection.taken.values())
                trial = (yield from trial.without(found.victims)).plus(found.seat)
                changed = {each.node for each in (found.seat, *found.victims)}
                yield from hunt.consider(trial, (name for name in changed if name in nodes))
        return None


def _with_their_groups(proof: Proof, victims: Sequence[Charge]) -> Search[list[Charge]]:
    protection = proof.protection()
    for number, victim in enumerate(victims, 1):
        if victim.pod.uid not in protection.taken:
            protection.take(protection.closed({}, victim).values())
        if not number % 32:
            yield
    return list(protection.taken.values())
