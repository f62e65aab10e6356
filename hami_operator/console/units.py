"""The model's amounts as reports give them: MiB, 100 cores to a card, and None for neither."""

from hami_operator.console.text import size
from hami_operator.model.cards import WHOLE, Card
from hami_operator.vendors import Vendor


def mebibytes(vendor: Vendor, memory: int) -> int | None:
    """None for cards that are shared only by count."""
    return memory if vendor.memory else None


def percent(vendor: Vendor, cores: int, card: Card | None = None) -> int | None:
    """Rounded up. Where cores are slices, only the card tells how many make a whole."""
    if vendor.is_default:
        return cores
    if not vendor.cores or not (card or vendor.cores in vendor.quota_resources):
        return None
    return -(-WHOLE * cores // (card.cores if card else vendor.whole_cores))


def title(vendor: Vendor) -> str:
    """A maker may have several rows."""
    return f"{vendor.maker} ({vendor.count})"


def memory_words(vendor: Vendor, memory: int) -> str:
    """As a request or a quota of another vendor has it."""
    units, rest = divmod(memory, vendor.memory_unit)
    if rest or vendor.memory_unit == 1:
        return f"{vendor.memory}: {size(memory) if rest else units}"
    return f"{vendor.memory}: {units} ({size(memory)})"
