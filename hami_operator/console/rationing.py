"""A GpuQueue that stops a pod: what is left of it, why it reclaims nothing, and what would do."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from hami_operator.console.rehearsal import party
from hami_operator.console.text import counted, some
from hami_operator.formats import Json
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.parts import CARD, in_cards
from hami_operator.model.pods import Pod
from hami_operator.model.queues import Entry, Pool
from hami_operator.placement.rations import least_parts
from hami_operator.scheduling.fitting import reclaimed
from hami_operator.scheduling.loans import Loans
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.standing import guaranteed_models

BEYOND = (
    "it would be beyond its queue's guarantee, and borrowers get only what comes free; priority "
    "does not count between queues"
)
NEVER = "its preemptionPolicy is Never, so it takes no lent cards back"
_HUNDREDTH = CARD // 100
_MORE_THAN_EXISTS = 2**60


class Raise(NamedTuple):
    books: Snapshot
    """Once it is made."""
    what: str
    """`limit` or `guarantee`."""
    advice: str
    commands: list[str]


def standing_words(
    name: str, model: str, used: int, guaranteed: int, limit: int | None, firm: int | None = None
) -> str:
    """`firm` is the use by pods that are not preemptible."""
    noun = " ".join(filter(None, (model, "card" if used == CARD else "cards")))
    promise = f"{in_cards(guaranteed)} guaranteed" if guaranteed else "no guarantee"
    most = "no limit" if limit is None else f"a limit of {in_cards(limit)}"
    held = "" if firm is None else f"; pods that are not preemptible use {in_cards(firm)}"
    return f"{name} uses {in_cards(used)} {noun}, with {promise} and {most}{held}"


def queue_figures(books: Snapshot, pod: Pod) -> Iterator[str]:
    """Of its own queue and then of those above, for the cards that it accepts."""
    path, models = books.tree.path(pod.namespace), least_parts(pod.request, books.tree.cards)
    for name in reversed(path if pod.request.asks else ()):
        for pool in books.tree.pools[name]:
            if not pool.models.isdisjoint(models):
                firm = None if pod.preemptible or name != path[-1] else books.use.of(pool, True)
                amounts = books.use.of(pool), pool.guaranteed, pool.entry.limit
                yield standing_words(name, pool.title, *amounts, firm)


def no_reclaim(books: Snapshot, pod: Pod, in_the_way: Sequence[Charge]) -> str:
    """Why the pods in the way are not evicted for its queue's sake."""
    own = books.tree.path(pod.namespace)
    if not (in_the_way and pod.request.asks):
        return ""
    if not own:
        queued = any(books.tree.path(each.pod.namespace) for each in in_the_way)
        return "it is in no GpuQueue, so it has no guarantee to take cards back for" * queued
    if not guaranteed_models(books, pod, times=party(books, pod)[1]):
        return BEYOND
    if not pod.may_preempt:
        return NEVER
    loans, holding = Loans(books, own), dict[str, int]()
    for each in in_the_way:
        what = _protection(books, loans, each)
        holding[what] = holding.get(what, 0) + 1
    if not (kinds := [f"{counted(n, 'pod')} {what}" for what, n in holding.items() if what]):
        return "the pods in the way borrow, but to evict them all would cut into a guarantee"
    return f"it is within its queue's guarantee, but the room is held by {some(kinds)}"


def _protection(books: Snapshot, loans: Loans, charge: Charge) -> str:
    """Empty for a loan."""
    pod, models = charge.pod, [model for model, _ in books.parts(charge)]
    if not (path := books.tree.path(pod.namespace)):
        return "in no queue"
    if not (apart := loans.apart(pod.namespace)):
        return f"of GpuQueue {path[-1]} itself"
    if not models:
        return "without cards"
    if not pod.preemptible:
        return "marked as not preemptible"
    within = (name for name in reversed(apart) if not loans.is_beyond([name], models))
    return next((f"within the guarantee of GpuQueue {name}" for name in within), "")


def unlimited(books: Snapshot, pod: Pod) -> Snapshot:
    for name in books.tree.path(pod.namespace):
        queue = books.tree.queues[name]
        entries = tuple(each._replace(limit=None) for each in queue.entries)
        books = books.with_queue(queue._replace(entries=entries))
    return books


