"""A plan, the test of whether it works, and the removal of victims that it can do without."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Ground, stands_for
from hami_operator.placement.hosts import admits
from hami_operator.placement.neighbours import Rules
from hami_operator.placement.rations import rations
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling.anchors import Anchor, anchors
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.kinds import Kind
from hami_operator.scheduling.protection import Protection
from hami_operator.scheduling.slices import Search
from hami_operator.scheduling.trials import Trial

MOST_RESEATED = 512
"""Up to this many seats times victims, sparing each victim is tried with the seats rearranged."""


class Plan(NamedTuple):
    seats: tuple[Charge, ...]
    """In an order in which kube-scheduler will accept them."""
    victims: tuple[Charge, ...] = ()
    awaited: tuple[Charge, ...] = ()
    """Pods that are leaving anyway, and whose room it may count on."""
    ground: Ground = Ground()
    berths: tuple[Charge, ...] = ()
    """If the victims are moved, the seats of their stand-ins."""

    @property
    def waits(self) -> bool:
        """Its room does not exist yet."""
        return self.seats[0].stage is Stage.PROMISED


def staged(seats: Iterable[Charge], stage: Stage) -> tuple[Charge, ...]:
    return tuple(seat._replace(stage=stage) for seat in seats)


def could_take(books: Snapshot, seat: Charge) -> bool:
    """Whether its node would do, were it empty. A cordon or a lost card can end that."""
    node = books.book(seat.node).node
    return admits(node, seat.pod) and is_sound(NodeBook.of(node, [seat]), seat)


def weakest(pods: Iterable[Pod], entitlement: Entitlement, ground: Ground) -> Pod:
    """The pod whose rights against other parties' seats count for its party."""
    last = max((pod for pod in pods if not stands_for(pod)), key=entitlement.turn)
    # Its priority must not put the stand-ins on other pods' seats.
    return replace(last, meek=True) if ground.moves else last


