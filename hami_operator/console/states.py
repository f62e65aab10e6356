"""What state a node, a card or a waiting pod is in, as every command tells it."""

from dataclasses import replace

from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.accepting import cards_of
from hami_operator.placement.foreign import are_served_without_us, misrouted
from hami_operator.placement.quota import all_cards
from hami_operator.vendors import Vendor

STATE_TAINTS = "node.kubernetes.io/"
"""These tell a node's state, and are nothing that a pod should be made to tolerate."""


def has_gpus(book: NodeBook) -> bool:
    problem = book.node.problem
    return (
        bool(book.node.devices and not book.node.foreign)
        or not problem
        or problem.reason is not Reason.UNREGISTERED
    )


def with_stock_plugins(books: Snapshot) -> Snapshot:
    """Nodes that only their pods show to be under the vendor's own plugin become foreign."""
    for vendor in {book.node.vendors[0] for book in books.nodes.values() if book.node.unclaimed}:
        theirs = [book for book in books.nodes.values() if cards_of(book.node, vendor)]
        if any(pod.ours and pod.vendor == vendor for pod in books.pods.values()):
            continue
        for book in theirs if are_served_without_us(theirs, vendor) else ():
            node, bare = book.node, Refusal(Reason.UNREGISTERED)
            if node.vendors == (vendor,):
                devices = min(node.devices, len(node.cards))
                node = replace(node, cards=(), devices=devices, problem=bare, foreign=True)
                books = books.with_node(node)
    return books


def card_state(card: Card) -> str:
    if card.partitioned:
        return "mig"
    return "unhealthy" if not card.healthy else "cordoned" if card.cordoned else "ready"


def absent_mode(books: Snapshot, pod: Pod, vendor: Vendor) -> str:
    """The cause and the remedy, if it asks for MIG and no card is in that mode."""
    mode = vendor.partitioned_mode
    if pod.request.selector.modes != (mode,) or any(card.mode == mode for card in all_cards(books)):
        return ""
    return (
        f"{vendor.use_modes} is {mode}, and the cluster has no card in {mode.upper()} mode; remove "
        "the annotation, or turn that mode on as in docs/mig.md"
    )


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
