"""The books: who is charged for what. Every change returns a new snapshot and shares the rest."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from immutables import Map

from hami_operator.model.allocations import Allocation
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.disruptions import Budget
from hami_operator.model.hosts import ANYWHERE, Peers
from hami_operator.model.idleness import NEVER, SILENT, Consent, Report
from hami_operator.model.maps import counted, filed, put
from hami_operator.model.nodebooks import NodeBook, absent
from hami_operator.model.nodes import Node
from hami_operator.model.parts import Parts, parts_of
from hami_operator.model.pods import Group, Pod
from hami_operator.model.queues import Queue
from hami_operator.model.quotas import Amount, LimitRange, Quota, Traits
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import MOVABLE, Drain, Reservation, Seat, Vacancy
from hami_operator.model.rosters import Roster, takes_part
from hami_operator.model.selectors import Taint
from hami_operator.model.tree import Tree
from hami_operator.model.use import Use
from hami_operator.model.waiting import Waiter

_IN_DRA = Refusal(Reason.DRA)

FOR_GOOD = ""
"""In `departing`, in the place of a party: the pod is leaving whatever becomes of any plan."""


class Snapshot(NamedTuple):
    nodes: Map[str, NodeBook] = Map()
    pods: Map[str, Pod] = Map()
    """Every live pod by UID, as last seen."""
    charges: Map[str, Charge] = Map()
    """Bound pods and holds by UID. A hold can be older than our first sight of its pod."""
    quotas: Map[str, Map[str, Quota]] = Map()
    """By namespace and key."""
    budgets: Map[str, Map[str, Budget]] = Map()
    """By namespace and name."""
    limit_ranges: Map[str, Map[str, LimitRange]] = Map()
    """By namespace and name, those without GPU amounts too."""
    namespaces: Map[str, Map[str, str]] = Map()
    """Their labels."""
    consents: Map[str, Consent] = Map()
    """Of the namespaces that give any."""
    reports: Map[str, Report] = Map()
    """By node, those that name an idle pod."""
    slices: Map[str, str] = Map()
    """The node of each ResourceSlice that publishes GPUs."""
    tree: Tree = Tree()

    # Indices of the above.
    spent: Map[str, Map[Traits, Amount]] = Map()
    """Each namespace's charges, kept apart as far as quota scopes can tell pods apart."""
    use: Use = Use()
    tenants: Map[str, Map[int, Map[str, Charge]]] = Map()
    """The bound pods that have cards, by namespace, priority and UID."""
    inside: int = 0
    """How many unbound pods are in our kube-scheduler's queue."""
    untried: Map[str, int] = Map()
    """How many cards those of them ask for that it has not refused, by namespace."""
    priorities: Map[int, int] = Map()
    """How many charges there are at each priority."""
    groups: Map[str, Roster] = Map()
    strays: Map[str, Pod] = Map()
    """Unbound GPU pods that name another scheduler."""
    foreign_nodes: Map[str, bool] = Map()
    dra_nodes: Map[str, int] = Map()
    soft_taints: Map[str, tuple[Taint, ...]] = Map()
    repelled: Map[Peers, int] = Map()
    """How many pods have each anti-affinity rule."""
    label_keys: Map[str, int] = Map()
    """How many rules between pods look at each pod label."""
    terminating: Map[str, Pod] = Map()
    departing: Map[str, Map[str, str]] = Map()
    """The pods that plans may count as gone, by node and UID, with the party that evicts each."""
    idlers: Map[str, Map[str, bool]] = Map()
    """The pods that have been idle for as long as they agreed to, by node and UID."""
    willing: Map[str, int] = Map()
    """How many pods make way for each waiting pod, and under `MOVABLE` say so of themselves."""

    # The leader's own, which is not read from the API server's objects.
    holds: Map[str, float] = Map()
    """When each charge that is not yet bound is due to be looked at."""
    waiting: Map[str, Waiter] = Map()
    reservations: Map[str, Reservation] = Map()
    """By party."""
    seats: Map[str, Seat] = Map()
    kept: Map[str, Map[str, Charge]] = Map()
    """The seats again, by node and UID."""
    seat_use: Use = Use()
    vacancies: Map[str, Map[str, bool]] = Map()
    """Their parties, by owner."""
    shielded: Map[str, float] = Map()
    """Pods whose eviction was refused or would be undone, and until when we leave them alone."""
    finished: Map[Group, int] = Map()
    """For a group that is short of pods or room, or has victims, how many have succeeded."""

    unborrowing: str = ""
    """Only in a view: the queue that is held to its guarantees, as if they were its limits."""

    @classmethod
    def of(
        cls,
        nodes: Iterable[Node] = (),
        pods: Iterable[Pod] = (),
        quotas: Iterable[Quota] = (),
        budgets: Iterable[Budget] = (),
        queues: Iterable[Queue] = (),
    ) -> "Snapshot":
        books = cls()
        for node in nodes:
            books = books.with_node(node)
        for pod in pods:
            books = books.with_pod(pod)
        for quota in quotas:
            books = books.with_quota(quota)
        for budget in budgets:
            books = books.with_budget(budget)
        for queue in queues:
            books = books.with_queue(queue)
        return books

    def book(self, name: str) -> NodeBook:
        return self.nodes.get(name) or NodeBook.of(absent(name))

    def with_book(self, book: NodeBook) -> "Snapshot":
        name = book.node.name
        if book.charges or book.node.problem is None or book.node != absent(name):
            return self._replace(nodes=self.nodes.set(name, book))
        return self._replace(nodes=self.nodes.delete(name)) if name in self.nodes else self

    def with_node(self, node: Node) -> "Snapshot":
        book = self.book(node.name)
        if node.name in self.dra_nodes and not node.problem and "" in node.vendors:
            node = replace(node, problem=_IN_DRA)
        if book.node == node:
            return self
        books = self._replace(
            soft_taints=put(self.soft_taints, node.name, node.soft_taints or None),
            foreign_nodes=put(self.foreign_nodes, node.name, node.foreign or None),
        )
        if book.node.cards == node.cards and book.node.vendors == node.vendors:
            return books.with_book(book._replace(node=node))
        use, tree = self.use, self.tree.with_cards(book.node.cards, node.cards)
        for charge in book.charges.values():
            for cards, sign in ((book.node.cards, -1), (node.cards, 1)) if charge.billed else ():
                use = use.plus(tree, charge.pod, parts_of(charge.footprint, cards), sign)
        books = books._replace(use=use, tree=tree)
        rebuilt = NodeBook.of(node, book.charges.values())
        for share in book.spoilt:
            rebuilt = rebuilt.with_spoilt(share, True)
        return books.with_book(rebuilt)

    def with_slice(self, name: str, node: str | None) -> "Snapshot":
        """None for one that is gone, or publishes no GPU."""
        if (old := self.slices.get(name)) == node:
            return self
        books = self._replace(slices=put(self.slices, name, node))
        for each, sign in ((old, -1), (node, 1)):
            if each is not None:
                books = books._replace(dra_nodes=counted(books.dra_nodes, each, sign))
                known = books.book(each).node
                problem = None if known.problem == _IN_DRA else known.problem
                books = books.with_node(replace(known, problem=problem))
        return books

    def without_node(self, name: str) -> "Snapshot":
        return self.with_node(absent(name))

    def with_pod(self, pod: Pod) -> "Snapshot":
        """Record a pod. Bound, it replaces its hold; unbound, it leaves the hold alone."""
        books = self._indexed(pod.uid, pod)
        charge = self.charges.get(pod.uid)
        if not pod.node or (charge and charge.stage is Stage.BOUND and charge.pod == pod):
            return books
        bound = Charge.of(pod, pod.node, pod.allocation, Stage.BOUND)
        if charge and not charge.billed:
            bound = bound._replace(billed=False)
        return books.without_seats([pod.uid]).with_charge(bound)

    def without_pod(self, uid: str) -> "Snapshot":
        books = self.without_charge(uid).without_waiter(uid)
        return books.without_seats([uid])._indexed(uid, None)

    def _indexed(self, uid: str, pod: Pod | None) -> "Snapshot":
        books, old = self, self.pods.get(uid)
        for each, sign in ((old, -1), (pod, 1)):
            if each and (each.group or each.hosts is not ANYWHERE):
                books = books._tied(each, sign)
            if each and each.consent is not SILENT and each.node:
                books = books._consenting(each.consent, sign)
            if each and not (each.node or each.outside) and takes_part(each):
                cards = sign * each.request.devices * (not each.refused)
                untried = counted(books.untried, each.namespace, cards)
                books = books._replace(inside=books.inside + sign, untried=untried)
        if old and old.node and not (pod and pod.node):
            books = books._with_ending(old, None)
        elif (
            pod and pod.node and pod.terminating and not (old and old.deadline == pod.deadline > 0)
        ):
            books = books._with_ending(pod, pod)
        if old and old.node in books.idlers:
            books = books._replace(idlers=filed(books.idlers, old.node, uid, None))
        if pod and pod.node in books.reports and books.is_idler(pod):
            books = books._replace(idlers=filed(books.idlers, pod.node, uid, True))
        stray = pod if pod and pod.request.asks and not (pod.ours or pod.node) else None
        return books._replace(pods=put(self.pods, uid, pod), strays=put(self.strays, uid, stray))

    def _consenting(self, consent: Consent, sign: int) -> "Snapshot":
        willing = counted(self.willing, MOVABLE, sign) if consent.movable else self.willing
        return self._replace(
            willing=counted(willing, consent.way.party, sign) if consent.way else willing
        )

    def _tied(self, pod: Pod, sign: int) -> "Snapshot":
        """Count a pod's ties to other pods in or out."""
        groups, repelled, keys = self.groups, self.repelled, self.label_keys
        if pod.group:
            roster = groups.get(pod.group.key, Roster())
            roster = roster.plus(pod) if sign > 0 else roster.minus(pod)
            groups = put(groups, pod.group.key, roster if roster.members else None)
        for peers in pod.hosts.apart:
            repelled = counted(repelled, peers, sign)
        for key in pod.hosts.label_keys():
            keys = counted(keys, key, sign)
        return self._replace(groups=groups, repelled=repelled, label_keys=keys)

    def _with_ending(self, pod: Pod, ending: Pod | None) -> "Snapshot":
        return self._replace(
            terminating=put(self.terminating, pod.uid, ending),
            departing=filed(self.departing, pod.node, pod.uid, FOR_GOOD if ending else None),
        )

    def departure(self, charge: Charge) -> str | None:
        """The party that a pod leaves for, or `FOR_GOOD`. None if plans must count it."""
        here = self.departing.get(charge.node)
        return here.get(charge.pod.uid) if here else None

    def is_overdue(self, charge: Charge) -> bool:
        """It is so late in leaving that no plan counts on that."""
        return charge.pod.uid in self.terminating and self.departure(charge) is None

    def with_departures(self, charges: Iterable[Charge], party: str | None) -> "Snapshot":
        departing = self.departing
        for charge in charges:
            if charge.pod.uid in self.charges:
                departing = filed(departing, charge.node, charge.pod.uid, party)
        return self._replace(departing=departing)

    def sparing(self, reservation: Reservation | None) -> "Snapshot":
        """As if its party started now, which spares the victims that have not been evicted."""
        victims = reservation.victims if reservation else ()
        staying = [each for each in victims if each.pod.uid not in self.terminating]
        return self.with_departures(staying, None) if staying else self

    def with_hold(
        self, pod: Pod, node: str, allocation: Allocation, until: float = 0
    ) -> "Snapshot":
        return self.with_charge(Charge.of(pod, node, allocation, Stage.HELD), until)

    def with_charge(self, charge: Charge, until: float = 0) -> "Snapshot":
        uid = charge.pod.uid
        old = self.charges.get(uid)
        if old and charge.stage is Stage.BOUND and old.weight == charge.weight:
            return self.without_waiter(uid)._restated(charge, None)
        books = self.without_charge(uid).without_waiter(uid)
        return books._replace(
            nodes=books.nodes.set(charge.node, books.book(charge.node).plus(charge)),
            charges=books.charges.set(uid, charge),
            spent=books.spending(charge, 1),
            use=books.using(charge, 1),
            tenants=books._housing(charge, charge),
            priorities=counted(books.priorities, charge.pod.priority, 1),
            holds=books.holds if charge.stage is Stage.BOUND else books.holds.set(uid, until),
        )

    def with_stage(self, charge: Charge, stage: Stage, until: float) -> "Snapshot":
        """Move a hold on. No total changes."""
        return self._restated(charge._replace(stage=stage), until)

    def _restated(self, charge: Charge, until: float | None) -> "Snapshot":
        """In the place of one with the same weight, as on most of a pod's events."""
        uid, book = charge.pod.uid, self.nodes[charge.node]
        return self._replace(
            nodes=self.nodes.set(charge.node, book._replace(charges=book.charges.set(uid, charge))),
            charges=self.charges.set(uid, charge),
            tenants=self._housing(charge, charge),
            holds=put(self.holds, uid, until),
        )

    def without_charge(self, uid: str) -> "Snapshot":
        charge = self.charges.get(uid)
        if charge is None:
            return self
        return self.with_book(self.nodes[charge.node].minus(uid))._replace(
            charges=self.charges.delete(uid),
            spent=self.spending(charge, -1),
            use=self.using(charge, -1),
            tenants=self._housing(charge, None),
            priorities=counted(self.priorities, charge.pod.priority, -1),
            holds=put(self.holds, uid, None),
        )

    def spending(self, charge: Charge, sign: int) -> Map[str, Map[Traits, Amount]]:
        """`spent`, with the charge added or taken off."""
        if not ((charge.footprint or charge.pod.request.asks) and charge.billed):
            return self.spent
        namespace, traits = charge.pod.namespace, charge.pod.traits
        before = self.spent.get(namespace, Map()).get(traits, Amount())
        total = before.plus(charge.amount, sign)
        return filed(self.spent, namespace, traits, total if any(total) else None)

    def parts(self, charge: Charge) -> Parts:
        """What it counts as in its queue."""
        book = self.nodes.get(charge.node)
        return parts_of(charge.footprint, book.node.cards) if book and charge.billed else ()

    def using(self, charge: Charge, sign: int) -> Use:
        """`use`, with the charge added or taken off."""
        return self.use.plus(self.tree, charge.pod, self.parts(charge), sign)

    def _housing(
        self, charge: Charge, entry: Charge | None
    ) -> Map[str, Map[int, Map[str, Charge]]]:
        pod = charge.pod
        if charge.stage is not Stage.BOUND or not (charge.footprint or pod.request.asks):
            return self.tenants
        ranks = filed(self.tenants.get(pod.namespace, Map()), pod.priority, pod.uid, entry)
        return put(self.tenants, pod.namespace, ranks or None)

    def with_queue(self, queue: Queue) -> "Snapshot":
        if self.tree.queues.get(queue.name) == queue:
            return self
        return self._under(self.tree.with_queue(queue, self.namespaces))

    def without_queue(self, name: str) -> "Snapshot":
        return self._under(self.tree.without_queue(name)) if name in self.tree.queues else self

    def with_namespace(self, name: str, labels: Map[str, str] | None) -> "Snapshot":
        """None for one that is gone."""
        books = self._replace(namespaces=put(self.namespaces, name, labels))
        return books._under(self.tree.with_namespace(name, labels), name)

    def _under(self, tree: Tree, *namespaces: str) -> "Snapshot":
        """The new tree moves at most these namespaces, if any are given."""
        if tree is self.tree:
            return self
        use, seat_use = (
            each.moved(self.tree, tree, namespaces or each.namespaces)
            for each in (self.use, self.seat_use)
        )
        return self._replace(tree=tree, use=use, seat_use=seat_use)

    def idle_after(self, pod: Pod) -> float | None:
        """After how many idle seconds it may be evicted for any waiting pod. None for never."""
        seconds = pod.consent.idle_after or self.consents.get(pod.namespace, SILENT).idle_after
        return None if seconds == NEVER else seconds

    def movable(self, pod: Pod) -> bool:
        """Whether it agrees to be moved unasked. It can be only if it is also `remade`."""
        own = pod.consent.movable
        return bool(self.consents.get(pod.namespace, SILENT).movable if own is None else own)

    def idle_for(self, pod: Pod) -> float | None:
        """The seconds that its node has vouched for. None if it is busy, or we cannot tell."""
        report = self.reports.get(pod.node)
        return report.idle.get(pod.uid) if report else None

    def is_idler(self, pod: Pod) -> bool:
        idle, after = self.idle_for(pod), self.idle_after(pod)
        has_cards = bool(pod.allocation or pod.request.asks)
        return has_cards and idle is not None and after is not None and idle >= after

    def with_report(self, node: str, report: Report | None) -> "Snapshot":
        reports = put(self.reports, node, report if report and report.idle else None)
        return self if reports is self.reports else self._replace(reports=reports)._judged([node])

    def with_consent(self, namespace: str, consent: Consent) -> "Snapshot":
        if self.consents.get(namespace, SILENT) == consent:
            return self
        consents = put(self.consents, namespace, None if consent == SILENT else consent)
        ranks = self.tenants.get(namespace, Map()).values()
        nodes = {charge.node for rank in ranks for charge in rank.values()} & set(self.reports)
        return self._replace(consents=consents)._judged(nodes)

    def _judged(self, nodes: Iterable[str]) -> "Snapshot":
        """With the idlers on these nodes found afresh."""
        idlers = self.idlers
        for node in nodes:
            report = self.reports.get(node)
            pods = filter(None, map(self.pods.get, report.idle if report else ()))
            found = Map({pod.uid: True for pod in pods if pod.node == node and self.is_idler(pod)})
            if found != idlers.get(node, Map()):
                idlers = put(idlers, node, found or None)
        return self._replace(idlers=idlers)

    def with_quota(self, quota: Quota) -> "Snapshot":
        given = quota if any(limit is not None for limit in quota.limits) else None
        return self._replace(quotas=filed(self.quotas, quota.namespace, quota.key, given))

    def with_quotas(self, namespace: str, name: str, quotas: Iterable[Quota] = ()) -> "Snapshot":
        """In the place of all that the ResourceQuota of this name said before."""
        old = (each for each in self.quotas.get(namespace, Map()).values() if each.name == name)
        books = self
        for quota in (*(Quota(namespace, name, vendor=each.vendor) for each in old), *quotas):
            books = books.with_quota(quota)
        return books

    def with_budget(self, budget: Budget) -> "Snapshot":
        return self._replace(budgets=filed(self.budgets, budget.namespace, budget.name, budget))

    def without_budget(self, namespace: str, name: str) -> "Snapshot":
        return self._replace(budgets=filed(self.budgets, namespace, name, None))

    def with_waiter(self, waiter: Waiter) -> "Snapshot":
        return self._replace(waiting=self.waiting.set(waiter.pod.uid, waiter))

    def without_waiter(self, uid: str) -> "Snapshot":
        return self._replace(waiting=self.waiting.delete(uid)) if uid in self.waiting else self

    def reservation_of(self, uid: str) -> Reservation | None:
        seat = self.seats.get(uid)
        return self.reservations[seat.party] if seat else None

    def is_current(self, reservation: Reservation) -> bool:
        """Whether it is still its party's, though perhaps with other details."""
        latest = self.reservations.get(reservation.party)
        return isinstance(latest, type(reservation)) and latest.members is reservation.members

    def with_reservation(
        self, reservation: Reservation, seats: Iterable[Charge] = ()
    ) -> "Snapshot":
        """The party keeps the seats that it has, besides these."""
        reservations = self.reservations.set(reservation.party, reservation)
        seats = list(seats)
        books = self.without_seats(charge.pod.uid for charge in seats)
        if isinstance(reservation, Vacancy):
            vacancies = filed(self.vacancies, reservation.owner, reservation.party, True)
            books = books._replace(vacancies=vacancies)
        by_uid, kept, use = books.seats, books.kept, books.seat_use
        for charge in seats:
            seat = Seat(charge, reservation.party, self.parts(charge))
            by_uid = by_uid.set(charge.pod.uid, seat)
            kept = filed(kept, charge.node, charge.pod.uid, charge)
            use = use.plus(self.tree, charge.pod, seat.parts)
        return books._replace(reservations=reservations, seats=by_uid, kept=kept, seat_use=use)

    def seats_of(self, reservation: Reservation) -> list[Charge]:
        seats = (self.seats.get(uid) for uid in reservation.members)
        return [seat.charge for seat in seats if seat and seat.party == reservation.party]

    def berths_of(self, reservation: Reservation) -> list[Charge]:
        seats = (self.seats.get(each.pod.uid) for each in reservation.berths)
        return [seat.charge for seat in seats if seat and seat.party == reservation.party]

    def without_reservation(self, party: str) -> "Snapshot":
        """The victims that it has not yet evicted are spared."""
        if (reservation := self.reservations.get(party)) is None:
            return self
        seats = (*self.seats_of(reservation), *self.berths_of(reservation))
        books = self.without_seats(charge.pod.uid for charge in seats)
        if isinstance(reservation, Vacancy):
            books = books._replace(vacancies=filed(self.vacancies, reservation.owner, party, None))
        spared = (each for each in reservation.victims if self.departure(each) == party)
        return books.with_departures(spared, None)._replace(
            reservations=self.reservations.delete(party)
        )

    def without_drains(self) -> "Snapshot":
        """Their seats lie on top of running pods, and would seem to undo any other plan there."""
        books = self
        for party, reservation in self.reservations.items():
            if isinstance(reservation, Drain):
                books = books.without_reservation(party)
        return books

    def without_seats(self, uids: Iterable[str]) -> "Snapshot":
        seats, kept, use = self.seats, self.kept, self.seat_use
        for uid in uids:
            if seat := seats.get(uid):
                seats, kept = seats.delete(uid), filed(kept, seat.charge.node, uid, None)
                use = use.plus(self.tree, seat.charge.pod, seat.parts, -1)
        return self if seats is self.seats else self._replace(seats=seats, kept=kept, seat_use=use)
