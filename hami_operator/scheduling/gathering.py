"""A group's way from its seats into bind.

Only inside bind has kube-scheduler booked a pod's CPU and RAM, so only there is it sure to run.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Gathering
from hami_operator.placement.neighbours import is_among
from hami_operator.scheduling import effects
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.ledger import Ledger

LONGEST_IN_BIND = 45
"""Within the extender's HTTP time-out in the manifests."""
PROMPT_SECONDS = 2


class Usher:
    def __init__(self, ledger: Ledger, keeper: Keeper) -> None:
        self._ledger, self._keeper = ledger, keeper

    def seat_in_order(
        self, gathering: Gathering, pod: Pod, offered: Collection[str]
    ) -> Charge | None:
        """The pod's seat, if its turn has come. It takes the next one from any pod of its kind."""
        books, members = self._ledger.books, list(gathering.members)
        at, turn, own = members.index(pod.uid), gathering.seated, books.seats[pod.uid].charge
        if at <= turn or gathering.complete:
            return own
        if not (waiting := books.seats.get(members[turn])):
            return None
        other = waiting.charge
        if other.node not in offered or likeness(books, other.pod) != likeness(books, pod):
            return None
        members[at], members[turn] = members[turn], members[at]
        seats = other._replace(pod=pod), own._replace(pod=other.pod)
        self._keeper.update(replace(gathering, members=tuple(members)), seats)
        return seats[0]

    def seated(self, pod: Pod) -> None:
        """If a new kind's turn has come, wake its pods: they were refused until now."""
        books = self._ledger.books
        gathering = books.reservation_of(pod.uid)
        if not (isinstance(gathering, Gathering) and gathering.ordered):
            return
        if gathering.members[gathering.seated :][:1] == (pod.uid,):
            self._keeper.update(replace(gathering, seated=gathering.seated + 1))
            after = (books.seats.get(uid) for uid in gathering.members[gathering.seated + 1 :])
            rest = (seat.charge for seat in after if seat)
            if (first := next(rest, None)) and (kind := likeness(books, first.pod)) != likeness(
                books, pod
            ):
                self._keeper.wake(
                    [first, *takewhile(lambda s: likeness(books, s.pod) == kind, rest)]
                )

    def arrive(self, gathering: Gathering, uid: str) -> bool:
        """The pod is inside bind. Returns whether it may go on; otherwise it waits for `Resume`."""
        if gathering.complete:
            return True
        now = self._keeper.now
        gathering = replace(
            gathering,
            present=gathering.present.set(uid, now),
            last_call=gathering.last_call if gathering.present else now + LONGEST_IN_BIND,
        )
        complete = len(gathering.present) == len(gathering.members) and all(
            uid in self._ledger.books.holds for uid in gathering.members
        )
        if complete:
            self._ledger.effects.append(effects.Resume(gathering.members))
        self._keeper.update(replace(gathering, complete=complete))
        return complete

    def tick(self, gathering: Gathering) -> None:
        """For one that is not complete."""
        keeper, books = self._keeper, self._ledger.books
        if keeper.now >= min(gathering.until, gathering.last_call):
            absent = [s for s in books.seats_of(gathering) if s.pod.uid not in gathering.present]
            # Those after the first were never given their turn.
            keeper.spurn(gathering, absent[:1] if gathering.ordered else absent, late=True)
        elif (
            gathering.ordered
            and keeper.now > gathering.until - keeper.tuning.gather + PROMPT_SECONDS
        ):
            self._prompt(gathering)

    def _prompt(self, gathering: Gathering) -> None:
        """The member whose turn it is has not come."""
        books, keeper = self._ledger.books, self._keeper
        for seat in filter(None, map(books.seats.get, gathering.members[gathering.seated :][:1])):
            pod = seat.charge.pod
            sought = [peers for peers in pod.hosts.near if not is_among(pod, peers, books)]
            ahead = filter(None, map(books.pods.get, gathering.present))
            follows = any(is_among(each, peers, books) for each in ahead for peers in sought)
            if follows and 0 < gathering.seated == len(gathering.present):
                # kube-scheduler tries a pod that lacks its peers again only when one is bound.
                # So those go ahead, and the seats of the rest stay kept.
                self._ledger.effects.append(effects.Resume(tuple(gathering.present)))
                until = keeper.now + keeper.tuning.gather
                keeper.update(replace(gathering, complete=True, until=until))
            else:
                keeper.wake([seat.charge])
