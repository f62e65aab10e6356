"""`status` for people. A large cluster is summed up, unless it is asked for in full."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hami_operator.console import text
from hami_operator.console.holdings import NamespaceTotals, PodShares, QuotaStatus
from hami_operator.console.status import (
    CardStatus,
    Drained,
    ForeignNode,
    MemberStatus,
    NodeStatus,
    Status,
    Waiting,
)
from hami_operator.console.text import bar, counted, percent, sections, size, sizes, table

MOST_CARDS = 32
MOST_ROWS = 10


def render(
    status: Status | MemberStatus, wide: bool, in_full: bool, brief: bool = False
) -> Iterator[str]:
    """`in_full` lists every card, and `wide` also every other row. `brief` is for a low screen."""
    most = None if wide else MOST_ROWS
    if isinstance(status, MemberStatus):
        return _member(status, wide, MOST_ROWS if brief and not wide else None)
    few = status.totals.cards + sum(n.devices for n in status.foreign_nodes) <= MOST_CARDS
    detailed = wide or in_full or (few and not brief)
    return sections(
        _totals(status),
        _largest(status),
        _cards(status.nodes, wide) if detailed else _roomiest(status.nodes),
        _foreign(status.foreign_nodes, detailed),
        _troubles(status, most),
        _namespaces(status.namespaces, most),
        _quotas(status.quotas, most),
        _drains(status.drains, most),
        _queue(status.queue, most),
    )


def _member(status: MemberStatus, wide: bool, most: int | None) -> Iterator[str]:
    return sections(
        _namespaces(status.namespaces, None),
        _pods(status.pods, wide, most),
        _quotas(status.quotas, None),
        _drains(status.drains, most),
        _queue(status.queue, None if wide else MOST_ROWS),
        ["Not shown: what is free, which takes the right to list nodes and all pods."],
    )


def _totals(status: Status) -> list[str]:
    totals = status.totals
    if not totals.nodes:
        none = "No node has registered GPUs. `kubectl hami doctor` says why."
        return [] if status.foreign_nodes else [none]
    memory = totals.memory_allocated_mib, totals.memory_mib
    cores = totals.cores_allocated, totals.cores
    return [
        f"{counted(totals.cards, 'card')} on {counted(totals.nodes, 'node')}, "
        f"{totals.whole_cards_free:,} wholly free",
        f"Memory  {bar(*memory, percent(*memory), 30)} allocated, {sizes(*memory)}",
        f"Cores   {bar(*cores, percent(*cores), 30)} allocated",
    ]


def short_model(model: str) -> str:
    return model.removeprefix("NVIDIA-").removeprefix("NVIDIA ") or "unknown"


def _largest(status: Status) -> list[str]:
    rows = [
        (
            short_model(each.model),
            f"{each.cards:,}",
            f"{each.whole_cards_free:,}",
            f"{counted(each.whole_cards_on_one_node, 'whole card')}, {size(each.memory_mib)} each"
            if each.whole_cards_free
            else f"{size(each.memory_mib)} with {each.cores}% of the cores"
            if each.memory_mib
            else "none",
        )
        for each in status.largest
    ]
    return table(("MODEL", "CARDS", "FREE", "LARGEST REQUEST THAT FITS"), rows) if rows else []


def _bars(cards: Sequence[CardStatus]) -> tuple[str, str]:
    memory = sum(c.memory_allocated_mib for c in cards), sum(c.memory_mib for c in cards)
    cores = sum(c.cores_allocated for c in cards), sum(c.cores for c in cards)
    label = f"{cores[0]}%" if len(cards) == 1 else percent(*cores)
    return bar(*memory, sizes(*memory)), bar(*cores, label)


def _cards(nodes: Sequence[NodeStatus], wide: bool) -> Iterator[str]:
    """Names have lines of their own, since those of nodes and pods can fill one."""
    cards = [card for node in nodes for card in node.cards]
    if not cards:
        return
    rows = (
        (
            card.index,
            short_model(card.model),
            *_bars([card]),
            f"{card.slots_allocated}/{card.slots}",
            *([card.uuid] if wide else []),
            "" if card.state == "ready" else text.paint(card.state, "red"),
        )
        for card in cards
    )
    header = ("#", "MODEL", "MEMORY", "CORES", "SLOTS", *(["UUID"] if wide else []), "")
    lines = iter(table(header, rows, "  "))
    yield next(lines)
    for node in nodes:
        yield text.paint(node.name, bold=True)
        for card in node.cards:
            yield next(lines)
            for pod in card.pods:
                yield f"     {size(pod.memory_mib):>8} {pod.cores:>3}%  {pod.namespace}/{pod.name}"


def _roomiest(nodes: Sequence[NodeStatus]) -> Iterator[str]:
    if not nodes:
        return

    def room(node: NodeStatus) -> tuple[int, int]:
        return -node.whole_free, -sum(card.offer_memory_mib for card in node.cards)

    shown = sorted(nodes, key=room)[:MOST_ROWS] if len(nodes) > 2 * MOST_ROWS else nodes
    rows = ((n.name, f"{n.whole_free}/{len(n.cards)}", *_bars(n.cards)) for n in shown)
    yield from table(("NODE", "FREE", "MEMORY", "CORES"), rows)
    if len(shown) < len(nodes):
        yield f"These {len(shown)} of {len(nodes):,} nodes have the most room."
    yield "For cards and their pods, name a node or add -o wide."


def _foreign(nodes: Sequence[ForeignNode], detailed: bool) -> Iterator[str]:
    if not nodes:
        return
    yield (
        f"Under NVIDIA's own plugin: {counted(sum(n.devices for n in nodes), 'GPU')} on "
        f"{counted(len(nodes), 'node')}, {sum(n.devices_free for n in nodes):,} free"
    )
    shown = nodes if detailed else sorted(nodes, key=lambda n: -n.devices_free)[:MOST_ROWS]
    rows = ((n.name, f"{n.devices_free}/{n.devices}", short_model(n.model)) for n in shown)
    lines = iter(table(("NODE", "FREE", "MODEL"), rows))
    yield next(lines)
    for node, line in zip(shown, lines, strict=True):
        yield line
        for pod in node.pods if detailed else ():
            yield f"     {counted(pod.cards, 'GPU'):>8}  {pod.namespace}/{pod.name}"
    yield from _left_out(len(nodes), len(shown))


def _troubles(status: Status, most: int | None) -> Iterator[str]:
    troubles: dict[str, list[str]] = {}
    nodes: list[NodeStatus | ForeignNode] = [*status.nodes, *status.foreign_nodes]
    for node in nodes:
        if node.problem:
            troubles.setdefault(node.problem, []).append(node.name)
        for card in node.cards if isinstance(node, NodeStatus) else ():
            if card.state != "ready":
                troubles.setdefault(card.state, []).append(f"{node.name} card {card.index}")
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
        return -each.memory_allocated_mib, -each.cards_allocated, -each.pods_waiting

    rows = [
        (
            each.namespace,
            f"{each.pods:,}",
            f"{each.cards_allocated:,}",
            text.rounded(each.memory_allocated_mib),
            f"{each.cores_allocated:,}",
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
            rows.append((pod.name, pod.node, count, size(memory), f"{cores}%", uuid))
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
