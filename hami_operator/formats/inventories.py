"""What one vendor's device plugin offers on one node."""

from typing import NamedTuple

from hami_operator.formats import FormatError, Json, names, registrations
from hami_operator.formats.quantities import quantity
from hami_operator.model.cards import Card
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.vendors import Vendor
from hami_operator.vendors.seam import Site


class Inventory(NamedTuple):
    vendor: Vendor
    cards: tuple[Card, ...] = ()
    devices: int = 0
    """How many the kubelet admits."""
    problem: Refusal | None = None
    agent: str = ""
    foreign: bool = False

    @property
    def unclaimed(self) -> bool:
        return bool(self.cards and self.vendor.card_name and self.vendor.has_stock_plugin)


def read_inventory(body: Json, vendor: Vendor) -> Inventory:
    """A fault becomes the `problem`, and is never raised."""
    metadata, status = body["metadata"], body.get("status") or {}
    annotations = metadata.get("annotations") or {}
    capacity, allocatable = (
        {name: int(quantity(given[name])) for name in vendor.resources if name in given}
        for given in (status.get("capacity") or {}, status.get("allocatable") or {})
    )
    devices = allocatable.get(vendor.count, 0)
    site = Site(
        metadata["name"], metadata.get("labels") or {}, annotations, capacity or allocatable
    )
    try:
        if vendor.card_name:
            return _from_capacity(vendor, site, allocatable)
        text = annotations.get(vendor.register, "")
        cards, agent = registrations.decode(text, vendor, site)
    except FormatError as error:
        return Inventory(vendor, (), devices, Refusal(Reason.BAD_REGISTRATION, str(error)))
    paused = annotations.get(names.PAUSED) if vendor.is_default else None
    if not cards:
        # Capacity outlasts a plugin's restart. Our agent marks a node before it offers anything.
        offers = devices > 0 or capacity.get(vendor.count, 0) > 0
        foreign = offers and paused is None and vendor.has_stock_plugin
        return Inventory(vendor, (), devices, Refusal(Reason.UNREGISTERED), foreign=foreign)
    found = Inventory(vendor, cards, devices, agent=agent if vendor.is_default else "")
    return found._replace(
        devices=min(devices, vendor.most_devices), problem=_problem(found, paused)
    )


def _from_capacity(vendor: Vendor, site: Site, allocatable: dict[str, int]) -> Inventory:
    resource, each = (vendor.cores, vendor.whole_cores) if vendor.slots > 1 else (vendor.count, 1)
    number, healthy = (given.get(resource, 0) // each for given in (site.capacity, allocatable))
    memory = site.capacity.get(vendor.memory, 0) * vendor.memory_unit // max(1, number)
    # One too many is enough for the refusal.
    entries = [
        {"id": vendor.card_name.format(node=site.name, index=index), "index": index}
        | {"count": vendor.slots, "devmem": memory, "health": True}
        for index in range(min(number, registrations.MOST_CARDS + 1))
    ]
    if not (cards := registrations.read_cards(entries, vendor, site)):
        return Inventory(vendor, problem=Refusal(Reason.UNREGISTERED))
    # Nothing says which card has failed. One share for each of the others is safe with the kubelet.
    devices = sum(card.slots for card in cards) if healthy >= number else healthy
    return Inventory(vendor, cards, devices, None if healthy else Refusal(Reason.PLUGIN_DOWN))


def _problem(found: Inventory, paused: str | None) -> Refusal | None:
    # Our agent says so sooner than the kubelet, which rejects every GPU pod in the meantime.
    if found.agent and paused is not None:
        return Refusal(Reason.PLUGIN_DOWN, paused[:400] if " " in paused else "")
    healthy = [card for card in found.cards if card.healthy]
    # With every card unhealthy the count is 0 too, and that is the better thing to report.
    if found.devices <= 0 and healthy:
        return Refusal(Reason.PLUGIN_DOWN)
    if not found.vendor.has_stock_plugin or found.devices >= sum(card.slots for card in healthy):
        return None
    # The vendor's own plugin would give a pod a whole card, with no limit. Only HAMi's plugin for
    # the default vendor is known to list every slot, so for others one device a card is the sign.
    lists_all = found.vendor.is_default and not found.agent
    shared = any(card.slots > 1 for card in healthy) or found.vendor.is_default
    displaced = lists_all or (shared and found.devices <= len(found.cards))
    return Refusal(Reason.DISPLACED) if displaced else None
