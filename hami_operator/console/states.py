"""What state a node, a card or a waiting pod is in, as every command tells it."""

from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.model.cards import Card
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason
from hami_operator.placement.foreign import misrouted

STATE_TAINTS = "node.kubernetes.io/"
"""These tell a node's state, and are nothing that a pod should be made to tolerate."""


def has_gpus(book: NodeBook) -> bool:
    problem = book.node.problem
    return (
        bool(book.node.devices and not book.node.foreign)
        or not problem
        or problem.reason is not Reason.UNREGISTERED
    )


def card_state(card: Card) -> str:
    if card.partitioned:
        return "mig"
    return "unhealthy" if not card.healthy else "cordoned" if card.cordoned else "ready"


def is_queued(pod: Pod) -> bool:
    return not pod.node and not pod.terminating and (pod.ours or bool(pod.request.asks))


def queue_order(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.key


def astray(survey: Survey) -> set[str]:
    """The UIDs of the pods that name the wrong scheduler.

    Another is right for a pod that can run under the vendor's own plugin. Without the nodes, any
    plain request may be one.
    """
    found = misrouted(survey.books)
    return {pod.uid for pod in found if not (survey.namespace and pod.request.plain)}


def waiting_reason(pod: Pod, complaint: str, is_astray: bool) -> str:
    if is_astray:
        return "WrongScheduler"
    if pod.gated:
        return "SchedulingGated"
    return str(recorded_reason(complaint) or ("Unschedulable" if complaint else "NotYetTried"))
