"""Why a party has lost the room that evictions had made for it."""

from datetime import datetime

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Stage
from hami_operator.model.reservations import Preemption, Reservation
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.plans import could_take


def is_overtaken(books: Snapshot, lost: Reservation, entitlement: Entitlement) -> bool:
    """By a pod of ours that outranks it, a victim that has overstayed, or a node's fault."""
    for seat in books.seats_of(lost):
        if books.book(seat.node).stalled or not could_take(books, seat):
            return True
    awaited = lost.awaited if isinstance(lost, Preemption) else ()
    if any(map(books.is_overdue, (*lost.victims, *awaited))):
        return True
    seats = {seat.node: seat.pod for seat in books.seats_of(lost)}
    return any(
        other.pod.ours and entitlement.outranks(books, other.pod, pod)
        for node, pod in seats.items()
        for other in (*books.book(node).charges.values(), *books.kept[node].values())
        if other.stage is not Stage.BOUND or other.pod.bound_at >= int(lost.since)
    )


def returners(books: Snapshot, lost: Reservation) -> list[str]:
    """The victims' replacements that another scheduler has put in their place, and their siblings.

    It knows nothing of seats, and would do the same after the next eviction.
    """
    owners = {each.pod.owner for each in lost.victims if each.pod.owner and not each.pod.ours}
    nodes = {seat.node for seat in books.seats_of(lost)} if owners else ()
    charges = (each for node in nodes for each in books.book(node).charges.values())
    kin = [each.pod for each in charges if each.pod.owner in owners and each.pod.created]
    born = ((pod.owner, datetime.fromisoformat(pod.created).timestamp()) for pod in kin)
    back = {owner for owner, at in born if at >= int(lost.since)}
    return [pod.uid for pod in kin if pod.owner in back]
