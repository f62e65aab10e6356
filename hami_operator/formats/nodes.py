"""A Node object."""

from contextlib import suppress
from dataclasses import replace

from hami_operator.formats import FormatError, Json, names, registrations
from hami_operator.formats.choices import comma_list
from hami_operator.formats.quantities import quantity
from hami_operator.formats.resources import read_allocatable
from hami_operator.formats.selectors import read_labels, read_taints
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import NODE_NAME
from hami_operator.vendors import DEFAULT, Vendor

SLICE_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")


def read_node(body: Json, vendor: Vendor = DEFAULT) -> Node:
    """A fault in the inventory becomes the node's `problem`, and is never raised."""
    metadata = body["metadata"]
    annotations = metadata.get("annotations") or {}
    allocatable = (body.get("status") or {}).get("allocatable") or {}
    cpu, ram, others = read_allocatable(allocatable, vendor)
    node = Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        created=metadata.get("creationTimestamp") or "",
        devices=int(quantity(allocatable.get(vendor.count, 0))),
        cpu=cpu,
        ram=ram,
        others=others,
        pods=int(quantity(allocatable.get("pods", 0))),
        lock=annotations.get(names.LOCK, ""),
        labels=read_labels(metadata).set(NODE_NAME, metadata["name"]),
        taints=read_taints(body.get("spec") or {}),
        soft_taints=read_taints(body.get("spec") or {}, soft=True),
    )
    try:
        cards, agent = registrations.decode(annotations.get(vendor.register, ""), vendor)
    except FormatError as error:
        return replace(node, problem=Refusal(Reason.BAD_REGISTRATION, str(error)))
    if not cards:
        # Capacity outlasts a plugin's restart. Our agent marks a node before it offers anything.
        capacity = (body.get("status") or {}).get("capacity") or {}
        offers = node.devices > 0 or quantity(capacity.get(vendor.count, 0)) > 0
        foreign = offers and names.PAUSED not in annotations
        signs = vendor.count in capacity or names.PAUSED in annotations or _has_hint(node, vendor)
        problem = Refusal(Reason.UNREGISTERED)
        return replace(node, problem=problem, foreign=foreign, gpuless=not signs)
    if cordoned := comma_list(annotations.get(names.CORDON, "")):
        cards = tuple(card._replace(cordoned=card.uuid in cordoned) for card in cards)
    links = node.links
    if vendor.links in annotations:
        # Links only order the choices, so bad ones need not take the node out of service.
        with suppress(FormatError):
            links = registrations.decode_links(annotations[vendor.links], vendor)
    node = replace(node, cards=cards, links=links, lock_free=bool(agent))
    return replace(node, problem=_plugin_problem(node, annotations.get(names.PAUSED)))


def _has_hint(node: Node, vendor: Vendor) -> bool:
    """Its owner, its cloud or Node Feature Discovery may say so before any plugin runs."""
    keys = [key for key, value in node.labels.items() if value not in ("false", "off")]
    text = " ".join((*keys, *(taint.key for taint in node.taints)))
    return any(hint in text for hint in ("gpu", "accelerator", vendor.pci_id))


def _plugin_problem(node: Node, paused: str | None) -> Refusal | None:
    # Our agent says so sooner than the kubelet, which rejects every GPU pod in the meantime.
    if node.lock_free and paused is not None:
        return Refusal(Reason.PLUGIN_DOWN, paused[:400] if " " in paused else "")
    slots = sum(card.slots for card in node.cards if card.healthy)
    # With every card unhealthy the count is 0 too, and that is the better thing to report.
    if node.devices <= 0 and any(card.healthy for card in node.cards):
        return Refusal(Reason.PLUGIN_DOWN)
    # The vendor's own plugin would give a pod a whole card, with no limit. Our agent notices it
    # whatever it lists, so there only one device for each card is taken as the sign.
    fewer = node.devices < slots and (not node.lock_free or node.devices <= len(node.cards))
    return Refusal(Reason.DISPLACED) if fewer else None


def read_slice(body: Json, vendor: Vendor = DEFAULT) -> str | None:
    """The node whose GPUs a ResourceSlice publishes, if it does."""
    spec = body.get("spec") or {}
    publishes = spec.get("driver") == vendor.dra_driver and spec.get("devices")
    return spec.get("nodeName") if publishes else None
