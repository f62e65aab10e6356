"""A Node object."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from immutables import Map

from hami_operator.formats import FormatError, Json, names, registrations
from hami_operator.formats.choices import comma_list
from hami_operator.formats.inventories import Inventory, read_inventory
from hami_operator.formats.quantities import quantity
from hami_operator.formats.resources import read_allocatable
from hami_operator.formats.selectors import read_labels, read_taints
from hami_operator.model.cards import Card
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import NODE_NAME
from hami_operator.vendors import DEFAULT, SHIPPED, Vendor, Vendors

SLICE_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
_UNREGISTERED = Refusal(Reason.UNREGISTERED)


def read_node(body: Json, vendors: Vendors = SHIPPED) -> Node:
    """A fault in an inventory becomes the node's `problem`, and is never raised."""
    metadata, status, default = body["metadata"], body.get("status") or {}, vendors.default
    annotations = metadata.get("annotations") or {}
    allocatable, capacity = status.get("allocatable") or {}, status.get("capacity") or {}
    cpu, ram, others = read_allocatable(allocatable, vendors)
    named = vendors.named_by((*annotations, *capacity, *allocatable)) or [default]
    served = _served([read_inventory(body, vendor) for vendor in named], default)
    whole = _together(served) if len(served) > 1 else served[0]
    cards, links = whole.cards, Map[tuple[str, str], int]()
    if cordoned := comma_list(annotations.get(names.CORDON, "")):
        cards = tuple(card._replace(cordoned=card.uuid in cordoned) for card in cards)
    if cards and default.links in annotations:
        # Links only order the choices, so bad ones need not take the node out of service.
        with suppress(FormatError):
            links = registrations.decode_links(annotations[default.links], default)
    locks = (names.LOCK, *(vendor.lock for vendor in named))
    node = Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        created=metadata.get("creationTimestamp") or "",
        cards=cards,
        devices=whole.devices,
        links=links,
        problem=whole.problem,
        lock_free=bool(whole.agent),
        foreign=whole.foreign,
        vendors=tuple([each.vendor.key for each in served]),
        unclaimed=any(each.unclaimed for each in served),
        cpu=cpu,
        ram=ram,
        others=others,
        pods=int(quantity(allocatable.get("pods", 0))),
        locks=Map({key: annotations[key] for key in locks if annotations.get(key)}),
        labels=read_labels(metadata).set(NODE_NAME, metadata["name"]),
        taints=read_taints(body.get("spec") or {}),
        soft_taints=read_taints(body.get("spec") or {}, soft=True),
    )
    if whole.problem != _UNREGISTERED or whole.foreign:
        return node
    signs = default.count in capacity or names.PAUSED in annotations or _has_hint(node, default)
    return replace(node, gpuless=not signs)


def _served(found: list[Inventory], default: Vendor) -> list[Inventory]:
    """Those that are ours. Failing any, one under its own plugin, whose devices we then count."""
    ours = [each for each in found if each.problem != _UNREGISTERED]
    theirs = [each for each in found if each.foreign]
    if theirs and theirs[0].vendor is default and all(each.unclaimed for each in ours):
        ours = []
    unserved = [each for each in found if each.vendor is default] or [
        Inventory(default, problem=_UNREGISTERED)
    ]
    return ours or theirs[:1] or unserved


def _together(served: list[Inventory]) -> Inventory:
    """The node has one problem and one count, so what holds for one vendor goes into its cards."""
    working = [card for each in served if not each.problem for card in _within_count(each)]
    cards = {card.uuid: card for card in working}
    if len(cards) < len(working):
        clash = Refusal(Reason.BAD_REGISTRATION, "two vendors list a card of one id")
        return Inventory(served[0].vendor, problem=clash)
    # A stopped plugin's registration may be an old one for the same cards.
    listed = (
        card._replace(healthy=False) if each.problem else cards[card.uuid]
        for each in served
        for card in each.cards
        if not (each.problem and card.uuid in cards)
    )
    problem = served[0].problem if all(each.problem for each in served) else None
    devices = sum(each.devices for each in served)
    return served[0]._replace(cards=tuple(listed), devices=devices, problem=problem)


def _within_count(inventory: Inventory) -> Iterator[Card]:
    """With no more slots in all than the kubelet has devices."""
    left, slots = inventory.devices, sum(card.slots for card in inventory.cards if card.healthy)
    for card in inventory.cards:
        if card.healthy and left < slots:
            given = -(-card.slots * left // slots)
            left, slots, card = left - given, slots - card.slots, card._replace(slots=given)
        yield card


def _has_hint(node: Node, vendor: Vendor) -> bool:
    """Its owner, its cloud or Node Feature Discovery may say so before any plugin runs."""
    keys = [key for key, value in node.labels.items() if value not in ("false", "off")]
    text = " ".join((*keys, *(taint.key for taint in node.taints)))
    return any(hint in text for hint in ("gpu", "accelerator", vendor.pci_id))


def read_slice(body: Json, vendor: Vendor = DEFAULT) -> str | None:
    """The node whose GPUs a ResourceSlice publishes, if it does."""
    spec = body.get("spec") or {}
    publishes = spec.get("driver") == vendor.dra_driver and spec.get("devices")
    return spec.get("nodeName") if publishes else None
