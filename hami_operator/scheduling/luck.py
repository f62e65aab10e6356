"""Which sorts of waiting pod find room by themselves, so that moves are better spent on others."""

from collections.abc import Hashable

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.scheduling.slices import Search, mapped

LUCKY_PODS, LUCK_SECONDS = 2, 4 * 3600
"""A pod is favoured if so many like it have found room so lately."""


class Luck:
    """When waiting pods have found room without moves, by what they asked for."""

    def __init__(self) -> None:
        self._watched: dict[str, Hashable] = {}
        self._served: dict[Hashable, list[float]] = {}

    def watch(self, pod: Pod) -> None:
        self._watched[pod.uid] = _demand(pod)

    def forget(self, pod: Pod) -> None:
        self._watched.pop(pod.uid, None)

    def look(self, books: Snapshot, now: float) -> Search[None]:
        def follow(uid: str) -> None:
            if uid not in books.waiting:
                demand = self._watched.pop(uid)
                if uid in books.charges:
                    self._served[demand] = [*self._served.get(demand, ()), now][-LUCKY_PODS:]

        def age(demand: Hashable) -> None:
            if now >= self._served[demand][0] + LUCK_SECONDS:
                del self._served[demand][0]
            if not self._served[demand]:
                del self._served[demand]

        yield from mapped(follow, list(self._watched))
        yield from mapped(age, list(self._served))

    def favours(self, pod: Pod) -> bool:
        return len(self._served.get(_demand(pod), ())) == LUCKY_PODS


def members(pod: Pod) -> int:
    return max(1, pod.group.minimum) if pod.group else 1


def _demand(pod: Pod) -> Hashable:
    return members(pod), pod.request.asks, pod.request.selector
