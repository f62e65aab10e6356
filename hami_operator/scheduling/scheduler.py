"""The state machine's inputs: kube-scheduler's calls, the outcomes of effects, and time."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal, nearest_miss
from hami_operator.model.reservations import (
    Claim,
    Drain,
    Gathering,
    Offer,
    Preemption,
    Reservation,
    Step,
)
from hami_operator.model.rosters import takes_part
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling.ageing import SETTLE_SECONDS, Ageing
from hami_operator.scheduling.claims import with_claims, with_late_vacancies
from hami_operator.scheduling.effects import ClearClaim, Effect
from hami_operator.scheduling.evidence import Proposal, is_sample
from hami_operator.scheduling.gathering import Usher
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.keeping import Keeper, Tuning
from hami_operator.scheduling.ledger import Ledger, purses
from hami_operator.scheduling.lines import Line, Lines
from hami_operator.scheduling.nominations import is_crowded
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.precedence import as_owed, must_stay
from hami_operator.scheduling.rounds import Rounds
from hami_operator.scheduling.slices import finish

WORDING_SECONDS = 60
"""How long a refusal that was worked out over all nodes is repeated."""
MOST_FAILED_BINDS = 3


class Answer(NamedTuple):
    nodes: Sequence[str] = ()
    """The pod has a hold on the first. A pod with preferences may take any of the others."""
    refusal: Refusal | None = None
    """The one reason that stands for all nodes, when there are none."""
    by_node: Mapping[str, Refusal] | None = None
    """Each node's own reason, if kube-scheduler offered all that it can use."""


