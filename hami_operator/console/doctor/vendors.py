"""The cards of the other vendors, whose plugins are not ours to install."""

from collections.abc import Iterator, Sequence

from hami_operator.console import units
from hami_operator.console.doctor.nodes import other_inventories
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted, some
from hami_operator.formats.inventories import Inventory
from hami_operator.formats.refusals import words
from hami_operator.vendors import Vendor


def vendors(site: Installation) -> Verdicts:
    """Says nothing on a cluster without such cards."""
    found = other_inventories(site)
    for vendor in site.vendors:
        if own := [(node, each) for node, each in found if each.vendor is vendor]:
            yield from _judge(vendor, own)


def _judge(vendor: Vendor, found: Sequence[tuple[str, Inventory]]) -> Verdicts:
    troubles: dict[Verdict, list[str]] = {}
    for node, each in found:
        for place, trouble in _troubles(node, each):
            troubles.setdefault(trouble, []).append(place)
    for trouble, places in troubles.items():
        yield trouble._replace(message=f"{some(places)}: {trouble.message}")
    counts = [len(each.cards) for _, each in found if each.cards]
    parts = [f"{counted(sum(counts), 'card')} on {counted(len(counts), 'node')}"] * bool(counts)
    if foreign := sum(each.foreign for _, each in found):
        parts.append(f"{counted(foreign, 'node')} left to its own plugin")
    if parts:
        yield Verdict("ok", f"{units.title(vendor)}: {'; '.join(parts)}")


def _troubles(node: str, found: Inventory) -> Iterator[tuple[str, Verdict]]:
    vendor = found.vendor
    if found.problem and not found.foreign:
        what, _, fix = words(found.problem, vendor).rpartition("; ")
        # A plugin that we do not know may offer the same resource, and need nothing of us.
        if found.cards or found.problem.detail:
            yield node, Verdict("failed", what, fix)
        else:
            yield node, Verdict("ok", f"{what}, so we place no such pod there")
    for card in found.cards:
        if not card.healthy:
            fix = f"see the log of {vendor.maker}'s device plugin on that node"
            yield f"{node} card {card.index}", Verdict("failed", f"{card.model} unhealthy", fix)
