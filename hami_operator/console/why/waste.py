"""What moves and idleness add to the answer for a pod that has no room."""

from dataclasses import replace

from hami_operator.console import berths
from hami_operator.console.moves import MoveFinder, has_movers, moves_of
from hami_operator.console.obstacles import NO_NODE_AT_FAULT, Exclusion
from hami_operator.console.rehearsal import LongQueueError, may_be_ahead, rehearse, rivals
from hami_operator.console.remedies import Remedy, kubectl
from hami_operator.console.surveys import Survey
from hami_operator.console.text import counted, some
from hami_operator.console.why.causes import with_sentence
from hami_operator.console.why.explanations import Explanation
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import ANYONE
from hami_operator.scheduling.fitting import newest
from hami_operator.scheduling.planner import Planner

_MEEK = (
    "It replaces a pod that was evicted as idle, so it waits for free room and evicts nobody, "
    "whatever its priority"
)
_UNASKED = (
    "Pods that are marked movable can make way, and the operator will move them unasked, as fast "
    "as moves_per_minute allows"
)
_BEHIND = ", unless pods ahead of it need that room"


def with_berths(known: Explanation, pod: Pod, survey: Survey, planner: Planner) -> Explanation:
    bare = berths.without_berths(survey.books)
    if bare is survey.books or not (plans := rehearse(bare, pod, (), planner)):
        return known
    held = berths.in_the_way(survey.books, plans[0])
    names = sorted({each.node for each in held} & {each.node for each in plans[0].seats})
    nodes = [Exclusion("room is kept for a replacement", names)] + [
        replace(each, places=[name for name in each.places if name not in names])
        for each in known.obstacles.nodes
    ]
    found = replace(known.obstacles, nodes=[each for each in nodes if each.places])
    message = berths.kept_words(survey, held)
    return replace(known, reason=Reason.KEPT, message=message, obstacles=found)


def with_moves(
    known: Explanation, refusal: Refusal, pod: Pod, survey: Survey, finder: MoveFinder
) -> Explanation:
    books = survey.books
    if refusal.reason in NO_NODE_AT_FAULT or not has_movers(books, ANYONE):
        return known
    plan, _, unasked = finder.best(books, pod)
    if not plan and finder.unsafe:
        return _with_unsafe(known, pod, books, finder)
    if not (plan and plan.victims) or finder.taker(books, pod, plan):
        return known
    if unasked:
        is_behind = any(may_be_ahead(books, each, pod) for each in rivals(books, pod))
        known = with_sentence(known, _UNASKED + _BEHIND * is_behind)
        known = replace(known, moves=moves_of(books, unasked, survey.vendors))
    whom = some(sorted(each.pod.key for each in plan.victims))
    advice = f"move {counted(len(plan.victims), 'pod')} now, at the cost of a restart ({whom})"
    # kubectl takes no flag before a plugin's name.
    command = f"kubectl hami defrag -n {pod.namespace} {pod.name} --apply"
    return _with_remedy(known, Remedy(advice, [command]))


def _with_unsafe(known: Explanation, pod: Pod, books: Snapshot, finder: MoveFinder) -> Explanation:
    plan = finder.search(books, pod, wary=False).plan
    for moved in sorted((each.pod for each in plan.victims) if plan else (), key=lambda p: p.key):
        if words := finder.unsafe.get(moved.uid):
            return with_sentence(known, f"Moves would make room, but pod {moved.key} {words}")
    return known


def with_meekness(known: Explanation, pod: Pod) -> Explanation:
    return with_sentence(known, _MEEK) if pod.meek else known


def with_rights_back(
    known: Explanation, pod: Pod, books: Snapshot, planner: Planner
) -> Explanation:
    """A Job might count the deletion as its last failure."""
    if not (pod.meek and pod.remade):
        return known
    again = newest(replace(pod, meek=False))
    books = books.without_pod(pod.uid).with_pod(again)
    try:
        if not rehearse(books, again, rivals(books, again), planner, last=True):
            return known
    except LongQueueError:
        return known
    advice = "delete it, as the pod that its controller makes next may evict again"
    return _with_remedy(known, Remedy(advice, [kubectl(pod.namespace, "delete", "pod", pod.name)]))


def _with_remedy(known: Explanation, remedy: Remedy) -> Explanation:
    remedies = [*known.obstacles.remedies, remedy]
    return replace(known, obstacles=replace(known.obstacles, remedies=remedies))
