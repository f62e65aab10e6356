"""The rules for changing the books. Events may come twice, late or out of order."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from immutables import Map

from hami_operator.model.allocations import Share
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.disruptions import Budget
from hami_operator.model.idleness import Consent, Report
from hami_operator.model.maps import filed, put
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Group, Pod
from hami_operator.model.queues import Queue
from hami_operator.model.quotas import LimitRange, Quota
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.effects import Effect

TOMBSTONES = 4096
"""Enough deletions to outlast any late call. Past them a late hold merely expires."""
OVERDUE_SECONDS = 30
"""A pod that is still there this long after its deadline is no longer expected to leave."""
SPOILT_SECONDS = 600
"""How long a place is avoided after HAMi's plugin has failed a pod there.

The plugin loses track of instances when it restarts, and they then block their places.
"""


@dataclass
class Changes:
    """What has happened since the waiting pods were last looked at."""

    opened: set[str] = field(default_factory=set)
    """Nodes that may have more room."""
    stirred: set[str] = field(default_factory=set)
    """Nodes on which anything has changed, and so also who can be evicted."""
    eased: set[str] = field(default_factory=set)
    """The purses that may leave more."""
    grown: set[str] = field(default_factory=set)
    """The purses to which a bound pod has been added, which others may be able to evict."""
    requeued: bool = False
    """The queues have changed."""
    groups: set[str] = field(default_factory=set)
    shrunk: set[str] = field(default_factory=set)
    """Groups that have lost a member, which may have succeeded."""
    parties: set[str] = field(default_factory=set)
    """Those whose reservations need a look."""
    loosened: bool = False
    """Pods on any node may have lost their protection."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Ledger:
    """The latest books, a note of where they have changed, and the effects that are due."""

    def __init__(self, books: Snapshot = Snapshot()) -> None:  # noqa: B008
        self.books = books
        self.changes = Changes()
        self.effects: list[Effect] = []
        self.touched: set[str] = set()
        """As `changes.stirred`, for those who wait on one node."""
        self.versions: Map[str, int] = Map()
        """Of the nodes."""
        self.unheard: dict[str, None] = {}
        """The UIDs of waiting pods that kube-scheduler may never bring to us, as they came."""
        self.newcomers: dict[str, Pod] = {}
        """New pods that may fill a vacancy."""
        self._meek: set[str] = set()
        """Pods that are meek, whether or not our mark has reached them."""
        self._spoilt: dict[tuple[str, Share], float] = {}
        """Until when, by node and place."""
        self._gone: OrderedDict[str, None] = OrderedDict()

    def is_gone(self, uid: str) -> bool:
        return uid in self._gone

    def note_newcomer(self, pod: Pod) -> None:
        books = self.books
        if pod.owner not in books.vacancies:
            return
        old, met = books.pods.get(pod.uid), (books.waiting, books.charges, self._meek)
        if (not old or old.gated > pod.gated) and not any(pod.uid in each for each in met):
            self.newcomers[pod.uid] = pod

    def make_meek(self, pod: Pod) -> None:
        self._meek.add(pod.uid)
        if known := self.books.pods.get(pod.uid):
            self.books = self.books.with_pod(self.as_known(known))

    def as_known(self, pod: Pod) -> Pod:
        return replace(pod, meek=True) if pod.uid in self._meek and not pod.node else pod

    def see_pod(self, pod: Pod, listed: bool = False) -> None:
        """A list is believed whatever its versions say, as they go back when etcd is restored."""
        old = self.books.pods.get(pod.uid)
        if not listed and (pod.uid in self._gone or (old and old.version >= pod.version)):
            return
        self._gone.pop(pod.uid, None)
        self.note_newcomer(pod := self.as_known(pod))
        charge = self.books.charges.get(pod.uid)
        if charge and charge.stage is Stage.BOUND and not pod.node:
            self.release(pod.uid)
        if pod.node or pod.terminating:
            self.unseat(pod.uid, bound=pod)
        if charge and pod.terminating and not charge.pod.terminating:
            self._note_departure(charge)
        before, self.books = self.books, self.books.with_pod(pod)
        if self.books.idlers is not before.idlers:
            self._note_idlers(before, [pod.node])
        self._spoil(pod, old)
        if pod.node and (pod != old or not charge or charge.stage is not Stage.BOUND):
            self._stir(pod.node)
            if pod.allocation and not (charge and charge.stage is Stage.BOUND):
                self.changes.grown.update(purses(self.books, pod))
            if charge and _takes(charge) != _takes(self.books.charges[pod.uid]):
                self.open(charge)
        elif pod.terminating:
            self.books = self.books.without_waiter(pod.uid)
        is_news = pod != old or pod.uid not in self.books.waiting
        if pod.node or not takes_part(pod):
            self.unheard.pop(pod.uid, None)
        elif is_news and (pod.outside or pod.refused or (old and old.outside)):
            self.unheard[pod.uid] = None
        if pod != old:
            self.changes.groups.update(p.group.key for p in (pod, old) if p and p.group)

    def _spoil(self, pod: Pod, old: Pod | None) -> None:
        """Our own agent takes such a place out of its registration."""
        if not pod.unserved or (old and old.unserved):
            return
        book = self.books.book(pod.node)
        if any(each.pod.terminating and each.allocation for each in book.charges.values()):
            return  # That alone makes the plugin fail, whatever the place.
        node = book.node
        for share in (each for _, shares in pod.allocation for each in shares if each.place):
            if not (node.lock_free or pod.vendor):
                self._spoilt[pod.node, share] = pod.bound_at + SPOILT_SECONDS
                self.books = self.books.with_book(
                    self.books.book(pod.node).with_spoilt(share, True)
                )

    def lose_pod(self, uid: str) -> None:
        self._gone[uid] = None
        self._meek.discard(uid)
        self.unheard.pop(uid, None)
        if len(self._gone) > TOMBSTONES:
            self._gone.popitem(last=False)
        pod = self.books.pods.get(uid)
        if (charge := self.books.charges.get(uid)) and not charge.pod.terminating:
            self._note_departure(charge)
        self.release(uid)
        self.unseat(uid)
        self.books = self.books.without_pod(uid)
        if pod and pod.group:
            self.changes.groups.add(pod.group.key)
            self.changes.shrunk.add(pod.group.key)
            if pod.group.key not in self.books.groups:
                self.count_finished(pod.group.key, {})

    def unseat(self, uid: str, bound: Pod | None = None) -> None:
        if seat := self.books.seats.get(uid):
            self.books = self.books.without_seats([uid])
            self.changes.parties.add(seat.party)
            kept = seat.charge
            if not (bound and (bound.node, bound.allocation) == (kept.node, kept.allocation)):
                self.open(kept)

    def _note_departure(self, charge: Charge) -> None:
        """Until now its eviction was counted against its budget, perhaps a second time."""
        if self.books.departure(charge) is not None and charge.pod.namespace in self.books.budgets:
            self.changes.loosened = True

    def see_node(self, node: Node, version: int, listed: bool = False) -> None:
        if listed or version > self.versions.get(node.name, -1):
            self.versions = self.versions.set(node.name, version)
            before, self.books = self.books, self.books.with_node(node)
            if self.books is not before:
                self._open_node(node.name)
                self._note_cards(before)

    def lose_node(self, name: str) -> None:
        self.versions = put(self.versions, name, None)
        before, self.books = self.books, self.books.without_node(name)
        self._stir(name)
        self._note_cards(before)

    def _note_cards(self, before: Snapshot) -> None:
        """How much of a guarantee can be honoured depends on the cluster's cards."""
        if (tree := self.books.tree) is not before.tree:
            self.changes.eased.update(f"/{path[0]}" for path in tree.paths.values())

    def see_queue(self, queue: Queue) -> None:
        self._change_queues(self.books.with_queue(queue))

    def lose_queue(self, name: str) -> None:
        self._change_queues(self.books.without_queue(name))

    def _change_queues(self, books: Snapshot) -> None:
        self.changes.requeued |= books.tree is not self.books.tree
        self.books = books

    def see_slice(self, name: str, node: str | None) -> None:
        if (old := self.books.slices.get(name)) != node:
            self.books = self.books.with_slice(name, node)
            for each in filter(None, (old, node)):
                self._open_node(each)

    def see_quotas(self, namespace: str, name: str, quotas: Iterable[Quota]) -> None:
        """All that one ResourceQuota says. Nothing, once it is gone."""
        books = self.books.with_quotas(namespace, name, quotas)
        if books.quotas.get(namespace) != self.books.quotas.get(namespace):
            self.books = books
            self.changes.eased.add(namespace)

    def see_budget(self, budget: Budget) -> None:
        old = self.books.budgets.get(budget.namespace, Map()).get(budget.name)
        if old != budget:
            self.books = self.books.with_budget(budget)
            tighter = old and budget == old._replace(allowed=min(old.allowed, budget.allowed))
            self.changes.loosened |= bool(old and not tighter)

    def lose_budget(self, namespace: str, name: str) -> None:
        self.books = self.books.without_budget(namespace, name)
        self.changes.loosened = True

    def see_limit_range(self, namespace: str, name: str, limits: LimitRange | None) -> None:
        """Only admission reads them."""
        ranges = filed(self.books.limit_ranges, namespace, name, limits)
        self.books = self.books._replace(limit_ranges=ranges)

    def see_namespace(self, name: str, labels: Map[str, str] | None) -> None:
        """None for one that is gone."""
        if (old := self.books.namespaces.get(name)) != labels:
            self._change_queues(self.books.with_namespace(name, labels))
            self.changes.loosened |= old is not None and labels is not None

    def see_consent(self, namespace: str, consent: Consent) -> None:
        before, self.books = self.books, self.books.with_consent(namespace, consent)
        if self.books is not before:
            self.changes.loosened = True
            self._note_idlers(before, {*before.idlers, *self.books.idlers})

    def see_report(self, node: str, report: Report | None) -> None:
        """None for one that is gone. Most reports change nothing for the waiting pods."""
        before, self.books = self.books, self.books.with_report(node, report)
        self._note_idlers(before, [node])

    def _note_idlers(self, before: Snapshot, nodes: Iterable[str]) -> None:
        books = self.books
        for node in nodes:
            old, new = (set(each.idlers.get(node, ())) for each in (before, books))
            for uid in new - old:
                self._stir(node)
                self.changes.grown.update(purses(books, books.pods[uid]))
            for uid in old - new:
                if party := books.departing.get(node, Map()).get(uid):
                    self.changes.parties.add(party)

    def count_finished(self, key: str, counts: Mapping[Group, int]) -> None:
        before = self.books.finished
        others = {group: count for group, count in before.items() if group.key != key}
        finished = Map(others).update(counts if key in self.books.groups else {})
        if finished != before:
            self.books = self.books._replace(finished=finished)
            self.changes.groups.add(key)

    def age(self, now: float, most: float = math.inf) -> None:
        """Drop old reports, and apply what follows from being late to so many pods at most."""
        for node in [node for node, report in self.books.reports.items() if now >= report.until]:
            self.see_report(node, None)
        for node, share in [key for key, until in self._spoilt.items() if now >= until]:
            del self._spoilt[node, share]
            self.books = self.books.with_book(self.books.book(node).with_spoilt(share, False))
            self._open_node(node)
        for uid, pod in self.books.terminating.items():
            if now <= pod.deadline:
                continue
            before, charge = self.books, self.books.charges[uid]
            if now > pod.deadline + OVERDUE_SECONDS and self.books.departure(charge) is not None:
                self.books = self.books.with_departures([charge], None)
                self._stir(charge.node)
            # Kubernetes' own quotas let go of it after a second grace period.
            if charge.billed and now > pod.deadline + pod.grace:
                self.books = self.books.with_charge(charge._replace(billed=False))
                self.open(charge)
            if (most := most - (self.books is not before)) <= 0:
                break

    def hold(self, seat: Charge, until: float) -> None:
        old = self.books.charges.get(seat.pod.uid)
        if old and (old.node, old.allocation) != (seat.node, seat.allocation):
            self.open(old)
        self.books = self.books.with_charge(seat._replace(stage=Stage.HELD), until)
        if seat.node in self.books.kept:
            self._stir(seat.node)

    def move_on(self, uid: str, stage: Stage, until: float) -> None:
        charge = self.books.charges.get(uid)
        if charge and charge.stage is not Stage.BOUND:
            self.books = self.books.with_stage(charge, stage, until)

    def release_hold(self, uid: str) -> None:
        if uid in self.books.holds:
            self.release(uid)

    def release(self, uid: str) -> None:
        if charge := self.books.charges.get(uid):
            self.books = self.books.without_charge(uid)
            self.open(charge)

    def stall(self, node: str, holder: str) -> None:
        """An empty holder ends the stall."""
        if (book := self.books.nodes.get(node)) and book.stalled != holder:
            self.books = self.books.with_book(book._replace(stalled=holder))
            self._open_node(node)

    def abdicate(self) -> None:
        """Drop all that only a leader knows."""
        for uid in self.books.holds:
            self.release(uid)
        for name in self.books.nodes:
            self.stall(name, "")
        books, empty = self.books, Snapshot()
        planned = (books.charges[uid] for here in books.departing.values() for uid in here)
        books = books.with_departures((each for each in planned if not each.pod.terminating), None)
        own: tuple[str, ...] = ("waiting", "reservations", "seats", "kept", "seat_use", "vacancies")
        own += ("shielded", "finished")
        self.books = books._replace(**{name: getattr(empty, name) for name in own})
        self.effects.clear()
        self.newcomers.clear()

    def open(self, freed: Charge) -> None:
        """Note that the room of a charge or a seat may be had again."""
        self._open_node(freed.node)
        self.changes.eased.update(purses(self.books, freed.pod))

    def _open_node(self, name: str) -> None:
        self.changes.opened.add(name)
        self._stir(name)

    def _stir(self, name: str) -> None:
        self.changes.stirred.add(name)
        self.touched.add(name)


def purses(books: Snapshot, pod: Pod) -> list[str]:
    """What bounds the pod: its namespace if that has quotas, and its root queue after a slash."""
    found = [f"/{root}" for root in books.tree.path(pod.namespace)[:1]]
    return [pod.namespace, *found] if pod.namespace in books.quotas else found


def _takes(charge: Charge) -> object:
    pod = charge.pod
    return charge.node, charge.allocation, pod.request, pod.problem, pod.traits, pod.preemptible
