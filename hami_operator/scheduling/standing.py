"""Where queues stand against their guarantees."""

import math
from collections import Counter
from collections.abc import Collection

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Model
from hami_operator.model.guarantees import guarantor
from hami_operator.model.pods import Pod
from hami_operator.model.queues import Pool
from hami_operator.placement.rations import Ration, hopeless, least_parts


def guaranteed_models(
    books: Snapshot, pod: Pod, times: int = 1, seated: bool = False
) -> set[Model]:
    """Those on which so many such pods stay within a guarantee of one of the pod's queues.

    With `seated`, the room that is kept for a queue's pods counts as used.
    """
    left = [
        (pool, room)
        for queue in books.tree.path(pod.namespace)
        for pool in books.tree.pools[queue]
        if pool.guaranteed and (room := pool.guaranteed - _used(books, pool, seated)) > 0
    ]
    least = least_parts(pod.request, books.tree.cards) if left else {}
    return {m for pool, room in left for m in pool.models if least.get(m, math.inf) * times <= room}


def may_stay_within(books: Snapshot, pod: Pod, queue: str, emptied: bool) -> bool:
    """Even if only with cards of several models. With `emptied`, as if the queue used nothing."""
    pools = books.tree.pools[queue]
    left = [
        Ration(pool, pool.guaranteed - (0 if emptied else books.use.of(pool))) for pool in pools
    ]
    if not any(each.left > 0 for each in left):
        return False
    least = least_parts(pod.request, books.tree.cards)
    return bool(least) and not hopeless(left, least)


def spoken_for(books: Snapshot, pod: Pod) -> set[Model]:
    """The models whose free cards other queues' guarantees of just those models may need."""
    tree, own = books.tree, books.tree.path(pod.namespace)
    unused = Counter[frozenset[Model]]()
    vendor = pod.request.vendor
    all_models = len(tree.models_of(vendor))
    for queue, pools in tree.pools.items():
        for pool in pools:
            narrow = pool.guaranteed and pool.vendor == vendor and len(pool.models) < all_models
            if narrow and queue not in own and not guarantor(tree.queues, tree.paths[queue]):
                unused[pool.models] += max(0, pool.guaranteed - _used(books, pool, seated=True))
    if not (unused := +unused):
        return set()
    free, least = Counter(dict(tree.capacity)), least_parts(pod.request, tree.cards)
    for totals in (*books.use.namespaces.values(), *books.seat_use.namespaces.values()):
        for (model, _), amount in totals.items():
            free[model] -= amount
    return {
        model
        for models, wanted in unused.items()
        for model in models
        if sum(map(free.__getitem__, models)) - least.get(model, 0) < wanted
    }


def borrowers(books: Snapshot) -> set[str]:
    """The queues that are beyond a guarantee."""
    pools = (pool for queue in books.use.queues for pool in books.tree.pools[queue])
    return {pool.queue for pool in pools if books.use.of(pool) > pool.guaranteed}


def fullness(books: Snapshot, queue: str, models: Collection[Model]) -> float:
    """From -1 to 0 within its guarantee, and then what it has borrowed for each unit of weight.

    Room that is kept for its pods counts, or one queue would get all that comes free at once.
    """
    weight, least = books.tree.queues[queue].weight, math.inf
    for pool in books.tree.pools[queue]:
        if not pool.models.isdisjoint(models):
            excess = _used(books, pool, seated=True) - pool.guaranteed
            if excess < 0:
                least = min(least, excess / pool.guaranteed)
            elif weight:
                least = min(least, excess / weight)
    return least


def _used(books: Snapshot, pool: Pool, seated: bool) -> int:
    return books.use.of(pool) + (books.seat_use.of(pool) if seated else 0)
