"""Which container an Allocate call is for, and whether it may have its share.

The call names no pod. But the kubelet admits one pod at a time, container by container in the
pod's order, and lists a pod from the moment that its admission begins. So the call is for the
first unserved container of the one listed pod that has any. Pods that are bound, but that the
kubelet has not reached, are not listed, which is why no lock is needed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from hami_operator.agent.regions import MOST_DEVICES
from hami_operator.formats import Json, names, pods
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.quantities import quantity
from hami_operator.model.allocations import Share
from hami_operator.model.cards import Card
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Role
from hami_operator.vendors.nvidia import NVIDIA

Admitted = Mapping[tuple[str, str], Set[str]]
"""The kubelet's pods by namespace and name, each with its containers that have GPU devices.

Init containers, other than sidecars, are never among them.
"""
Served = Set[tuple[str, str]]
"""Containers by pod UID and name."""

USUAL = Defaults()


class RefusedError(Exception):
    """The kubelet rejects the pod, and puts this message into its status."""

    outcome = "refused"


class AmbiguousError(RefusedError):
    """It may pass: a pod that has just ended looks unserved until its status is written."""

    outcome = "ambiguous"


class Waiting(NamedTuple):
    pod: Json
    container: Json
    cards: int

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    def __str__(self) -> str:
        return f"container {self.container['name']} of pod {'/'.join(key(self.pod))}"


def next_unserved(
    pod: Json, listed: Set[str], served: Served, defaults: Defaults = USUAL
) -> Waiting | None:
    first = None
    for container, body in containers(pod["spec"]):
        if container.name in listed and first and first[0] is Role.INIT:
            first = None  # The kubelet is past it.
        cards = int(quantity(resources(body).get(defaults.vendor.count, 0)))
        if container.role is Role.INIT:
            done = (pod["metadata"]["uid"], container.name) in served
        else:
            done = container.name in listed
        if cards and not done and not first:
            first = container.role, Waiting(pod, body, cards)
    return first[1] if first else None


def unserved(
    bodies: Iterable[Json], admitted: Admitted, served: Served, defaults: Defaults = USUAL
) -> list[Waiting]:
    return [
        waiting
        for body in bodies
        if key(body) in admitted
        and not pods.is_finished(body)
        and (waiting := next_unserved(body, admitted[key(body)], served, defaults))
    ]


def identify(
    bodies: Iterable[Json],
    admitted: Admitted,
    served: Served,
    cards: int,
    defaults: Defaults = USUAL,
) -> Waiting:
    """`bodies` are the node's pods, read after `admitted` so that none is older than it."""
    found = [each for each in unserved(bodies, admitted, served, defaults) if each.cards == cards]
    if len(found) > 1:
        raise AmbiguousError(
            f"cannot tell whether this is {' or '.join(map(str, found[:5]))}, and will not guess; "
            "create this pod again, and if another of these is running, that one too"
        )
    if not found:
        raise RefusedError(
            f"no pod that the API server has on this node waits for {cards} of "
            f"{defaults.vendor.count}; this one was deleted meanwhile, or is a static pod, which "
            "cannot have GPUs"
        )
    return found[0]


def granted(
    waiting: Waiting,
    bodies: Iterable[Json],
    admitted: Admitted,
    node: str,
    cards: Sequence[Card],
    defaults: Defaults = USUAL,
) -> tuple[Share, ...]:
    """The container's shares, once it is sure that they are its own and that they fit.

    They are in the order of the cards' indexes, which is that of the PCI bus. The container's
    limits are numbered so, whatever the order in which a scheduler chose the cards.
    """
    pod = pods.read_pod(waiting.pod, defaults)
    annotations = waiting.pod["metadata"].get("annotations") or {}
    if NVIDIA.allocated not in annotations or annotations.get(names.ASSIGNED_NODE) != node:
        raise RefusedError(
            f"{waiting} has no allocation on this node, so it bypassed our scheduler; create it "
            "without nodeName, another schedulerName or the label hami.io/webhook=ignore"
        )
    name = waiting.container["name"]
    shares = next((grant.shares for grant in pod.allocation if grant.container.name == name), ())
    if len(shares) != waiting.cards or not all(share.memory for share in shares):
        cause = (
            pod.problem or f"{NVIDIA.allocated} does not give it memory on {waiting.cards} cards"
        )
        raise RefusedError(f"{waiting}: {cause}; create the pod again")
    if len(shares) > MOST_DEVICES and not shares[0].place:
        raise RefusedError(f"{waiting}: libvgpu can limit at most {MOST_DEVICES} cards")

    # Pods that the kubelet has not reached take nothing yet, so the latecomer is the one refused.
    present = list(live((body for body in bodies if key(body) in admitted), defaults))
    book = _book(present, node, cards)
    usage = {card.uuid: (card, used) for card, used in zip(cards, book.used, strict=True)}
    for share in shares:
        if share.card not in usage or not usage[share.card][0].healthy:
            raise RefusedError(
                f"{waiting} was given card {share.card}, which is no longer on offer or healthy; "
                "create the pod again"
            )
        card, used = usage[share.card]
        if card.partitioned != bool(share.place):
            raise RefusedError(
                f"{waiting} was given card {card.uuid} in another mode than it has now; "
                "create the pod again"
            )
        if bool(share.place) != bool(shares[0].place):
            raise RefusedError(f"{waiting} has both MIG instances and other cards, as CUDA cannot")
        if share.place:
            _check_place(waiting, share, present)
        elif lack := card.lacks(used.memory, used.cores, used.slots):
            taken = f"{getattr(used, lack)} of {getattr(card, lack)}"
            raise RefusedError(
                f"{waiting} would overfill card {card.uuid}, with {taken} "
                f"{'MiB' if lack == 'memory' else lack}; create the pod again, and see that only "
                "one scheduler allocates GPUs"
            )
    return tuple(sorted(shares, key=lambda share: usage[share.card][0].index))


def _check_place(waiting: Waiting, share: Share, present: Iterable[Pod]) -> None:
    for pod in present:
        theirs = (each for grant in pod.allocation for each in grant.shares)
        if pod.uid != waiting.uid and any(
            each.card == share.card and each.place & share.place for each in theirs
        ):
            raise RefusedError(
                f"{waiting} would overfill card {share.card}, where pod {pod.namespace}/{pod.name} "
                "has its place; create the pod again, and see that only one scheduler "
                "allocates GPUs"
            )


def held(
    bodies: Iterable[Json], node: str, cards: Sequence[Card], defaults: Defaults = USUAL
) -> dict[str, int]:
    """The MiB that the pods hold, by card."""
    book = _book(live(bodies, defaults), node, cards)
    return {card.uuid: used.memory for card, used in zip(cards, book.used, strict=True)}


def live(bodies: Iterable[Json], defaults: Defaults) -> Iterator[Pod]:
    """Without those of other vendors."""
    found = (pods.read_pod(body, defaults) for body in bodies if not pods.is_finished(body))
    return (pod for pod in found if not pod.vendor)


def _book(present: Iterable[Pod], node: str, cards: Sequence[Card]) -> NodeBook:
    charges = (Charge.of(each, node, each.allocation, Stage.BOUND) for each in present)
    return NodeBook.of(Node(node, tuple(cards)), charges)


def key(body: Json) -> tuple[str, str]:
    return body["metadata"]["namespace"], body["metadata"]["name"]
