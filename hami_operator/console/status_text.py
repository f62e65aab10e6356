"""`status` for people. A large cluster is summed up, unless it is asked for in full."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from hami_operator.console import text, units
from hami_operator.console.holdings import NamespaceTotals, PodShares, QuotaStatus
from hami_operator.console.status import (
    CardStatus,
    Drained,
    ForeignNode,
    Largest,
    MemberStatus,
    NodeStatus,
    Status,
    Tenant,
    Totals,
    VendorStatus,
    Waiting,
)
from hami_operator.console.text import bar, counted, percent, sections, size, sizes, table
from hami_operator.model.cards import WHOLE
from hami_operator.vendors import Vendor, Vendors

MOST_CARDS = 32
MOST_ROWS = 10
_NO_PROFILES = "in MIG mode, and it lists no profiles"


def render(
    status: Status | MemberStatus, vendors: Vendors, wide: bool, in_full: bool, brief: bool = False
) -> Iterator[str]:
    """`in_full` lists every card, and `wide` also every other row. `brief` is for a low screen."""
    most = None if wide else MOST_ROWS
    if isinstance(status, MemberStatus):
        return _member(status, vendors, wide, MOST_ROWS if brief and not wide else None)
    cards = sum(len(node.cards) for node in status.nodes)
    few = cards + sum(n.devices for n in status.foreign_nodes) <= MOST_CARDS
    detailed = wide or in_full or (few and not brief)

    def of(vendor: Vendor, totals: Totals | None) -> list[Iterable[str]]:
        nodes = [own for node in status.nodes if (own := node.of(vendor.key)).cards]
        nodes = nodes if status.vendors else status.nodes
        return [
            _totals(totals, vendor),
            _largest([each for each in status.largest if each.vendor == vendor.key]),
            _cards(nodes, wide) if detailed else _roomiest(nodes),
            _foreign([n for n in status.foreign_nodes if n.vendor == vendor.key], vendor, detailed),
        ]

    none = ["No node has registered GPUs. `kubectl hami doctor` says why."]
    head = [none * (not status.nodes and not status.foreign_nodes)]
    cards_part = of(vendors.default, status.totals)
    held = [_namespaces(status.namespaces, most), _quotas(status.quotas, most)]
    waiting = _drains(status.drains, most), _queue(status.queue, most)
    others = {each.vendor: each for each in status.vendors}
    if not (keys := {*others, *(node.vendor for node in status.foreign_nodes)} - {""}):
        return sections(*head, *cards_part, _troubles(status, most), *held, *waiting)
    held[0] = _namespaces(_in_use(status.namespaces), most)
    parts = [_titled(vendors.default, *cards_part, *held)]
    for vendor in (row for row in vendors if row.key in keys):
        other = others.get(vendor.key)
        tenancy = _tenancy(other, most) if other else ()
        parts.append(_titled(vendor, *of(vendor, other.totals if other else None), *tenancy))
    return sections(*head, *parts, _troubles(status, most), *waiting)


def _member(status: MemberStatus, vendors: Vendors, wide: bool, most: int | None) -> Iterator[str]:
    def pods(vendor: str) -> list[str]:
        return _pods([pod for pod in status.pods if pod.vendor == vendor], wide, most)

    own = _in_use(status.namespaces) if status.vendors else status.namespaces
    parts = [_namespaces(own, None), pods(""), _quotas(status.quotas, None)]
    if status.vendors:
        parts = [_titled(vendors.default, *parts)]
    for each in status.vendors:
        namespaces, quotas = _tenancy(each, None)
        parts.append(_titled(vendors[each.vendor], namespaces, pods(each.vendor), quotas))
    return sections(
        *parts,
        _drains(status.drains, most),
        _queue(status.queue, None if wide else MOST_ROWS),
        ["Not shown: what is free, which takes the right to list nodes and all pods."],
    )


def _titled(vendor: Vendor, *parts: Iterable[str]) -> list[str]:
    lines = list(sections(*parts))
    return [text.heading(units.title(vendor)), *lines] if lines else []


def _in_use(totals: Sequence[NamespaceTotals]) -> list[NamespaceTotals]:
    return [each for each in totals if each.pods or each.pods_waiting]


def _tenancy(other: VendorStatus, most: int | None) -> tuple[list[str], list[str]]:
    quotas = sorted(other.quotas, key=lambda each: -each.allocated / max(1, each.limit))
    rows = [
        (
            f"{each.namespace}/{each.name}",
            each.resource,
            bar(each.allocated, each.limit, f"{each.allocated}/{each.limit}", 5),
        )
        for each in quotas[:most]
    ]
    limits = table(("QUOTA", "RESOURCE", "USED"), rows) if rows else []
    return _namespaces(other.namespaces, most), limits + _left_out(len(quotas), most)


def _totals(totals: Totals | None, vendor: Vendor) -> Iterator[str]:
    if not (totals and totals.nodes):
        return
    yield (
        f"{counted(totals.cards, 'card')} on {counted(totals.nodes, 'node')}, "
        f"{totals.whole_cards_free:,} wholly free"
    )
    if totals.memory_mib is not None:
        memory = totals.memory_allocated_mib or 0, totals.memory_mib
        yield f"Memory  {bar(*memory, percent(*memory), 30)} allocated, {sizes(*memory)}"
    if totals.cores is not None:
        cores = totals.cores_allocated or 0, totals.cores
        yield f"Cores   {bar(*cores, percent(*cores), 30)} allocated"
    if vendor.memory_unit != 1:
        yield f"{vendor.memory} counts units of {size(vendor.memory_unit)}."
    if vendor.whole_cores != WHOLE:
        yield f"A card has {vendor.whole_cores} of {vendor.cores}."


def short_model(model: str) -> str:
    return model.removeprefix("NVIDIA-").removeprefix("NVIDIA ") or "unknown"


def _largest(largest: Sequence[Largest]) -> list[str]:
    rows = [
        (short_model(each.model), f"{each.cards:,}", f"{each.whole_cards_free:,}", _request(each))
        for each in largest
    ]
    return table(("MODEL", "CARDS", "FREE", "LARGEST REQUEST THAT FITS"), rows) if rows else []


def _request(each: Largest) -> str:
    memory = size(each.memory_mib) if each.memory_mib else ""
    if each.whole_cards_on_one_node:
        whole = counted(each.whole_cards_on_one_node, "whole card")
        return f"{whole}, {memory} each" if memory else whole
    cores = f"{each.cores}% of the cores" if each.cores or (memory and not each.vendor) else ""
    if each.memory_mib is each.cores is None:
        return "no whole card"
    return " with ".join(filter(None, (memory, cores))) or "none"


def _bars(cards: Sequence[CardStatus]) -> dict[str, str]:
    """By column. Cards that are shared only by count have neither."""
    found: dict[str, str] = {}
    if not cards or cards[0].memory_mib is not None:
        memory = (
            sum(c.memory_allocated_mib or 0 for c in cards),
            sum(c.memory_mib or 0 for c in cards),
        )
        found["MEMORY"] = bar(*memory, sizes(*memory))
    if not cards or cards[0].cores is not None:
        cores = sum(c.cores_allocated or 0 for c in cards), sum(c.cores or 0 for c in cards)
        is_exact = len(cards) == 1 and not cards[0].profiles
        found["CORES"] = bar(*cores, f"{cores[0]}%" if is_exact else percent(*cores))
    return found


def _cards(nodes: Sequence[NodeStatus], wide: bool) -> Iterator[str]:
    """Names have lines of their own, since those of nodes and pods can fill one."""
    cards = [card for node in nodes for card in node.cards]
    if not cards:
        return
    rows = (
        (
            card.index,
            short_model(card.model),
            *_bars([card]).values(),
            f"{card.slots_allocated}/{card.slots}",
            *([card.uuid] if wide else []),
            "" if card.state == "ready" else text.paint(card.state, "red"),
        )
        for card in cards
    )
    header = ("#", "MODEL", *_bars(cards[:1]), "SLOTS", *(["UUID"] if wide else []), "")
    lines = iter(table(header, rows, "  "))
    yield next(lines)
    for node in nodes:
        yield text.paint(node.name, bold=True)
        for card in node.cards:
            yield next(lines)
            yield from _instances(card) if card.profiles else map(_tenant, card.pods)


def _tenant(pod: Tenant) -> str:
    memory = "" if pod.memory_mib is None else f"{size(pod.memory_mib):>8} "
    cores = "" if pod.cores is None else f"{pod.cores:>3}% "
    return f"     {memory}{cores} {pod.namespace}/{pod.name}"


def _instances(card: CardStatus) -> Iterator[str]:
    for each in card.instances:
        place = f" at {each.place}" if each.place else ""
        what = f"{each.profile or size(each.memory_mib):>8}{place}"
        yield f"     {what}  {each.namespace}/{each.name}"
    if free := [f"{count} of {name}" for name, count in card.profiles.items() if count]:
        yield from text.wrapped(", or ".join(free), "      Room for ")


def _roomiest(nodes: Sequence[NodeStatus]) -> Iterator[str]:
    if not nodes:
        return

    def room(node: NodeStatus) -> tuple[int, int]:
        return -node.whole_free, -sum(card.offer_memory_mib or 0 for card in node.cards)

    shown = sorted(nodes, key=room)[:MOST_ROWS] if len(nodes) > 2 * MOST_ROWS else nodes
    rows = ((n.name, f"{n.whole_free}/{len(n.cards)}", *_bars(n.cards).values()) for n in shown)
    yield from table(("NODE", "FREE", *_bars(nodes[0].cards)), rows)
    if len(shown) < len(nodes):
        yield f"These {len(shown)} of {len(nodes):,} nodes have the most room."
    yield "For cards and their pods, name a node or add -o wide."


def _foreign(nodes: Sequence[ForeignNode], vendor: Vendor, detailed: bool) -> Iterator[str]:
    if not nodes:
        return
    noun = "GPU" if vendor.is_default else "card"
    yield (
        f"Under {vendor.maker}'s own plugin: {counted(sum(n.devices for n in nodes), noun)} on "
        f"{counted(len(nodes), 'node')}, {sum(n.devices_free for n in nodes):,} free"
    )
    shown = nodes if detailed else sorted(nodes, key=lambda n: -n.devices_free)[:MOST_ROWS]
    rows = ((n.name, f"{n.devices_free}/{n.devices}", short_model(n.model)) for n in shown)
    lines = iter(table(("NODE", "FREE", "MODEL"), rows))
    yield next(lines)
    for node, line in zip(shown, lines, strict=True):
        yield line
        for pod in node.pods if detailed else ():
            yield f"     {counted(pod.cards, noun):>8}  {pod.namespace}/{pod.name}"
    yield from _left_out(len(nodes), len(shown))


def _troubles(status: Status, most: int | None) -> Iterator[str]:
    troubles: dict[str, list[str]] = {}
    nodes: list[NodeStatus | ForeignNode] = [*status.nodes, *status.foreign_nodes]
    for node in nodes:
        if node.problem:
            troubles.setdefault(node.problem, []).append(node.name)
        for card in node.cards if isinstance(node, NodeStatus) else ():
            if card.state != "ready":
                maker = f" ({card.vendor})" * bool(card.vendor)
                state = _NO_PROFILES if card.state == "mig" else card.state
                troubles.setdefault(state, []).append(f"{node.name} card {card.index}{maker}")
    if troubles:
        yield text.paint("TAKING NO NEW PODS", bold=True)
    for trouble, places in list(troubles.items())[:most]:
        yield from text.wrapped(
            f"{text.some(places, 3 if most else len(places))}: {trouble}", "", "  "
        )
    yield from _left_out(len(troubles), most)


def _left_out(count: int, most: int | None) -> list[str]:
    return [f"... and {count - most:,} more (-o wide)"] if most and count > most else []


def _namespaces(totals: Sequence[NamespaceTotals], most: int | None) -> list[str]:
    def weight(each: NamespaceTotals) -> tuple[int, int, int]:
        return -(each.memory_allocated_mib or 0), -each.cards_allocated, -each.pods_waiting

    rows = [
        (
            each.namespace,
            f"{each.pods:,}",
            f"{each.cards_allocated:,}",
            "-" if each.memory_allocated_mib is None else text.rounded(each.memory_allocated_mib),
            "-" if each.cores_allocated is None else f"{each.cores_allocated:,}",
            f"{each.pods_waiting:,}",
        )
        for each in sorted(totals, key=weight)[:most]
    ]
    header = ("NAMESPACE", "PODS", "CARDS", "MEMORY", "CORES", "WAITING")
    return table(header, rows) + _left_out(len(totals), most) if rows else []


def _pods(pods: Sequence[PodShares], wide: bool, most: int | None) -> list[str]:
    rows: list[tuple[object, ...]] = []
    for pod in pods[:most]:
        # One row for the shares that are alike, so that a pod's eight cards take one line.
        alike = Counter((s.memory_mib, s.cores, s.uuid if wide else "") for s in pod.shares)
        for (memory, cores, uuid), count in alike.items():
            amounts = "-" if memory is None else size(memory), "-" if cores is None else f"{cores}%"
            rows.append((pod.name, pod.node, count, *amounts, uuid))
        if not alike:
            rows.append((pod.name, pod.node, pod.cards, "-", "-", ""))
    header = ("POD", "NODE", "CARDS", "MEMORY EACH", "CORES EACH", "UUID" if wide else "")
    return table(header, rows) + _left_out(len(pods), most) if rows else []


def _quotas(quotas: Sequence[QuotaStatus], most: int | None) -> list[str]:
    def sides(quota: QuotaStatus) -> tuple[tuple[int, int | None], ...]:
        return (
            (quota.memory_allocated_mib, quota.memory_mib),
            (quota.cores_allocated, quota.cores),
            (quota.cards_allocated, quota.cards),
        )

    def fullness(quota: QuotaStatus) -> float:
        return max(used / limit if limit else float(limit == 0) for used, limit in sides(quota))

    def row(quota: QuotaStatus) -> list[str]:
        labels = (sizes, "{}/{}".format, "{}/{}".format)
        return [f"{quota.namespace}/{quota.name}"] + [
            "no limit" if limit is None else bar(used, limit, label(used, limit), 5)
            for (used, limit), label in zip(sides(quota), labels, strict=True)
        ]

    rows = [row(quota) for quota in sorted(quotas, key=fullness, reverse=True)[:most]]
    header = ("QUOTA", "MEMORY", "CORES", "CARDS")
    return table(header, rows) + _left_out(len(quotas), most) if rows else []


def _drains(drains: Sequence[Drained], most: int | None) -> list[str]:
    rows = [
        (
            f"{each.namespace}/{each.name}",
            each.node,
            each.cards,
            "-" if each.awaited is None else each.awaited,
        )
        for each in drains[:most]
    ]
    header = ("ROOM KEPT FOR", "NODE", "CARDS", "PODS TO END")
    return table(header, rows) + _left_out(len(drains), most) if rows else []


def _queue(queue: Sequence[Waiting], most: int | None) -> Iterator[str]:
    if not queue:
        yield "No pod waits for GPUs."
        return
    rows = (
        (f"{each.namespace}/{each.name}", each.priority, text.age(each.seconds), each.reason)
        for each in queue[:most]
    )
    yield from table(("WAITING", "PRIORITY", "AGE", "REASON"), rows)
    if more := _left_out(len(queue), most):
        reasons = Counter(each.reason for each in queue).most_common()
        yield from more
        yield from text.wrapped(", ".join(f"{n:,} {reason}" for reason, n in reasons), "In all: ")
    if outside := sum(each.outside for each in queue):
        yield f"Outside kube-scheduler until their turn: {counted(outside, 'pod')}"
    yield f"Next: kubectl hami why -n {queue[0].namespace} {queue[0].name}"
