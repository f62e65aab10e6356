"""How much more of each model a pod's queues let it take."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Model
from hami_operator.model.parts import Parts, least_part
from hami_operator.model.pods import Pod
from hami_operator.model.queues import Pool
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Request
from hami_operator.placement.accepting import suits


class Ration(NamedTuple):
    pool: Pool
    left: int
    """Below 0 if the queue is over it."""
    firm: bool = False
    """It is the guarantee, for the pods that are not preemptible."""
    shielded: bool = False
    """It is the guarantee, for all pods: one such pod would shield its whole group's loans."""

    def need(self, parts: Parts) -> int:
        return sum(amount for model, amount in parts if model in self.pool.models)

    @property
    def refusal(self) -> Refusal:
        model, queue = self.pool.title, self.pool.queue
        cards = f"{model} cards" if model else "cards"
        return Refusal(
            Reason.GUARANTEE if self.firm or self.shielded else Reason.LIMIT,
            f"{cards} in GpuQueue {queue}",
        )


def rations(books: Snapshot, pod: Pod) -> tuple[Ration, ...]:
    """Those of its own queue come first."""
    found = []
    path = books.tree.path(pod.namespace) if pod.request.asks else ()
    roster = books.groups.get(pod.group.key) if path and pod.group else None
    for queue in reversed(path):
        for pool in books.tree.pools[queue]:
            if pool.vendor != pod.request.vendor:
                continue
            if pod.preemptible and roster and roster.firm and queue == path[-1]:
                found.append(Ration(pool, pool.guaranteed - books.use.of(pool), shielded=True))
            if not pod.preemptible and queue == path[-1]:
                found.append(Ration(pool, pool.guaranteed - books.use.of(pool, True), True))
            most = pool.guaranteed if queue == books.unborrowing else pool.entry.limit
            if most is not None:
                found.append(Ration(pool, most - books.use.of(pool)))
            if pod.heirloom:  # Or a move would make a loan of a pod within the guarantee.
                had = Ration(pool, 0).need(pod.heirloom)
                found.append(Ration(pool, max(had, pool.guaranteed - books.use.of(pool))))
    return tuple(found)


def overdrawn(given: Iterable[Ration], parts: Parts) -> Refusal | None:
    return next((each.refusal for each in given if each.need(parts) > max(0, each.left)), None)


def least_parts(request: Request, cards: Iterable[Card]) -> dict[Model, int]:
    """For each model among these cards that the request accepts."""
    least: dict[Model, int] = {}
    for card in {
        (card.vendor, card.sizes, *card[2:5]): card for card in cards if card.model
    }.values():
        if suits(request, card):
            model, amount = card.vendor_model, least_part(request, card)
            least[model] = min(amount, least.get(model, amount))
    return least


def hopeless(given: Sequence[Ration], least: dict[Model, int], times: int = 1) -> Refusal | None:
    """A refusal that holds for so many pods, however they are spread over the models."""
    sources: dict[object, list[Ration]] = {}
    for each in given:
        if not each.pool.models.isdisjoint(least):
            sources.setdefault((each.pool.queue, each.firm, each.shielded), []).append(each)
    for some in sources.values():
        if all(any(model in each.pool.models for each in some) for model in least):
            # What one ration leaves is worth as many pods as its cheapest model makes of it.
            worth = sum(
                max(0, each.left) / max(1, min(least[m] for m in least if m in each.pool.models))
                for each in some
            )
            if worth < times - 1e-9:
                return some[0].refusal
    return None
