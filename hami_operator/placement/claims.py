"""The books as one pod sees them."""

from collections.abc import Container

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.waiting import Claim


def view(books: Snapshot, pod: Pod, ignoring: Container[str] = ()) -> Snapshot:
    """Without its own hold, and with the room taken that is kept for pods ahead of it."""
    seen = books.without_charge(pod.uid)
    for uid, claim in books.claims.items():
        if claim.binds(pod) and uid not in ignoring:
            seen = taking(seen, claim)
    return seen


def taking(books: Snapshot, claim: Claim) -> Snapshot:
    """The claim's room counted as held. The claim stays, as it says who is about to leave."""
    return books.with_hold(claim.pod, claim.node, claim.allocation).with_claim(claim)


def remaining(books: Snapshot, claim: Claim) -> list[Pod]:
    """The victims that have yet to go."""
    return [books.charges[uid].pod for uid in claim.victims if uid in books.charges]