class Proof:
    """Tests plans for one party in one trial, in which their victims are still there."""

    def __init__(
        self, trial: Trial, kinds: Sequence[Kind], entitlement: Entitlement, ground: Ground
    ) -> None:
        self.trial, self._kinds, self._entitlement = trial, kinds, entitlement
        self.ground = ground
        self._rules: dict[str, Rules] = {pod.uid: kind.rules for kind in kinds for pod in kind.pods}

    def protection(self) -> Protection:
        pods, rules = [kind.pod for kind in self._kinds], [kind.rules for kind in self._kinds]
        right = self._entitlement.right(self.trial.books, pods, self.ground)
        return Protection(self.trial.books, pods, rules, right, self._anchors)

    @cached_property
    def _anchors(self) -> list[Anchor]:
        if self.ground.patient:
            return []
        pods = (pod for kind in self._kinds for pod in kind.pods)
        last = weakest(pods, self._entitlement, self.ground)
        return anchors(self.trial.books, last, self._entitlement)

    def plan(self, seats: Sequence[Charge], victims: Sequence[Charge]) -> Plan:
        leaving = awaited(self.trial, seats)
        return Plan(staged(seats, Stage.PROMISED), tuple(victims), leaving, self.ground)

    def works(self, seats: Sequence[Charge], victims: Sequence[Charge] = ()) -> Search[bool]:
        if self.ground.queue and self._entitlement.invites_return(self.trial.books, seats, victims):
            return False
        protection, planned = self.protection(), {each.pod.uid for each in victims}
        for victim in victims:
            if not protection.exposes(victim):
                return False
            protection.take([victim])
            if not len(protection.taken) % 64:
                yield
        for minimum, members in {id(run[1]): run for run in map(protection.run, victims)}.values():
            if 0 < len(members.keys() - planned) < minimum:
                return False
        trial = yield from self.trial.without(victims)
        for number, seat in enumerate(seats, 1):
            if not self._takes(trial, seat):
                return False
            trial = trial.plus(seat)
            if not number % 8:
                yield
        return True

    def _takes(self, trial: Trial, seat: Charge) -> bool:
        pod, books = seat.pod, trial.books
        return (
            is_sound(books.book(seat.node).plus(seat), seat)
            and not self._entitlement.allowance(books, pod).refuses(seat.amount, books.parts(seat))
            and trial.test(pod, self._rules[pod.uid]).passes(seat.node)
        )

    def needed(self, seats: Sequence[Charge], victims: Sequence[Charge]) -> Search[list[Charge]]:
        """The victims that these seats cannot do without. The dearest are spared first."""
        end = yield from self.trial.without(victims)
        by_node: dict[str, list[Charge]] = {}
        for seat in seats:
            end = end.plus(seat)
            by_node.setdefault(seat.node, []).append(seat)
            if not len(by_node[seat.node]) % 4:
                yield
        protection, needed = self.protection(), list[Charge]()
        # If a quota or a ration is exceeded, any one seat that draws on it shows that.
        payers = {_draws_on(end, seat): seat for seat in seats}.values()
        for unit in self.units(victims, protection):
            before, stays = end, []
            for victim in unit:
                back = end.plus(victim)
                harmed = [*by_node.get(victim.node, ()), *payers]
                if any(tally.place_of(victim, end.books) is not None for tally in end.counts):
                    harmed += seats
                if (yield from self._all_stand(back, harmed)):
                    end = back
                    stays.append(victim.pod.uid)
            minimum, members = protection.run(unit[0])
            if len(stays) < len(unit) and len(members) - len(unit) + len(stays) < minimum:
                end, stays = before, []  # The rest of its group could not run.
            needed += (victim for victim in unit if victim.pod.uid not in stays)
        return needed

    def reseated(
        self,
        seats: Sequence[Charge],
        victims: Sequence[Charge],
        seat: Callable[[Trial], Search[list[Charge] | None]],
    ) -> Search[tuple[Sequence[Charge], Sequence[Charge]]]:
        """Some victims may leave room or quota that makes others needless, on other seats."""
        if len(victims) < 2 or len(seats) * len(victims) > MOST_RESEATED:
            return seats, victims
        units = self.units(victims, self.protection())
        members = [(each, run) for run in units if len(run) > 1 for each in run]
        # One member of a group may be enough to evict, or all but one.
        rests = ([other for other in run if other is not each] for each, run in members)
        for unit in chain(units, ([each] for each, _ in members), rests):
            fewer = [victim for victim in victims if victim not in unit]
            if len(fewer) < len(victims):
                others = yield from seat((yield from self.trial.without(fewer)))
                if others and (yield from self.works(others, fewer)):
                    seats, victims = others, fewer
        return seats, victims

    def _all_stand(self, end: Trial, seats: Sequence[Charge]) -> Search[bool]:
        for seat in seats:
            yield
            if not self._takes(end.minus(seat), seat):
                return False
        return True

    def units(self, victims: Iterable[Charge], protection: Protection) -> list[list[Charge]]:
        """Each group's victims together and the others alone, in the order of sparing."""

        def worth(victim: Charge) -> tuple[object, ...]:
            return bool(protection.budgets(victim)), protection.right.cost([victim])

        units: dict[object, list[Charge]] = {}
        for victim in sorted(victims, key=worth, reverse=True):
            key = id(members) if (members := protection.run(victim)[1]) else victim.pod.uid
            units.setdefault(key, []).append(victim)
        return list(units.values())


def _draws_on(trial: Trial, seat: Charge) -> object:
    models = frozenset(model for model, _ in trial.books.parts(seat))
    return seat.pod.traits, seat.pod.preemptible, models, *map(bool, seat.amount)


def awaited(trial: Trial, seats: Sequence[Charge]) -> tuple[Charge, ...]:
    """The departing pods that can matter to these seats."""
    books = trial.books
    nodes, namespace = {seat.node for seat in seats}, seats[0].pod.namespace
    queues = {each.pool.queue for each in rations(books, seats[0].pod)}
    far = bool(trial.counts or queues) or namespace in books.quotas
    names = books.departing if far else nodes
    leaving = (books.charges[uid] for name in names for uid in books.departing.get(name, ()))
    return tuple(
        charge
        for charge in leaving
        if charge.node in nodes
        or (charge.pod.namespace == namespace and namespace in books.quotas)
        or not queues.isdisjoint(books.tree.path(charge.pod.namespace))
        or any(tally.counts(charge.pod, books) for tally in trial.counts)
    )
