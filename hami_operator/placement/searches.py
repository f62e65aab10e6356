"""`fit`'s answer on many nodes, for the requests that the screen cannot decide."""

from collections.abc import Hashable
from functools import lru_cache

from hami_operator.model.books import NodeBook
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Request
from hami_operator.placement.fit import node_refusal, search
from hami_operator.placement.quota import Allowance

MOST_REMEMBERED = 10_000
FEW_CONTAINERS = 4
"""A pod with more GPU containers than this can take seconds to search on hundreds of nodes."""
PATIENCE = 2000
"""The steps that such a pod gets in one call. Its next call goes on where this one stopped."""

Memo = dict[Hashable, Refusal | None]


class Searches:
    """For one call. Nodes that differ only in their names share a search, as do later calls."""

    def __init__(self, memo: Memo, request: Request, allowance: Allowance) -> None:
        self._memo, self._request, self._allowance = memo, request, allowance
        self._question = _shared((request.asks, request.selector, request.policy, allowance))
        self._steps = 0
        self._latest: Refusal | None = None

    def refusal(self, book: NodeBook) -> Refusal | None:
        request, cards = self._request, book.node.cards
        if not request.asks:
            return None
        if refusal := node_refusal(book, request):
            return refusal
        selector = request.selector
        accepted = selector.names_cards and tuple([selector.accepts_uuid(c.uuid) for c in cards])
        nameless = _shared(tuple([card[2:] for card in cards]))
        key = (self._question, nameless, accepted, book.used, book.node.devices - book.devices)
        if key not in self._memo:
            if self._latest and self._steps > PATIENCE and len(request.asks) > FEW_CONTAINERS:
                return self._latest
            if len(self._memo) >= MOST_REMEMBERED:
                self._memo.clear()
            self._memo[key], steps = search(book, request, self._allowance)
            self._steps += steps + len(request.asks)
        refusal = self._memo[key]
        self._latest = refusal or self._latest
        return refusal


@lru_cache(maxsize=256)
def _shared(value: Hashable) -> Hashable:
    """One object for equal values, which keeps the memo small."""
    return value
