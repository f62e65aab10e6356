"""The most that one new pod could have of a card, or of a node's empty cards."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hami_operator.console.profiles import makeable
from hami_operator.model.cards import WHOLE, Card, Usage, Wiring
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.placement.accepting import card_refusal, has_room
from hami_operator.placement.wiring import wired_sets
from hami_operator.vendors import Vendor
from hami_operator.vendors.seam import Annotations, Limits, UnservableError

_ANY = Container("", 0)


def fixed_memories(vendor: Vendor, annotations: Annotations) -> list[int]:
    """In MiB. Empty if the pod may ask for any number of the vendor's units."""
    if vendor.ladder and not vendor.modes_asked(annotations):
        return [size.memory for size in vendor.ladder]
    return [units * vendor.memory_unit for units in vendor.allowed_memory]


def offer(card: Card, used: Usage, vendor: Vendor) -> tuple[int, int]:
    """Memory and cores in the model's units."""
    if not has_room(card, used):
        return 0, 0
    if card.sizes:
        return max(((size.memory, size.cores) for size in makeable(card, used)), default=(0, 0))
    # All of a card's cores can be had only with the card to oneself.
    cores = min(WHOLE - 1 if used.slots else WHOLE, card.cores - used.cores)
    memory = card.memory - used.memory
    if vendor.is_default:
        return memory, cores
    if not (fixed := fixed_memories(vendor, dict.fromkeys(vendor.options, card.mode))):
        memory -= memory % vendor.memory_unit
        return memory, cores * bool(memory)
    asks = (vendor.ask(_ANY, Limits(1, each, None, 0), {}) for each in fixed)
    memory = max((a.memory for a in asks if not card_refusal(card, used, a, Request())), default=0)
    # A template brings its own cores.
    return memory, cores * bool(memory and not vendor.ladder)


def most_together(cards: Sequence[Card], vendor: Vendor) -> int:
    """How many of a node's empty cards one container could have."""
    if vendor.is_default or not cards:
        return len(cards)
    for count in sorted({ask.cards for ask in _whole_cards(cards, vendor)}, reverse=True):
        is_free = cards[0].wiring is Wiring.ANY and count <= len(cards)
        if is_free or any(wired_sets(cards, range(len(cards)), count)):
            return count
    return 0


def _whole_cards(cards: Sequence[Card], vendor: Vendor) -> Iterator[Ask]:
    for count in range(1, len(cards) + 1):
        with suppress(UnservableError):
            yield vendor.ask(_ANY, vendor.settle(Limits(count), {}, ()), {})