def guaranteed_the_rest(books: Snapshot, pod: Pod) -> Snapshot:
    """A guarantee that cannot be met is served last, so it takes nothing from other queues."""
    name = books.tree.owners[pod.namespace]
    written = {pool.number: pool.entry for pool in books.tree.pools[name]}.values()
    entries = (each._replace(guaranteed=_MORE_THAN_EXISTS, limit=None) for each in written)
    return books.with_queue(books.tree.queues[name]._replace(entries=tuple(entries)))


def raises(books: Snapshot, pod: Pod, plans: Sequence[Plan], promising: bool) -> Iterator[Raise]:
    """What lets the plans be carried out, the last of which is the pod's.

    Only with `promising` is its own queue's guarantee raised.
    """
    path, use = books.tree.path(pod.namespace), books.use
    for plan in plans if path else ():
        for charges, sign in ((plan.seats, 1), ((*plan.victims, *plan.awaited), -1)):
            for each in charges:
                use = use.plus(books.tree, each.pod, books.parts(each), sign)
    taken = {model for plan in plans for seat in plan.seats for model, _ in books.parts(seat)}
    reclaims = plans and reclaimed(books, pod, plans[-1].victims)
    for name in reversed(path):
        for pool in books.tree.pools[name]:
            if pool.models.isdisjoint(taken):
                continue
            entry, changes = _entry_now(books, pool), dict[str, int]()
            needed = use.of(pool) if reclaims else 0 if pod.preemptible else use.of(pool, True)
            if promising and name == path[-1] and needed > entry.guaranteed:
                changes["guaranteed"] = _rounded_up(needed)
            most = max(use.of(pool), changes.get("guaranteed", 0))
            if entry.limit is not None and most > entry.limit:
                changes["limit"] = _rounded_up(most)
            if changes:
                yield (made := _raise(books, pool, changes))
                books = made.books


def takes_a_guarantee(before: Snapshot, after: Snapshot) -> bool:
    """Whether some queue is left with less of its guarantee honoured."""
    pairs = (zip(old, after.tree.pools[n], strict=False) for n, old in before.tree.pools.items())
    return any(new.guaranteed < old.guaranteed for each in pairs for old, new in each)


def _entry_now(books: Snapshot, pool: Pool) -> Entry:
    """It may have been raised already, for another vendor's cards."""
    return (*books.tree.queues[pool.queue].entries, Entry())[pool.number]


def _rounded_up(parts: int) -> int:
    return math.ceil(parts / _HUNDREDTH) * _HUNDREDTH


def _raise(books: Snapshot, pool: Pool, changes: dict[str, int]) -> Raise:
    queue, at, old = books.tree.queues[pool.queue], pool.number, _entry_now(books, pool)
    new = old._replace(
        guaranteed=changes.get("guaranteed", old.guaranteed), limit=changes.get("limit", old.limit)
    )
    values: Json = {key: orjson.loads(in_cards(amount)) for key, amount in changes.items()}
    if at < len(queue.entries):
        added = {f"/spec/cards/{at}/{key}": value for key, value in values.items()}
    else:
        added = {"/spec/cards/-": values} if at else {"/spec/cards": [values]}
    # One to a command, to fit a line. The limit goes first, as it may not be below the guarantee.
    steps = [[{"op": "add", "path": path, "value": added[path]}] for path in reversed(added)]
    words = ["kubectl", "patch", f"gpuqueue/{queue.name}", "--type=json", "-p"]
    entries = (*queue.entries[:at], new, *queue.entries[at + 1 :])
    amounts = " and ".join(f"{key}: {value}" for key, value in values.items())
    vendors = sum(each.number == at for each in books.tree.pools[queue.name])
    whose = f" for {old.model} cards" * bool(old.model) + ", of each vendor" * (vendors > 1)
    return Raise(
        books.with_queue(queue._replace(entries=entries)),
        "guarantee" if "guaranteed" in changes else "limit",
        f"give GpuQueue {queue.name} {amounts}{whose}",
        [shlex.join([*words, orjson.dumps(each).decode()]) for each in steps],
    )
