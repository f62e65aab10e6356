"""A Node object."""

from contextlib import suppress
from dataclasses import replace

from hami_operator.formats import FormatError, Json, names, registrations
from hami_operator.formats.choices import comma_list
from hami_operator.formats.quantities import quantity
from hami_operator.formats.resources import read_allocatable
from hami_operator.formats.selectors import read_labels, read_taints
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import NODE_NAME


def read_node(body: Json) -> Node:
    """A fault in the inventory becomes the node's `problem`, and is never raised."""
    metadata = body["metadata"]
    annotations = metadata.get("annotations") or {}
    allocatable = (body.get("status") or {}).get("allocatable") or {}
    cpu, ram, others = read_allocatable(allocatable)
    node = Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        devices=int(quantity(allocatable.get(names.COUNT, 0))),
        cpu=cpu,
        ram=ram,
        others=others,
        pods=int(quantity(allocatable.get("pods", 0))),
        lock=annotations.get(names.LOCK, ""),
        labels=read_labels(metadata).set(NODE_NAME, metadata["name"]),
        taints=read_taints(body.get("spec") or {}),
        soft_taints=read_taints(body.get("spec") or {}, soft=True),
    )
    try:
        cards, agent = registrations.decode(annotations.get(names.REGISTER, ""))
    except FormatError as error:
        return replace(node, problem=Refusal(Reason.BAD_REGISTRATION, str(error)))
    if not cards:
        return replace(node, problem=Refusal(Reason.UNREGISTERED))
    if cordoned := comma_list(annotations.get(names.CORDON, "")):
        cards = tuple(card._replace(cordoned=card.uuid in cordoned) for card in cards)
    links = node.links
    if names.LINKS in annotations:
        # Links only order the choices, so bad ones need not take the node out of service.
        with suppress(FormatError):
            links = registrations.decode_links(annotations[names.LINKS])
    # With every card unhealthy the count is 0 too, and that is the better thing to report.
    silent = node.devices <= 0 and any(card.healthy for card in cards)
    # Our agent says so sooner than the kubelet, which rejects every GPU pod in the meantime.
    paused = agent and names.PAUSED in annotations
    problem = Refusal(Reason.PLUGIN_DOWN) if silent or paused else None
    return replace(node, cards=cards, links=links, lock_free=bool(agent), problem=problem)
