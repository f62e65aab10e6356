"""HAMi's allocation string: `<UUID>,<vendor>,3000,30:;` and so on, one slot for each container."""

import re
from collections.abc import Iterable, Sequence

from hami_operator.formats import FormatError, names, shown
from hami_operator.model.allocations import Allocation, Grant, Share
from hami_operator.model.cards import Card
from hami_operator.model.charges import Charge
from hami_operator.model.requests import Ask, Container, Role
from hami_operator.vendors import DEFAULT, Vendor
from hami_operator.vendors.seam import Annotations, Bound, Limits

_DEVICE = re.compile(r"([^,\[]*)(?:\[[^,]*)?,[^,]*,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII)


def encode_slots(slots: Sequence[Sequence[Share]], vendor: Vendor = DEFAULT) -> str:
    return _joined(
        [[(each.card, vendor.word, each.memory, each.cores) for each in slot] for slot in slots]
    )


def _joined(slots: Iterable[Iterable[tuple[str, str, int, int]]]) -> str:
    return "".join("".join("{},{},{},{}:".format(*each) for each in slot) + ";" for slot in slots)


def encode(allocation: Allocation, containers: int, vendor: Vendor = DEFAULT) -> str:
    shares = {grant.container.position: grant.shares for grant in allocation}
    return encode_slots([shares.get(position, ()) for position in range(containers)], vendor)


def decode_slots(text: str, vendor: Vendor = DEFAULT) -> list[tuple[Share, ...]]:
    """Every slot, empty ones too. An old partition's name, `GPU-a[1-2]`, counts as its card."""
    slots = []
    for slot in text.split(";"):
        shares = []
        for device in filter(None, map(str.strip, slot.split(":"))):
            found = _DEVICE.fullmatch(device)
            if not found or (not found[1] and int(found[2])):
                raise FormatError(
                    f"{vendor.allocated}: {shown(device)} is not <UUID>,{vendor.word},<MiB>,<cores>"
                )
            if found[1]:
                shares.append(Share(found[1], int(found[2]), int(found[3])))
        slots.append(tuple(shares))
    return slots


def decode(text: str, askers: Sequence[Container], vendor: Vendor = DEFAULT) -> Allocation:
    """Pair the filled slots, in order, with the containers that ask for GPUs.

    Positions cannot be trusted: some HAMi releases drop empty slots, and older ones have none
    for init containers.
    """
    filled = [slot for slot in decode_slots(text, vendor) if slot]
    apps = [container for container in askers if container.role is Role.APP]
    for owners in (askers, apps):
        if len(owners) == len(filled):
            return tuple(map(Grant, owners, filled))
    # Whose they are is unknown, so count them as all running at once.
    return tuple(Grant(Container("", position), slot) for position, slot in enumerate(filled))


def read_allocation(
    annotations: Annotations, askers: Sequence[Container], asks: Sequence[Ask], vendor: Vendor
) -> Allocation:
    """A bound pod's, in the model's terms."""
    text = annotations.get(vendor.allocated, "")
    if vendor.is_default:
        found, places = decode(text, askers, vendor), annotations.get(vendor.instances)
        return vendor.with_places(found, places) if places else found
    if vendor.empties_allocated:
        text = max(text, annotations.get(vendor.to_allocate, ""), key=_cards_in)
    by_container, grants = {ask.container: ask for ask in asks}, []
    for container, shares in decode(text, askers, vendor):
        ask = by_container.get(container) or vendor.ask(container, Limits(), annotations)
        grants.append(Grant(container, tuple(vendor.charged(s, ask, annotations) for s in shares)))
    return tuple(grants)


def binding_annotations(
    charge: Charge, cards: Iterable[Card], now: float, vendor: Vendor = DEFAULT
) -> dict[str, str]:
    """`cards` are the node's."""
    pod, seconds, known = charge.pod, str(int(now)), {card.uuid: card for card in cards}
    bound = Bound(
        pod.request, charge.allocation, pod.containers, charge.node, known, int(now * 1e9)
    )
    encoded = _written(bound, vendor)
    return {
        names.ASSIGNED_NODE: charge.node,
        names.ASSIGNED_TIME: seconds,
        **dict.fromkeys(filter(None, (vendor.allocated, vendor.to_allocate)), encoded),
        names.BIND_TIME: seconds,
        names.BIND_PHASE: "allocating",
        **vendor.extras(bound),
    }


def _written(bound: Bound, vendor: Vendor) -> str:
    slots: list[list[tuple[str, str, int, int]]] = [[] for _ in range(bound.containers)]
    for ask, grant in zip(bound.request.asks, bound.allocation, strict=True):
        for share in grant.shares:
            card = bound.cards[share.card]
            word = re.sub("[,:;]", " ", card.model) if vendor.writes_model else vendor.word
            slots[ask.container.position].append(
                (card.uuid, word, *vendor.written(share, ask, card))
            )
    return _joined(slots)


def awaits_plugin(annotations: Annotations, vendor: Vendor = DEFAULT) -> bool:
    """Whether the device plugin has yet to serve a container of a pod that has not started."""
    if annotations.get(names.BIND_PHASE) == "failed":
        return False
    if vendor.flags:
        said = [annotations[key] for key in vendor.flags if key in annotations]
        return bool(said) and "true" not in said
    if vendor.empties_allocated or not (vendor.is_default or vendor.to_allocate):
        return bool(_cards_in(annotations.get(vendor.allocated, "")))
    # The lock is shared with vendors that are not in the table.
    return any(
        key.endswith("-devices-to-allocate") and _cards_in(v) for key, v in annotations.items()
    )


def _cards_in(text: str) -> int:
    return sum(bool(each.strip("; ").partition(",")[0]) for each in text.split(":"))
