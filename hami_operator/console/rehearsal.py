"""What would become of a waiting pod in other books. A remedy is tried here before it is given."""

from collections.abc import Hashable, Iterable, Sequence

from hami_operator.console.states import queue_order
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.fitting import Batch, Fitting, carried_out, newest, reclaimed
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.lineup import Lineup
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


def may_be_ahead(books: Snapshot, other: Pod, pod: Pod) -> bool:
    """Between queues it depends on what each has got by then."""
    apart = books.tree.path(other.namespace) != books.tree.path(pod.namespace)
    return apart or queue_order(other)[:2] <= queue_order(pod)[:2]


def rehearse(
    books: Snapshot, pod: Pod, others: Sequence[Pod], planner: Planner, last: bool = False
) -> list[Plan]:
    """The plans of the others that go first and get room, then the pod's. Empty if it gets none.

    Of two pods made in the same second, either may be first. With `last`, all the others are.
    """
    books, plans = _in_turn(books, others, planner, None if last else pod)
    if not (plan := _plan(books, pod, planner)):
        return []
    if reclaimed(books, pod, plan.victims):
        # A pod of its queue that outranks it may take the room, though too large to reclaim it.
        above = [each for each in others if planner.entitlement.outranks(books, each, pod)]
        freed = without(books, (each.pod.uid for each in plan.victims))
        if above and not _plan(_in_turn(freed, above, planner)[0], pod, planner):
            return []
    return [*plans, plan]


def how_many(
    books: Snapshot, own: Sequence[Pod], more: Batch, others: Iterable[Pod], planner: Planner
) -> int:
    """Of its own waiting pods, and of those yet to be created, how many get room in their turn."""
    ahead = [
        other
        for other in others
        if (more.count and may_be_ahead(books, other, newest(more.pod)))
        or any(may_be_ahead(books, other, each) for each in own)
    ]
    queue = sorted([*ahead, *own], key=lambda each: queue_order(each)[:2])
    books, _ = _in_turn(books, queue, planner)
    fitting = Fitting(books, planner)
    made = finish(fitting.placed([more]))[0].seats if more.count else ()
    bound = (pod for each in own if (pod := books.pods.get(each.uid)))
    return len(made) + sum(bool(each.node) or each.uid in fitting.seats for each in bound)


def _in_turn(
    books: Snapshot, pods: Sequence[Pod], planner: Planner, until: Pod | None = None
) -> tuple[Snapshot, list[Plan]]:
    plans: list[Plan] = []
    hopeless: set[Hashable] = set()

    def kind(pod: Pod) -> Hashable:
        return likeness(books, pod, volumes=False), pod.group

    def wants(pod: Pod) -> bool:
        # One that has been placed may have been evicted since.
        return pod.uid in books.pods and not (books.pods[pod.uid].node or kind(pod) in hopeless)

    lineup = Lineup(books, pods, planner.entitlement)
    while other := lineup.pop(books, wants, until):
        if (len(plans) + len(hopeless)) * max(100, len(books.nodes)) >= MOST_WORK:
            raise LongQueueError
        if plan := _plan(books, other, planner):
            plans.append(plan)
            books = finish(carried_out(books, plan))
        else:
            hopeless.add(kind(other))
    return books, plans


def _plan(books: Snapshot, pod: Pod, planner: Planner) -> Plan | None:
    outcome = foresee(books, pod, planner, hosts(books, pod, planner))
    return outcome if isinstance(outcome, Plan) else None


def without(books: Snapshot, uids: Iterable[str]) -> Snapshot:
    for uid in uids:
        books = books.without_pod(uid)
    return books
