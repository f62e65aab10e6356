"""What would become of a waiting pod in other books. A remedy is tried here before it is given."""

from collections.abc import Hashable, Iterable, Sequence

from hami_operator.console.status import queue_order
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.fitting import Batch, Fitting, carried_out
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import finish

MOST_WORK = 50_000
"""The pods that are tried ahead of it, times the nodes. Pods of a kind that has failed are free."""


class LongQueueError(Exception):
    """Too many pods go first to tell what they would leave."""


def party(books: Snapshot, pod: Pod) -> tuple[list[Pod], int]:
    """The pods that start with it, itself first, and how many of them must."""
    if not pod.group or not (run := run_of(books, pod)).forming or run.refusal:
        return [pod], 1
    others = (each for each in run.members(books) if not each.node and each.uid != pod.uid)
    return [pod, *others], run.needed


def rivals(books: Snapshot, pod: Pod) -> list[Pod]:
    """The other waiting pods, in their turn."""
    own = {each.uid for each in party(books, pod)[0]}
    waiting = (each for each in books.pods.values() if not each.node and takes_part(each))
    return sorted(
        (each for each in waiting if each.uid not in own and each.uid not in books.seats),
        key=queue_order,
    )


def is_ahead(other: Pod, pod: Pod) -> bool:
    """Of two pods made in the same second, either may be first."""
    return queue_order(other)[:2] <= queue_order(pod)[:2]


def rehearse(books: Snapshot, pod: Pod, first: Sequence[Pod], planner: Planner) -> list[Plan]:
    """The plans of those that go first and get room, then the pod's. Empty if it gets none."""
    books, plans = _in_turn(books, first, planner)
    return [*plans, plan] if (plan := _plan(books, pod, planner)) else []


def how_many(
    books: Snapshot, own: Sequence[Pod], more: Batch, others: Iterable[Pod], planner: Planner
) -> int:
    """Of its own waiting pods, and of those yet to be created, how many get room in their turn."""
    ahead = [
        other
        for other in others
        if (more.count and other.priority >= more.pod.priority)
        or any(is_ahead(other, each) for each in own)
    ]
    queue = sorted([*ahead, *own], key=lambda each: queue_order(each)[:2])
    books, _ = _in_turn(books, queue, planner)
    fitting = Fitting(books, planner)
    made = finish(fitting.placed([more]))[0].seats if more.count else ()
    bound = (pod for each in own if (pod := books.pods.get(each.uid)))
    return len(made) + sum(bool(each.node) or each.uid in fitting.seats for each in bound)


def _in_turn(books: Snapshot, pods: Sequence[Pod], planner: Planner) -> tuple[Snapshot, list[Plan]]:
    plans: list[Plan] = []
    hopeless: set[Hashable] = set()
    for other in pods:
        kind = likeness(books, other, volumes=False), other.group
        if kind in hopeless or books.pods[other.uid].node:
            continue
        if (len(plans) + len(hopeless)) * max(100, len(books.nodes)) >= MOST_WORK:
            raise LongQueueError
        if plan := _plan(books, other, planner):
            plans.append(plan)
            books = finish(carried_out(books, plan))
        else:
            hopeless.add(kind)
    return books, plans


def _plan(books: Snapshot, pod: Pod, planner: Planner) -> Plan | None:
    outcome = foresee(books, pod, planner, hosts(books, pod, planner))
    return outcome if isinstance(outcome, Plan) else None


def without(books: Snapshot, uids: Iterable[str]) -> Snapshot:
    for uid in uids:
        books = books.without_pod(uid)
    return books
