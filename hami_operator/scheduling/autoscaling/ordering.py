"""The placeholders that should exist.

An autoscaler cannot tell that a node's cards are full, nor see a pod behind a gate. So the waiting
pods are packed onto imagined nodes, and one placeholder stands for each. A node that is still
starting takes the place of one.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Reach
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import Placeholder, Shape
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Drain
from hami_operator.model.rosters import takes_part
from hami_operator.placement.hosts import admits, has_host_room
from hami_operator.scheduling.autoscaling import wording
from hami_operator.scheduling.autoscaling.errands import Errand, Errands, stamp
from hami_operator.scheduling.autoscaling.occupants import EXPENDABLE_BELOW, is_idle, is_labelled
from hami_operator.scheduling.autoscaling.packing import Cause, Packing, Party, source
from hami_operator.scheduling.autoscaling.shapes import once_started
from hami_operator.scheduling.groups import Run, run_of
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.moving import WAIT_SECONDS, has_movable
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search, mapped, passing

SETTLE_SECONDS = 3
"""By this age a pod has been given victims, if it can have any."""
START_SECONDS = 900
"""The cluster autoscaler gives a node as long to become ready."""
MOST_KINDS, MOST_PODS = 64, 4096
"""Of one namespace. Its others are looked at once these have started."""
MOST_DECOYS = 256

_Item = TypeVar("_Item")
Volumes = Mapping[Hashable, Reach | None]
"""By `volumes_of`. None where we cannot tell which nodes they allow."""


class Order(NamedTuple):
    """One node that pods wait for."""

    placeholder: Placeholder
    pods: tuple[Pod, ...]
    """Empty for a decoy, which only occupies an idle node that would seem to answer another."""
    errand: Errand


@dataclass
class Orders:
    open: list[Order] = field(default_factory=list)
    starting: dict[str, tuple[Pod, ...]] = field(default_factory=dict)
    """The pods that wait for a node that has come, and has no cards yet."""
    unserved: list[tuple[Pod, Cause]] = field(default_factory=list)


class Limits(NamedTuple):
    nodes: int = 32
    priority: int = EXPENDABLE_BELOW
    """Pods below it get no nodes."""


def volumes_of(pod: Pod) -> Hashable:
    # A StatefulSet's next pod has the same name, and perhaps other volumes.
    own = any(each.startswith("pod ") for each in pod.hosts.unmodelled)
    return pod.namespace, pod.hosts.unmodelled, pod.uid if own else ""


def due_volumes(
    pods: Mapping[Hashable, Pod], read_at: Mapping[Hashable, float], before: float
) -> list[Hashable]:
    """Of these keys by `volumes_of`, those read longest ago first, and the namespaces in turn."""
    due = sorted((key for key in pods if read_at[key] < before), key=read_at.__getitem__)
    return _interleaved(due, [pods[key].namespace for key in due])


def candidates(books: Snapshot, planner: Planner, limits: Limits, now: float) -> Search[list[Pod]]:
    """The pods that wait for cards, and have neither room nor victims. In their turn."""
    # Moves come first, since they cost less than a node.
    settled = stamp(now - SETTLE_SECONDS - WAIT_SECONDS * has_movable(books))

    def waits(pod: Pod) -> bool:
        if pod.node or pod.problem or pod.vendor or not (pod.request.asks and takes_part(pod)):
            return False
        reservation = books.reservation_of(pod.uid)
        served = pod.uid in books.charges or (reservation and not isinstance(reservation, Drain))
        return not served and pod.priority >= limits.priority and pod.created <= settled

    pods = yield from passing(waits, books.pods.values())
    turns = yield from mapped(lambda pod: (*planner.entitlement.turn(pod), pod.uid), pods)
    return [books.pods[turn[-1]] for turn in sorted(turns)]


class Ordering:
    """For one snapshot. The planner must be no other's, since it gets to see imagined nodes."""

    def __init__(
        self, books: Snapshot, shapes: Sequence[Shape], planner: Planner, limits: Limits, now: float
    ) -> None:
        self._books, self._shapes, self._planner = books, shapes, planner
        self._limits, self._now = limits, now
        self._orders = Orders()

    def orders(
        self, waiting: Sequence[Pod], volumes: Volumes, asked: Mapping[str, str]
    ) -> Search[Orders]:
        """`waiting` are the `candidates`, and `asked` is as for `Errands`."""
        if not waiting:
            return self._orders
        idle = yield from passing(is_idle, self._books.nodes.values())
        idle.sort(key=lambda book: book.node.name)
        starting = yield from passing(self._is_starting, idle)
        fresh = yield from mapped(lambda book: once_started(book.node), starting)
        errands = Errands(asked, [*(each.node for each in self._shapes), *fresh], self._now)
        packing = yield from self._pack(waiting, volumes, errands)
        self._orders.unserved += ((self._books.pods[u], why) for u, why in packing.causes.items())
        loads: dict[Errand, list[str]] = {}
        for name, load in sorted(packing.loads.items()):
            if not load.seen:
                loads.setdefault(load.errand, []).append(name)
        found: list[Order] = []
        for errand, names in loads.items():
            found += yield from _orders(packing, errand, names)
        found = yield from self._unanswered(found, packing, fresh)
        found = _fairly(found)[: max(0, self._limits.nodes - len(self._orders.starting))]
        self._orders.open = found + (yield from self._decoys(found, packing, idle))
        return self._orders

    def _pack(self, waiting: Sequence[Pod], volumes: Volumes, errands: Errands) -> Search[Packing]:
        pods: dict[str, Pod] = {}
        kinds: dict[str, Counter[Hashable]] = {}

        def take(pod: Pod) -> None:
            reach = volumes.get(volumes_of(pod)) if pod.hosts.unmodelled else ()
            if reach is None or not (hosts := wording.within(pod, reach)):
                if reach is not None or volumes_of(pod) in volumes:
                    cause = Cause.VOLUMES if reach is None else Cause.TOO_LONG
                    self._orders.unserved.append((pod, cause))
                return
            pod, own = replace(pod, hosts=hosts), kinds.setdefault(pod.namespace, Counter())
            kind = likeness(self._books, pod)
            if (kind in own or len(own) < MOST_KINDS) and own.total() < MOST_PODS:
                own[kind] += 1
                pods[pod.uid] = pod

        yield from mapped(take, waiting)
        most, sources = self._limits.nodes, set((yield from mapped(source, pods.values())))
        share = max(1, most // max(1, len(sources)))
        packing = Packing(self._books, self._shapes, self._planner, errands, most, share)
        runs: dict[Run | str, list[Pod]] = {}

        def join(pod: Pod) -> None:
            run = run_of(self._books, pod, self._now) if pod.group else None
            runs.setdefault(run if run and run.needed > 1 else pod.uid, []).append(pod)

        yield from mapped(join, pods.values())
        parties = []
        for run, members in runs.items():
            if isinstance(run, str):
                parties.append(Party(run, members, 1))
            elif not run.refusal:
                yield
                # Members without cards need no GPU node, and the autoscaler understands them.
                cardless = sum(not (m.node or m.request.asks) for m in run.members(self._books))
                parties.append(Party(run.party, members, run.needed - cardless))
        yield from packing.seat(parties)
        return packing

    def _is_starting(self, book: NodeBook) -> bool:
        node = book.node
        if not node.created or node.gpuless or node.foreign or "" not in node.vendors:
            return False
        return bool(node.problem) or (self._is_young(node) and once_started(node) != node)

    def _is_young(self, node: Node) -> bool:
        return node.created >= stamp(self._now - START_SECONDS)

    def _unanswered(
        self, orders: Sequence[Order], packing: Packing, starting: Sequence[Node]
    ) -> Search[list[Order]]:
        """A node that never gets its cards goes on answering the pods that it came for.

        Otherwise a pool with a broken driver would grow for as long as they wait.
        """
        least = {load.pods[0].uid: load.least for load in packing.loads.values()}
        free, left = list(starting), []
        for order in orders:
            wish, first = wording.as_pod(least[order.pods[0].uid]), order.pods[0].created
            for at, node in enumerate(free):
                if not at % 32:
                    yield
                if (node.created >= first or self._is_young(node)) and admits(node, wish):
                    self._orders.starting[free.pop(at).name] = order.pods
                    break
            else:
                left.append(order)
        return left

    def _decoys(
        self, orders: Sequence[Order], packing: Packing, idle: Sequence[NodeBook]
    ) -> Search[list[Order]]:
        """One more for each idle node that is of no use to the pods, or not enough for a group.

        Not for one that came after they did: if that was ours and is useless, so is the next.
        """
        decoys = []
        distinct = {order.placeholder: order for order in reversed(orders)}.values()
        wishes = [(order, wording.as_pod(order.placeholder)) for order in distinct]
        for book in idle:
            yield
            node = book.node
            if node.name in packing.filled or self._is_starting(book) or not node.devices:
                continue
            # No placeholder suits it as it is, so a decoy would bring a real node.
            if is_labelled(book):
                continue
            if node.name in self._books.kept and node.name not in packing.awaited:
                continue
            for order, wish in wishes:
                if (
                    (node.name in packing.awaited or node.created < order.pods[0].created)
                    and order.placeholder.cards <= node.devices - book.devices
                    and has_host_room(book, wish)
                    and admits(node, wish)
                ):
                    decoys.append(order._replace(pods=()))
                    break
        return decoys[:MOST_DECOYS]


def _orders(packing: Packing, errand: Errand, names: Sequence[str]) -> Search[list[Order]]:
    loads = [packing.loads[name] for name in names]
    if likely := [name for name in names if packing.loads[name].is_likely]:
        found = []
        for name in likely:
            found.append(Order((yield from packing.exact(name)), packing.loads[name].pods, errand))
        return found
    # Any one node will show what is on offer. If none comes, the next size has its turn.
    sizes = sorted({load.least[:4] for load in loads})
    size = sizes[max(0, errand.lapses - any(load.shape for load in loads)) % len(sizes)]
    load = next(each for each in loads if each.least[:4] == size)
    return [Order(load.least, load.pods[:1], errand)]


def _fairly(orders: Sequence[Order]) -> list[Order]:
    """Each namespace's first, then each one's second, and so on. Likewise within one, by errand."""
    orders = _interleaved(orders, [order.errand.name for order in orders])
    return _interleaved(orders, [order.pods[0].namespace for order in orders])


def _interleaved(items: Sequence[_Item], keys: Sequence[str]) -> list[_Item]:
    counts, ranks = Counter[str](), []
    for at, key in enumerate(keys):
        counts[key] += 1
        ranks.append((counts[key], at))
    return [items[at] for _, at in sorted(ranks)]
