"""Whose room a party may take on one ground, and what each such pod's leaving costs."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Model
from hami_operator.model.charges import Charge
from hami_operator.model.idleness import SILENT
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import ANYONE, MOVABLE, Ground
from hami_operator.placement.rations import least_parts, rations
from hami_operator.scheduling.loans import Loans
from hami_operator.scheduling.standing import guaranteed_models

_NOBODY = -(2**80)
_MOVED, _IDLE = -(2**43), -(2**42)
_LOAN, _LOAN_IN_THE_FAMILY = -(2**41), -(2**41) + 2**38
"""Below every priority. Taking what a relative's guarantee covers would make that one reclaim."""
LONG_NOTICE, _SLOW = 600, 2**39
"""A loan with a longer grace period, in seconds, would keep the guarantee waiting. It goes last."""
_OUT_OF_REACH = 2**40


class Cost(NamedTuple):
    """Compared in this order."""

    top: int = _NOBODY
    """The greatest worth."""
    pods: int = 0
    cards: int = 0
    age: int = _NOBODY
    """Of the oldest loan, or of the pod that was last at work. Cards count only for loans."""
    memory: int = 0
    cores: int = 0


class Right:
    def __init__(self, view: Snapshot, pods: Sequence[Pod], ground: Ground) -> None:
        self._view, self.ground, self._namespace = view, ground, pods[0].namespace
        self._pods, self._meek = pods, any(pod.meek for pod in pods)
        self._priority = min(p.priority if p.may_preempt and not p.meek else _NOBODY for p in pods)
        self._own = view.tree.path(self._namespace)
        self._worths: dict[object, int | None] = {}
        self._group_models: dict[str, tuple[Model, ...]] = {}

    @cached_property
    def loans(self) -> Loans:
        return Loans(self._view, self._own, self.is_idle)

    @property
    def rank(self) -> object:
        """While it is equal, so is each pod's worth."""
        view = self._view
        if self.ground.moves:
            return self.ground, view.consents
        if view.tree.queues or self.ground.patient:
            return object()
        return (self._priority, view.idlers, self._meek) if view.idlers else self._priority

    @property
    def takes_loans(self) -> bool:
        return bool(self._view.tree.queues) and not (self.ground.patient or self.ground.moves)

    def worth(self, charge: Charge) -> int | None:
        """The pods with the least go first. None for one that the party has no right against."""
        pod, stayers = charge.pod, self.ground.stayers
        if pod.static:
            return None
        if stayers is not None:
            return None if pod.daemon or pod.uid in stayers else int(pod.lasting)
        if self.ground.movers is not None:
            return _MOVED if may_move(self._view, pod, self.ground.movers) else None
        if self.is_idle(charge):
            return _IDLE
        if self._view.tree.path(pod.namespace) in ((), self._own):
            return pod.priority if pod.priority < self._priority else None
        models = tuple(model for model, _ in self._view.parts(charge))
        key = pod.namespace, pod.priority, pod.preemptible, pod.group, pod.notice, models
        if key not in self._worths:
            self._worths[key] = self._in_another_queue(pod, models)
        return self._worths[key]

    def is_idle(self, charge: Charge) -> bool:
        return not self._meek and charge.pod.uid in self._view.idlers.get(charge.node, ())

    def _in_another_queue(self, pod: Pod, models: tuple[Model, ...]) -> int | None:
        lower = pod.priority if pod.priority < self._priority else None
        theirs, loans = self._view.tree.path(pod.namespace), self.loans
        # A group's launcher, and its members on other models, leave with its borrowers.
        among = (pod.group and self._models_of(pod.group.key)) or models
        lent = (
            pod.preemptible and among != () and loans.is_beyond(loans.apart(pod.namespace), among)
        )
        # The party may have left the ground's queue since its plan was made.
        if lent and self.ground.queue in self._own and self.ground.queue not in theirs:
            level = _LOAN if loans.is_beyond(theirs, among) else _LOAN_IN_THE_FAMILY
            level += _SLOW * (pod.notice > LONG_NOTICE)
            return level + bisect_left(self._priorities(theirs[-1]), pod.priority)
        return lower if not (models or self._may_borrow) or (lent and not self._own) else None

    @cached_property
    def _may_borrow(self) -> bool:
        """If it then evicted another queue's pod, that one could set off its reclaim, for ever."""
        carded = [pod for pod in self._pods if pod.request.asks]
        if self.ground.queue or not (self._own and carded):
            return False
        view, times = self._view, max(pod.group.minimum if pod.group else 1 for pod in carded)
        return any(
            least_parts(pod.request, view.tree.cards).keys() - guaranteed_models(view, pod, times)
            for pod in carded
        )

    def _models_of(self, group: str) -> tuple[Model, ...]:
        """All those of the vendors whose cards it has."""
        if group not in self._group_models:
            roster = self._view.groups.get(group)
            members = roster.members.values() if roster else ()
            vendors = {pod.vendor for pod in members if pod.allocation}
            self._group_models[group] = tuple(self._view.tree.models_of(*vendors))
        return self._group_models[group]

    def _priorities(self, queue: str) -> list[int]:
        """A borrower's priority counts only against its own queue's other pods."""
        tenants, spaces = self._view.tenants, self._view.tree.wanted[queue]
        return sorted({each for name in spaces if name in tenants for each in tenants[name]})

    def age(self, charge: Charge) -> int:
        """Binding times are whole seconds, and versions break their ties."""
        pod = charge.pod
        if self._view.idlers and self.worth(charge) == _IDLE:
            return -int(self._view.idle_for(pod) or 0)
        return -(pod.bound_at * 2**40 + pod.version) if self.ground.queue else 0

    def cost(self, victims: Collection[Charge]) -> Cost:
        top, age, cards, memory, cores = _NOBODY, _NOBODY, 0, 0, 0
        for charge in victims:
            amount, worth = charge.amount, self.worth(charge)
            top = max(top, _OUT_OF_REACH if worth is None else worth)
            age, cards = max(age, self.age(charge)), cards + len(charge.footprint)
            memory, cores = memory + amount.memory, cores + amount.cores
        return Cost(top, len(victims), cards * bool(self.ground.queue), age, memory, cores)

    def relatives(self) -> Iterator[Charge]:
        """The pods, on any node, whose leaving could give the party's quotas or queues room."""
        view, ground = self._view, self.ground
        if ground.moves:  # A pod that is moved takes its part of both with it.
            return
        bounding = {each.pool.queue for pod in self._pods for each in rations(view, pod)}
        spaces = (name for name in view.tenants if not bounding.isdisjoint(view.tree.path(name)))
        for name in {self._namespace, *(spaces if bounding else ())}:
            is_own = view.tree.path(name) == self._own
            for priority, charges in (view.tenants.get(name) or {}).items():
                if ground.patient or (priority < self._priority if is_own else ground.queue):
                    yield from charges.values()
                elif view.idlers:
                    yield from filter(self.is_idle, charges.values())


def may_move(books: Snapshot, pod: Pod, movers: str) -> bool:
    """A group would stop for as long as one of its members was away."""
    if not (pod.remade and pod.ours and pod.allocation) or pod.problem or pod.group:
        return False
    if movers == MOVABLE:
        return books.movable(pod)
    own, way = pod.consent.movable, pod.consent.way
    refuses = (books.consents.get(pod.namespace, SILENT).movable if own is None else own) is False
    return not refuses and (movers == ANYONE or bool(way and way.party == movers))
