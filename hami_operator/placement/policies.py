"""HAMi's scores for nodes and cards."""

from hami_operator.model.books import NodeBook
from hami_operator.model.cards import Card, Usage
from hami_operator.model.requests import Ask, CardPolicy, NodePolicy, Policy


def preference(card: Card, used: Usage, ask: Ask, policy: Policy) -> tuple[float, ...]:
    """A sort key: the card to try first has the lowest."""
    weights = policy.weights
    load = (
        weights.slots * _part(used.slots + 1, card.slots)
        + weights.cores * _part(used.cores + ask.cores, card.cores)
        + weights.memory * _part(used.memory + ask.memory_on(card), card.memory)
    )
    return (-load if CardPolicy.BINPACK in policy.cards else load, card.index)


def node_cost(book: NodeBook, policy: Policy) -> float:
    """Lower is better."""
    cards, used = book.node.cards, book.used
    load = (
        _part(sum(usage.slots for usage in used), sum(card.slots for card in cards))
        + _part(sum(usage.cores for usage in used), sum(card.cores for card in cards))
        + _part(sum(usage.memory for usage in used), sum(card.memory for card in cards))
    )
    return load if policy.node is NodePolicy.SPREAD else -load


def _part(used: int, total: int) -> float:
    return used / total if total else 0.0
