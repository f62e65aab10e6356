"""Every way in which one pod can have room on one node, and not only the cheapest.

The pods that leave in the cheapest way may have nowhere to go.
"""

from collections.abc import Hashable

from hami_operator.model.charges import Charge
from hami_operator.scheduling.rights import Cost
from hami_operator.scheduling.slices import Search
from hami_operator.scheduling.victims import MOST_BRANCHES, Eviction, Gone, Layout, Victims

MOST_WAYS = 64


class Ways(Victims):
    def every(self, most: int) -> Search[list[Eviction]]:
        """With so many victims at most, the cheapest first. `held_back` is set if more may help."""
        self._most, self.held_back = most, False
        self._found: dict[frozenset[str], tuple[Gone, list[Layout]]] = {}
        yield from self._explore(())
        ways: dict[Hashable, Eviction] = {}
        for gone, layouts in sorted(self._found.values(), key=lambda e: self._cost(e[0].values())):
            liked = yield from self._eviction(gone, layouts[0])
            for seat in (liked.seat, *(self._seat(each, gone) for each in layouts)):
                ways.setdefault(self._outcome(gone, seat), liked._replace(seat=seat))
            if len(ways) >= MOST_WAYS:
                break
            yield
        return list(ways.values())

    def _is_done(self) -> bool:
        return self._branches > MOST_BRANCHES

    def _is_too_dear(self, cost: Cost) -> bool:
        self.held_back |= self._most < cost.pods <= len(self._candidates)
        return cost.pods > self._most

    def _keep(self, gone: Gone, layout: Layout, cost: Cost) -> None:
        self._found.setdefault(frozenset(gone), (gone, []))[1].append(layout)

    def _outcome(self, gone: Gone, seat: Charge) -> Hashable:
        """It makes no difference which of a node's empty cards of one kind the pod takes."""
        cards = {card.uuid: card for card in self._book.node.cards}
        staying = (each for uid, each in self._book.charges.items() if uid not in gone)
        used = {card for each in staying for card, _ in each.footprint}
        places = (
            (
                uuid if uuid in used or cards[uuid].wiring else "",
                cards[uuid].model,
                cards[uuid].memory,
                usage,
            )
            for uuid, usage in seat.footprint
        )
        return frozenset(gone), tuple(sorted(places))
