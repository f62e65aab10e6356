"""A card's free slots, memory and cores, as one position in a forecast's table.

Both the room and the shapes round down, so that shapes which fit exactly still do.
"""

from hami_operator.model.cards import Card

SLOT_STEPS, MEMORY_STEPS, CORE_STEPS = 12, 100, 20
SHAPE = (SLOT_STEPS + 1, MEMORY_STEPS + 1, CORE_STEPS + 1)


def of(card: Card, memory: int, cores: int, slots: int) -> int:
    columns = cores * CORE_STEPS // card.cores if card.cores else CORE_STEPS
    rows = max(1, memory * MEMORY_STEPS // card.memory)
    return _cell(min(slots, SLOT_STEPS), rows, columns)


def stride(card: Card, memory: int, cores: int) -> int:
    """How far back in the table a container moves the card."""
    rows = min(memory, card.memory) * MEMORY_STEPS // (card.memory or 1)
    return _cell(1, max(1, rows), cores * CORE_STEPS // (card.cores or 1))


def _cell(layer: int, row: int, column: int) -> int:
    return (layer * SHAPE[1] + row) * SHAPE[2] + column
