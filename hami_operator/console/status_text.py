"""`status` for people. A large cluster is summed up, unless it is asked for in full."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hami_operator.console import text
from hami_operator.console.status import CardStatus, NodeStatus, QuotaStatus, Status, Waiting
from hami_operator.console.text import bar, counted, percent, sections, size, sizes, table

MOST_CARDS = 32
MOST_ROWS = 10


def render(status: Status, wide: bool, in_full: bool) -> Iterator[str]:
    """`in_full` lists every card, and `wide` also every quota and waiting pod."""
    most = None if wide else MOST_ROWS
    detailed = wide or in_full or status.totals.cards <= MOST_CARDS
    return sections(
        _totals(status),
        _largest(status),
        _cards(status.nodes, wide) if detailed else _roomiest(status.nodes),
        _troubles(status.nodes, most),
        _quotas(status.quotas, most),
        _queue(status.queue, most),
    )


def _totals(status: Status) -> list[str]:
    totals = status.totals
    if not totals.nodes:
        return ["No node has registered GPUs. `kubectl hami doctor` says why."]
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
    def room(node: NodeStatus) -> tuple[int, int]:
        return -node.whole_free, -sum(card.offer_memory_mib for card in node.cards)

    shown = sorted(nodes, key=room)[:MOST_ROWS] if len(nodes) > 2 * MOST_ROWS else nodes
    rows = ((n.name, f"{n.whole_free}/{len(n.cards)}", *_bars(n.cards)) for n in shown)
    yield from table(("NODE", "FREE", "MEMORY", "CORES"), rows)
    if len(shown) < len(nodes):
        yield f"These {len(shown)} of {len(nodes):,} nodes have the most room."
    yield "For cards and their pods, name a node or add -o wide."


def _troubles(nodes: Sequence[NodeStatus], most: int | None) -> Iterator[str]:
    troubles: dict[str, list[str]] = {}
    for node in nodes:
        if node.problem:
            troubles.setdefault(node.problem, []).append(node.name)
        for card in node.cards:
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


def _quotas(quotas: Sequence[QuotaStatus], most: int | None) -> list[str]:
    def fullness(quota: QuotaStatus) -> float:
        pairs = (quota.memory_allocated_mib, quota.memory_mib), (quota.cores_allocated, quota.cores)
        return max(used / limit if limit else float(limit == 0) for used, limit in pairs)

    rows = [
        (
            f"{quota.namespace}/{quota.name}",
            "no limit"
            if quota.memory_mib is None
            else bar(memory, quota.memory_mib, sizes(memory, quota.memory_mib)),
            "no limit"
            if quota.cores is None
            else bar(cores, quota.cores, f"{cores}/{quota.cores}"),
        )
        for quota in sorted(quotas, key=fullness, reverse=True)[:most]
        for memory, cores in [(quota.memory_allocated_mib, quota.cores_allocated)]
    ]
    return table(("QUOTA", "MEMORY", "CORES"), rows) + _left_out(len(quotas), most) if rows else []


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
    yield f"Next: kubectl hami why -n {queue[0].namespace} {queue[0].name}"
