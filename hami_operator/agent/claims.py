"""The instances that running pods were given, as far as their reservations tell."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hami_operator.agent import matching
from hami_operator.agent.deeds import Owner
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.model.allocations import Share
from hami_operator.model.marks import numbers
from hami_operator.model.pods import Pod


class Claim(NamedTuple):
    owner: Owner
    share: Share
    given: tuple[str, int] | None
    """The UUID and ID that the kubelet was told, if HAMi's plugin has written them back."""
    by_uuid: bool
    """The kubelet was told those, and not a name in our CDI spec."""


def read(bodies: Iterable[Json], defaults: Defaults, by_uuid: bool) -> Iterator[Claim]:
    """The oldest pod's first. `by_uuid` is how this agent hands instances over."""
    admitted = sorted(filter(_is_admitted, bodies), key=lambda body: body["status"]["startTime"])
    for pod in matching.live(admitted, defaults):
        owner = Owner(pod.uid, pod.namespace, pod.name)
        for share in dict.fromkeys(share for grant in pod.allocation for share in grant.shares):
            if share.place:
                yield Claim(owner, share, _given(pod, share), by_uuid or bool(pod.instances))


def _is_admitted(body: Json) -> bool:
    """A pod that the kubelet has yet to take gets its instance at Allocate, with the checks."""
    placed = (body["metadata"].get("annotations") or {}).get(names.ASSIGNED_NODE)
    return "startTime" in body["status"] and placed == body["spec"]["nodeName"]


def _given(pod: Pod, share: Share) -> tuple[str, int] | None:
    place = share.card, str(numbers(share.place)[0])
    for each in pod.instances:
        if (each.card, each.start) == place and each.gpu_instance.isdecimal():
            return each.uuid, int(each.gpu_instance)
    return None