class Scheduler:
    """For one term of leadership. Times are in seconds since 1970, and never go back."""

    def __init__(
        self,
        ledger: Ledger,
        planner: Planner,
        tuning: Tuning = Tuning(),  # noqa: B008
        asks: bool = True,
    ) -> None:
        """Without `asks` there is no kube-scheduler, and our model stands in for it."""
        self.ledger, self.planner = ledger, planner
        self._lines = Lines(ledger, planner.entitlement, asks)
        self._keeper = Keeper(ledger, self._lines, tuning)
        self._usher = Usher(ledger, self._keeper)
        self._refusers: set[str] = set()
        """Running pods whose eviction was refused although its dry run had passed."""
        self._rounds = Rounds(ledger, planner, self._lines, self._keeper)
        self._ageing = Ageing(ledger, planner, self._lines, self._keeper, self._usher)

    def effects(self) -> list[Effect]:
        """Those that have come due since the last call."""
        due, self.ledger.effects = self.ledger.effects, []
        return due

    @property
    def is_busy(self) -> bool:
        """Whether `step` has anything to do."""
        return self._rounds.is_busy

    @property
    def is_sharing(self) -> bool:
        """Whether an urgent `step` has."""
        return self._rounds.is_due

    def step(self, now: float, urgent: bool = False) -> None:
        """A short piece of work for the waiting pods."""
        self._keeper.now = now
        self._rounds.step(urgent)

    def tick(self, now: float) -> None:
        self._keeper.now = now
        self._ageing.tick()
        self._rounds.rouse()

    def take_over(
        self, unbound: Sequence[Pod], claims: Mapping[str, Claim | None], now: float
    ) -> None:
        """Keep the room of an earlier leader's preemptors, and of its partly bound groups.

        The claims are by UID, with None for one that is unreadable.
        """
        ledger, self._keeper.now = self.ledger, now
        ledger.age(now)
        readable = (claims.get(pod.uid) for pod in unbound if takes_part(pod))
        ledger.books = with_claims(
            with_late_vacancies(ledger.books, now), filter(None, readable), now
        )
        self._rounds.heirs.take_over()
        unbound = list(map(ledger.as_known, unbound))
        stale = (pod for pod in unbound if pod.uid in claims and pod.uid not in ledger.books.seats)
        ledger.effects += map(ClearClaim, stale)
        ledger.changes.parties.update(ledger.books.reservations)
        # A long queue is enlisted over several rounds, and each of them shares out room.
        in_turn = sorted(unbound, key=self.planner.entitlement.turn)
        ledger.unheard = {p.uid: None for p in in_turn if p.outside or p.refused} | ledger.unheard
        for pod in filter(takes_part, unbound):
            run = run_of(ledger.books, pod, now) if pod.group else None
            if refusal := self._awaiting(pod):
                self._enlist(pod, refusal, () if pod.outside else [refusal.detail])
            elif run and run.running and run.needed > 0:
                self._enlist(pod, Refusal(Reason.GROUP_FORMING, run.group.name))

    def contested(self, pod: Pod) -> Collection[str]:
        """Nodes whose new room the pods ahead of this one have not yet had their turn at."""
        changes = self._rounds.unshared()
        if not any(each.opened or each.eased or each.requeued for each in changes):
            return ()
        if not self._lines.has_rival(pod):
            return ()
        eased = (changes[0].eased | changes[1].eased).intersection(
            (pod.namespace, *purses(self.ledger.books, pod))
        )
        if any(each.requeued for each in changes) or any(map(self._lines.has_waiters, eased)):
            return self.ledger.books.nodes
        return changes[0].opened | changes[1].opened

    def filter(self, pod: Pod, offered: Collection[str], now: float) -> Answer:
        """Decide and hold in one step. The pod must not be bound, gone, or on its way."""
        ledger, self._keeper.now = self.ledger, now
        self._ageing.calls[pod.priority] = now
        pod = self._rounds.heirs.meet(pod)
        if refusal := self._hindrance(pod):
            return self._refuse(pod, offered, refusal)
        contested = self.contested(pod)
        free = [name for name in offered if name not in contested] if contested else offered
        if not (seat := self._choose(pod, offered, free)):
            return self._unplaced(pod, offered, free)
        reservation = ledger.books.reservation_of(pod.uid)
        self._keeper.take(seat)
        self._usher.seated(pod)
        ordered = isinstance(reservation, Gathering) and reservation.ordered
        if not pod.has_preferences or ordered or (reservation and reservation.fixed):
            return Answer([seat.node])
        return Answer(list(dict.fromkeys([seat.node, *self.costs(pod, free)])))

    def costs(self, pod: Pod, offered: Collection[str]) -> dict[str, float]:
        return self.planner.costs(self.ledger.books.without_charge(pod.uid), pod, offered)

    def _hindrance(self, pod: Pod) -> Refusal | None:
        """Why the pod may take no room at present, however much there is."""
        books = self.ledger.books
        if pod.problem:
            return Refusal(Reason.BAD_REQUEST, pod.problem)
        reservation = books.reservation_of(pod.uid)
        if isinstance(reservation, Preemption) and must_stay(books, reservation):
            return self._awaiting(pod)
        if pod.group is None or isinstance(reservation, Gathering):
            return None
        if reservation and reservation.party != pod.uid and (refusal := self._awaiting(pod)):
            return refusal
        run = run_of(books, pod, self._keeper.now)
        if not run.forming and not (reservation and reservation.party != pod.uid):
            return None
        if reservation and reservation.party == pod.uid:
            self._keeper.drop(reservation)
        said = self._lines.line_for(pod, self._keeper.now).refusals.get(run.party)
        lasting = said and said.reason not in (Reason.GROUP_INCOMPLETE, Reason.GROUP_DISAGREES)
        return run.refusal or (lasting and said) or Refusal(Reason.GROUP_FORMING, pod.group.name)

    def _awaiting(self, pod: Pod) -> Refusal | None:
        """If its seat is on room that other pods have yet to leave."""
        books = self.ledger.books
        if not isinstance(reservation := books.reservation_of(pod.uid), Preemption | Drain):
            return None
        seat = books.seats[pod.uid].charge
        if isinstance(reservation, Drain):
            return self._keeper.draining(seat)
        return Refusal(Reason.PREEMPTING, seat.node)

    def _choose(self, pod: Pod, offered: Collection[str], free: Collection[str]) -> Charge | None:
        reservation, own = self.ledger.books.reservation_of(pod.uid), None
        if isinstance(reservation, Gathering) and reservation.ordered:
            own, free = self._usher.seat_in_order(reservation, pod, offered), ()
        elif reservation:
            own = self.ledger.books.seats[pod.uid].charge
        books = self.ledger.books.without_charge(pod.uid).sparing(reservation)
        if reservation and own and own.node in offered:
            own = own._replace(pod=pod)
            if own.stage is Stage.KEPT and self._may_take(books, reservation, own):
                return own
            free = [*free, own.node] if own.node not in free else free
        return self.planner.place(books, pod, free)

    def _may_take(self, books: Snapshot, reservation: Reservation, seat: Charge) -> bool:
        """It is rare that another reservation is in the way, and dear to look at them all."""
        planner = self.planner
        return planner.may_take(books, seat) or planner.may_take(
            finish(as_owed(books, reservation, planner.entitlement)), seat
        )

    def _unplaced(self, pod: Pod, offered: Collection[str], free: Collection[str]) -> Answer:
        ledger, now = self.ledger, self._keeper.now
        unsure = len(free) < len(offered) or self.planner.chooser.gave_up
        ledger.release_hold(pod.uid)
        reservation, line = ledger.books.reservation_of(pod.uid), self._lines.line_for(pod, now)
        if refusal := self._awaiting(pod):
            return self._refuse(pod, offered, refusal, line)
        if isinstance(reservation, Offer | Gathering):
            self._lines.enlist(line, pod, self._known_refusal(pod))
            self._miss_seat(reservation, pod, offered)
            if refusal := self._hindrance(pod):
                return self._refuse(pod, offered, refusal)
            if isinstance(ledger.books.reservation_of(pod.uid), Gathering) and pod.group:
                return self._refuse(pod, offered, Refusal(Reason.GROUP_FORMING, pod.group.name))
        if unsure:
            line.rooms.add(offered)
            self._lines.stirred = True
        if not is_sample(pod, offered):
            by_node = dict.fromkeys(offered, Refusal(Reason.KEPT))
            by_node |= self.planner.refusals(ledger.books, pod, offered)
            answer = self._refuse(pod, offered, nearest_miss(by_node.values()), line)
            return answer._replace(by_node=by_node)
        if now >= line.worded_until or line.group:
            found = self.planner.refusals(ledger.books, pod, ledger.books.nodes)
            line.refusals[""] = nearest_miss(found.values())
            # While room may yet be found for it, that is not the last word.
            line.worded_until = now if line.rooms else now + WORDING_SECONDS
        return self._refuse(pod, offered, line.refusals[""], line)

    def _miss_seat(self, reservation: Reservation, pod: Pod, offered: Collection[str]) -> None:
        """The pod has come, and has found neither its seat nor any other room."""
        seat = self.ledger.books.seats[pod.uid].charge
        gathering = reservation if isinstance(reservation, Gathering) else None
        if gathering and gathering.ordered and gathering.members.index(pod.uid) > gathering.seated:
            return
        if seat.node in offered or (gathering and gathering.complete):
            self._keeper.lose_seat(reservation, pod)
        elif is_crowded(self.ledger.books, reservation.party, [seat]):
            self._keeper.lose_seat(reservation, pod, excused=True)  # The node is not to blame.
        elif pod.woken < int(reservation.since * 1e9) or (
            pod.hosts.order_matters and not gathering
        ):
            pass  # kube-scheduler has yet to see our wake-up, or a pod that has to go first.
        elif pod.nominated == seat.node or not is_sample(pod, offered):
            self._keeper.spurn(reservation, [seat], late=False)
        else:
            self._keeper.wake([seat])

    def _known_refusal(self, pod: Pod) -> Refusal:
        waiter = self.ledger.books.waiting.get(pod.uid)
        return waiter.refusal if waiter else Refusal(Reason.NO_HOST)

    def _refuse(
        self, pod: Pod, offered: Collection[str], refusal: Refusal, line: Line | None = None
    ) -> Answer:
        self.ledger.release_hold(pod.uid)
        line = self._enlist(pod, refusal, offered, line)
        books = self.ledger.books
        matters = (
            line.group or pod.hosts.unmodelled or self.planner.entitlement.may_preempt(books, pod)
        )
        if matters and not is_sample(pod, offered):
            (evidence := self._lines.evidence(line, pod)).sight(books, pod, offered)
            self._lines.expect(line, evidence)
        return Answer(refusal=refusal)

    def _enlist(
        self, pod: Pod, refusal: Refusal, accepted: Collection[str] = (), line: Line | None = None
    ) -> Line:
        line = line or self._lines.line_for(pod, self._keeper.now)
        self._lines.enlist(line, pod, refusal)
        if news := self._lines.evidence(line, pod).accept(pod, accepted):
            line.rooms.add(news)
            line.prey.add(news)
            self._lines.stirred = True
        return line

    def propose(self, pod: Pod, victims: Mapping[str, Collection[str]], now: float) -> bool:
        """kube-scheduler would preempt on these nodes. We evict instead, for the cards too.

        Returns whether the pod has a nomination that must stay.
        """
        self._keeper.now = self._ageing.calls[pod.priority] = now
        if pod.uid in self.ledger.books.charges or self.ledger.is_gone(pod.uid):
            return False
        pod = self._rounds.heirs.meet(pod)
        line = self._enlist(pod, self._hindrance(pod) or self._known_refusal(pod), victims)
        if pod.hosts.unmodelled:
            (evidence := self._lines.evidence(line, pod)).proposal = Proposal(
                self.ledger.books, pod, victims
            )
            self._lines.expect(line, evidence)
        if not (
            (reservation := self.ledger.books.reservation_of(pod.uid)) and reservation.nominated
        ):
            return False
        seat = self.ledger.books.seats[pod.uid].charge
        if pod.nominated != seat.node and pod.woken < (now - 1) * 1e9:
            self._keeper.wake([seat])  # An attempt that began before our write has cleared it.
        return True

    def secure(self, pod: Pod, node: str, now: float) -> Charge | Refusal:
        """The pod's hold on this node: the one that it has if that is still good, or a new one."""
        ledger, self._keeper.now = self.ledger, now
        charge, pod = ledger.books.charges.get(pod.uid), ledger.as_known(pod)
        if charge and charge.stage is Stage.SENT and charge.node == node:
            return charge
        if refusal := self._hindrance(pod):
            return refusal
        if not (charge and charge.node == node and is_sound(ledger.books.book(node), charge)):
            books = ledger.books.without_charge(pod.uid)
            if not (seat := self.planner.place(books, pod, [node])):
                return self.planner.refusals(books, pod, [node]).get(node, Refusal(Reason.KEPT))
            self._keeper.take(seat)
        # It does not expire while its bind runs.
        ledger.move_on(pod.uid, Stage.HELD, math.inf)
        return ledger.books.charges[pod.uid]

    def arrive(self, uid: str, now: float) -> bool:
        """Whether a pod inside bind may go on. Otherwise it waits for the effect `Resume`."""
        self._keeper.now = now
        gathering = self.ledger.books.reservation_of(uid)
        return not isinstance(gathering, Gathering) or self._usher.arrive(gathering, uid)

    def sending(self, uid: str, now: float) -> None:
        self.ledger.move_on(uid, Stage.SENT, now + SETTLE_SECONDS)

    def bind_failed(self, uid: str, now: float) -> None:
        """No Binding for the pod can land any more."""
        ledger, keeper = self.ledger, self._keeper
        keeper.now = now
        held, reservation = uid in ledger.books.holds, ledger.books.reservation_of(uid)
        ledger.release_hold(uid)
        if not (held and isinstance(reservation, Offer | Gathering)):
            return
        # Others have paid for its room, or are bound already, so it stays for a few retries.
        if reservation.failed_binds >= MOST_FAILED_BINDS * len(reservation.members) or not (
            reservation.paid or isinstance(reservation, Gathering)
        ):
            keeper.lose(reservation) if reservation.paid else keeper.drop(reservation)
            return
        if isinstance(reservation, Gathering) and uid in reservation.present:
            reservation = replace(reservation, present=reservation.present.delete(uid))
        failures, until = reservation.failed_binds + 1, now + keeper.tuning.gather
        keeper.update(replace(reservation, failed_binds=failures, until=until))

    def volumes_read(self, answers: Mapping[str, Reach | None], running: bool = False) -> None:
        """By UID. None where they cannot be told, and nothing where a call failed."""
        (self._rounds.mover if running else self._rounds.volumes).hear(answers)

    def wake_failed(self, uid: str) -> None:
        if isinstance(offer := self.ledger.books.reservation_of(uid), Offer):
            self._keeper.update(replace(offer, heard=False))

    def prepared(
        self, plan: Preemption, refused: Collection[Charge], stored: bool, now: float
    ) -> None:
        """The dry runs are over, and if all passed the claims were stored, or could not be."""
        keeper, self._keeper.now = self._keeper, now
        if not keeper.is_current(plan):
            return
        latest = self.ledger.books.reservations[plan.party]
        assert isinstance(latest, Preemption)
        if refused:
            keeper.drop(latest)
            keeper.spare(refused, shield=True)
        elif latest.step is Step.PLANNED and not stored:
            keeper.put_off(latest)
        elif latest.step is Step.PLANNED:
            keeper.update(replace(latest, step=Step.CLEARED))
            self.ledger.changes.parties.add(plan.party)

    def spared(
        self, plan: Preemption, refused: Collection[Charge], untried: Collection[Charge], now: float
    ) -> None:
        """These victims were not evicted after all."""
        keeper, self._keeper.now = self._keeper, now
        keeper.spare(refused, shield=True)
        keeper.spare(untried)
        books, uids = self.ledger.books, {each.pod.uid for each in refused}
        is_new = self._refusers.isdisjoint(uids)
        self._refusers = {uid for uid in self._refusers | uids if uid in books.charges}
        if keeper.is_current(plan):
            paid = len(refused) + len(untried) < len(plan.victims)
            keeper.lose(replace(books.reservations[plan.party], paid=paid), excused=is_new)
