"""Where a pod or a group can go, and at whose cost. Nothing here changes the books."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import BUSY, Reason, Refusal
from hami_operator.model.reservations import Drain, Ground, stands_for
from hami_operator.placement import foreign
from hami_operator.placement.accepting import ending
from hami_operator.placement.hosts import has_host_room
from hami_operator.placement.neighbours import repulsions
from hami_operator.placement.quota import UNLIMITED, Allowance
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling.choosing import Chooser
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.evidence import Evidence
from hami_operator.scheduling.hunting import Hunt, Levels
from hami_operator.scheduling.kinds import EvidenceOf, Kind, kinds_of
from hami_operator.scheduling.nominations import is_crowded
from hami_operator.scheduling.plans import Plan, Proof, staged, weakest
from hami_operator.scheduling.rights import Cost
from hami_operator.scheduling.seating import Seating
from hami_operator.scheduling.slices import Search, finish, passing
from hami_operator.scheduling.trials import Census
from hami_operator.scheduling.views import Views

NO_EVIDENCE = Evidence()


class Found(NamedTuple):
    plan: Plan | None = None
    near: Collection[str] = ()
    """Without a plan: nodes that failed over a quota, or a rule between pods."""
    ruled: bool = False


class Planner:
    def __init__(self, entitlement: Entitlement | None = None) -> None:
        self.entitlement = entitlement or Entitlement()
        self.chooser, self.views = Chooser(self.entitlement), Views(self.entitlement)
        self.placer, self.census = self.chooser.placer, Census()
        self.levels: Levels = {}

    def place(self, books: Snapshot, pod: Pod, offered: Collection[str]) -> Charge | None:
        """The best of the offered nodes. kube-scheduler has checked all but cards and seats."""
        if not books.seats:
            return self.chooser.seat(books, pod, offered)
        # Taking the seat of a pod that it outranks may waste evictions, so that comes last.
        seat = self.chooser.seat(*self._open(books, pod, offered, polite=True))
        if seat or not self.outranks_a_seat(books, pod):
            return seat
        return self.chooser.seat(*self._open(books, pod, offered))

    def outranks_a_seat(self, books: Snapshot, pod: Pod) -> bool:
        overrides = self.entitlement.overrides
        return any(overrides(books, pod, each.charge) for each in books.seats.values())

    def may_take(self, books: Snapshot, seat: Charge) -> bool:
        """Whether a pod's own seat is still there. Only a pod that outranks it can have come."""
        outranks = self.entitlement.outranks
        party, here = books.seats[seat.pod.uid].party, books.kept[seat.node]
        # A pod that has taken its room may have left that of another queue's pod alone.
        shared = bool(books.tree.queues) and any(books.seats[uid].party != party for uid in here)
        if shared or any(outranks(books, s.charge.pod, seat.pod) for s in books.seats.values()):
            books, _, nodes = self._open(books.without_drains(), seat.pod, [seat.node])
            if not nodes:
                return False
        return is_sound(books.book(seat.node).plus(seat), seat) and not (
            self.chooser.allowance(books, seat.pod).refuses(seat.amount, books.parts(seat))
        )

    def costs(self, books: Snapshot, pod: Pod, offered: Collection[str]) -> dict[str, float]:
        """The offered nodes that fit. Lower is better."""
        view, _, nodes = self._open(books, pod, offered, polite=True)
        allowance = self.chooser.allowance(view, pod)
        costs = self.placer.costs(view, pod, nodes, allowance)
        last = max(costs.values(), default=0) + 1
        return costs | dict.fromkeys(foreign.fitting(view, pod.request, nodes, allowance), last)

    def refusals(self, books: Snapshot, pod: Pod, nodes: Collection[str]) -> dict[str, Refusal]:
        """The nodes whose cards do not fit."""
        view = finish(self.views.now(books, pod, nodes))
        allowance = self.chooser.allowance(view, pod)
        found = self.placer.refusals(view, pod, nodes, allowance)
        for name in books.foreign_nodes if pod.request.plain else ():
            if name not in found or not foreign.takes_whole(view.book(name), pod.request):
                continue
            del found[name]
            if over := foreign.over_quota(pod.request, allowance):
                found[name] = over
            elif not foreign.copies(view.book(name), pod.request):
                small = pod.request.devices > view.book(name).node.devices > 0
                too_few = Refusal(Reason.TOO_FEW_CARDS, str(pod.request.devices))
                found[name] = too_few if small else Refusal(Reason.TAKEN)
        plain = [name for name in found if view.book(name).node.gpuless]
        # Until some node has cards, the likelier cause is that the agent runs nowhere.
        if plain and any(book.node.cards for book in books.nodes.values()):
            found |= dict.fromkeys(plain, Refusal(Reason.NO_GPUS))
        found = found if allowance is UNLIMITED else _with_limits(view, pod, allowance, found)
        return found | self._drained(books, pod, found)

    def _drained(self, books: Snapshot, pod: Pod, found: dict[str, Refusal]) -> dict[str, Refusal]:
        """A drain's cards are free for all to see, so it would mislead to call them full."""
        drains = (each for each in books.reservations.values() if isinstance(each, Drain))
        nodes = {seat.node for drain in drains for seat in books.seats_of(drain)}
        if not (busy := [name for name in nodes if name in found and found[name].reason in BUSY]):
            return {}
        still = self.refusals(books.without_drains(), pod, busy)
        return {name: Refusal(Reason.KEPT) for name in busy if name not in still}

    def _open(
        self, books: Snapshot, pod: Pod, offered: Collection[str], polite: bool = False
    ) -> tuple[Snapshot, Pod, Collection[str]]:
        """kube-scheduler knows nothing of seats, so we guard their CPU, ports and rules."""
        view = finish(self.views.now(books, pod, offered, polite))
        nodes = [n for n in offered if n not in books.kept or has_host_room(view.book(n), pod)]
        closed: dict[str, set[str | None]] = {}
        known: dict[object, set[str]] = {}
        telling = set(pod.hosts.label_keys())
        for name in books.kept if books.repelled else ():
            for seat in self.views.seats(books, pod, name, polite):
                other = seat.pod
                kind = id(other.hosts), other.namespace, *map(other.labels.get, telling)
                if kind not in known:
                    known[kind] = set(repulsions(pod, other, books))
                for key in known[kind]:
                    closed.setdefault(key, set()).add(books.book(name).node.labels.get(key))
        for key, domains in closed.items():
            domains.discard(None)
            nodes = [n for n in nodes if books.book(n).node.labels.get(key) not in domains]
        return view, pod, nodes

    def room(
        self,
        books: Snapshot,
        pod: Pod,
        nodes: Collection[str],
        evidence: Evidence = NO_EVIDENCE,
        now: float = math.inf,
    ) -> Search[Found]:
        """Free room for one pod, on nodes that kube-scheduler has not been asked about."""
        view = yield from self.views.now(books, pod, nodes)
        roomy = yield from self.chooser.fitting(view, pod, nodes)
        kept = (Charge.of(pod, name, (), Stage.KEPT) for name in roomy if name in books.kept)
        seats = yield from passing(lambda seat: is_crowded(books, pod.uid, [seat]), kept)
        crowded = {seat.node for seat in seats}
        if not (roomy := [n for n in roomy if n not in crowded and evidence.allows(pod, n, now)]):
            return Found()
        (kind,), proof = yield from self.proof(books, [pod], nodes=roomy)
        hosts = yield from passing(proof.trial.test(pod, kind.rules).passes, roomy)
        if self.outranks_a_seat(books, pod):
            polite = yield from self.views.now(books, pod, hosts, polite=True)
            spare = [name for name in hosts if has_host_room(polite.book(name), pod)]
            if seat := (yield from self.chooser.best(polite, pod, spare)):
                return Found(Plan((seat,)))
        if seat := (yield from self.chooser.best(view, pod, hosts)):
            return Found(Plan((seat,)))
        ruled = bool(kind.rules.tallies)
        return Found(None, roomy if ruled else hosts, ruled)

    def victims(
        self,
        books: Snapshot,
        pod: Pod,
        nodes: Collection[str],
        evidence: Evidence = NO_EVIDENCE,
        grounds: Sequence[Ground] | None = None,
    ) -> Search[Found]:
        """Room for one pod once others have left, for which as few as possible are evicted."""
        results = []
        for ground in self.entitlement.grounds(books, pod) if grounds is None else grounds:
            results.append((yield from self._victims(books, pod, nodes, evidence, ground)))
        if plan := self.cheapest(books, [each.plan for each in results]):
            return Found(plan)
        near = {name for each in results for name in each.near}
        return Found(None, near, any(each.ruled for each in results))

    def cheapest(self, books: Snapshot, plans: Iterable[Plan | None]) -> Plan | None:
        """Of plans for one party. A tie goes to the first."""

        def cost(plan: Plan) -> Cost:
            pods = [seat.pod for seat in plan.seats]
            return self.entitlement.right(books, pods, plan.ground).cost(plan.victims)

        found = [plan for plan in plans if plan]
        return min(found, key=cost) if len(found) > 1 else next(iter(found), None)

    def _victims(
        self, books: Snapshot, pod: Pod, nodes: Collection[str], evidence: Evidence, ground: Ground
    ) -> Search[Found]:
        (kind,), proof = yield from self.proof(
            books, [pod], lambda _: evidence, True, nodes, ground=ground
        )
        protection, allowance = proof.protection(), self.chooser.allowance(proof.trial.books, pod)
        is_over = allowance.rations and allowance.rules_out(pod.request, books.tree.cards)
        if is_over and not (yield from protection.relatives()):
            return Found(None, nodes)
        plain = ground == Ground() and allowance is UNLIMITED
        if plain and not self.entitlement.has_lower(books, pod):
            nodes = [name for name in nodes if name in books.idlers or name in books.departing]
        hunt = Hunt(kind, protection, self.entitlement, self.levels)
        yield from hunt.consider(proof.trial, nodes)
        while found := (yield from hunt.cheapest(proof.trial)):
            seats: Sequence[Charge] = (found.seat,)
            victims: Sequence[Charge] = found.victims
            if len(victims) > 1 and found.seat.node not in evidence.given:
                victims = yield from proof.needed(seats, victims)
                if found.seat.node in hunt.near:
                    allowed = [name for name in nodes if kind.allows_victims(name)]
                    seating = Seating(self.chooser, [kind], [allowed], 1)
                    seats, victims = yield from proof.reseated(seats, victims, seating.search)
            if (yield from proof.works(seats, victims)):
                return Found(proof.plan(seats, victims))
        anchored = protection.anchored
        return Found(None, hunt.near | anchored, bool(kind.rules.tallies or anchored))

    def proof(
        self,
        books: Snapshot,
        pods: Sequence[Pod],
        evidence_of: EvidenceOf = lambda _: NO_EVIDENCE,
        later: bool = False,
        nodes: Collection[str] | None = None,
        polite: bool = False,
        ground: Ground = Ground(),  # noqa: B008
    ) -> Search[tuple[list[Kind], Proof]]:
        """The party's kinds, and the trial in which it is planned. It must have no seats."""
        kinds = yield from kinds_of(books, pods, evidence_of)
        last = weakest(pods, self.entitlement, ground)
        if later:
            books = self._without_lower_plans(books, last)
        if any(kind.rules.tallies for kind in kinds):
            nodes = None
        views = self.views
        view = yield from (
            views.later(books, last, nodes, ground.moves)
            if later
            else views.now(books, last, nodes, polite, [kind.pod for kind in kinds])
        )
        view = view._replace(unborrowing=ground.queue) if ground.queue else view
        trial = yield from self.census.trial(view, [kind.rules for kind in kinds], later)
        return kinds, Proof(trial, kinds, self.entitlement, ground)

    def _without_lower_plans(self, books: Snapshot, pod: Pod) -> Snapshot:
        """Their victims cannot be counted on: a plan whose seat the pod takes evicts nobody."""
        for party, reservation in books.reservations.items():
            owner = books.seats.get(reservation.members[0]) if reservation.victims else None
            if owner and self.entitlement.outranks(books, pod, owner.charge.pod):
                books = books.without_reservation(party)
        return books

    def checked(self, books: Snapshot, plan: Plan) -> Search[Plan | None]:
        """The plan as it stands in these books, if it works."""
        seats = plan.seats
        proof, victims = yield from self._proof_of(books, plan)
        moved = {each.pod.uid for each in victims} if plan.berths else ()
        berths = tuple(each for each in plan.berths if stands_for(each.pod) in moved)
        if not (yield from proof.works((*seats, *berths), victims)):
            return None
        if not plan.waits:
            return Plan(seats)
        whole = proof.plan((*seats, *berths), victims)
        return whole._replace(seats=whole.seats[: len(seats)], berths=berths)

    def thinned(self, books: Snapshot, plan: Plan) -> Search[Plan | None]:
        """The same seats with fewer victims, if those will do now."""
        # kube-scheduler may want a victim gone for a cause that we cannot see.
        if plan.berths or any(seat.pod.hosts.unmodelled for seat in plan.seats):
            return None
        proof, victims = yield from self._proof_of(books, plan)
        needed = yield from proof.needed(plan.seats, victims)
        fewer = len(needed) < len(victims) and (yield from proof.works(plan.seats, needed))
        return proof.plan(plan.seats, needed) if fewer else None

    def _proof_of(self, books: Snapshot, plan: Plan) -> Search[tuple[Proof, list[Charge]]]:
        """For a plan from earlier books, with those of its victims that are not leaving anyway."""
        nodes = {each.node for each in (*plan.seats, *plan.berths, *plan.victims)}
        pods = [seat.pod for seat in (*plan.seats, *plan.berths)]
        _, proof = yield from self.proof(
            books, pods, later=plan.waits, nodes=nodes, ground=plan.ground
        )
        current = filter(None, (books.charges.get(each.pod.uid) for each in plan.victims))
        return proof, list(filter(proof.trial.has, current))

    def ripe(self, books: Snapshot, seats: Iterable[Charge]) -> Search[Plan | None]:
        """The same seats, if their room exists now."""
        kept = staged(seats, Stage.KEPT)
        hosts = {(seat.node, seat.pod.vendor) for seat in kept if seat.allocation}
        if any(ending(books.book(node), vendor) for node, vendor in hosts):
            return None
        return (yield from self.checked(books, Plan(kept)))


def _with_limits(
    view: Snapshot, pod: Pod, allowance: Allowance, found: dict[str, Refusal]
) -> dict[str, Refusal]:
    """Room would be of no use to a pod that is over its quota, or its queue's limit there."""
    known: dict[object, Refusal | None] = {}
    for name in [name for name, refusal in found.items() if refusal.reason in BUSY]:
        cards = view.book(name).node.cards
        if (key := frozenset(card.kind for card in cards)) not in known:
            known[key] = allowance.rules_out(pod.request, cards)
        found[name] = known[key] or found[name]
    return found
