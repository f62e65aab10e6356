"""Whether a card's MIG mode is to change now, and if it must wait, why."""

from collections.abc import Iterable
from typing import NamedTuple

from hami_operator.agent.drivers import Gpu, Layout
from hami_operator.model.pods import Pod

LABEL = "hami.io/mig"
NO_RIGHTS = (
    "this node's agent may not manage MIG, as its mode setting asks; "
    f"give the node the label {LABEL}=true, or take it out of that setting"
)


class Verdict(NamedTuple):
    text: str = ""
    closed: bool = False
    """The card takes no new pod."""
    switch: bool = False


def decide(
    gpu: Gpu, wanted: bool | None, may: bool, layout: Layout, pods: Iterable[Pod], offered: bool
) -> Verdict:
    """`wanted` is whether MIG is to be on, or None if the settings leave that to others.

    `pods` are the node's live ones. `offered` is whether the Node still offers the card as it is.
    """
    if gpu.next_partitioned is None and not gpu.partitioned:
        return Verdict("it has no MIG, so it is shared in software" if wanted else "")
    pending = gpu.next_partitioned not in (None, gpu.partitioned)
    if not (wanted or gpu.partitioned or pending):
        return Verdict()
    if wanted is None:
        if pending:
            return Verdict("a change of its MIG mode is pending; reset it, or reboot", True)
        return Verdict("it is in MIG mode; set mode to mig to use it so, or to hami-core", True)
    if not may:
        return Verdict(NO_RIGHTS, True)
    if wanted == gpu.partitioned:
        return Verdict(
            "a pending change of its MIG mode is being undone" * pending, pending, pending
        )
    if obstacle := _obstacle(gpu, layout, pods):
        return Verdict(f"MIG will be turned {'on' if wanted else 'off'} once {obstacle}", True)
    return Verdict(f"MIG is being turned {'on' if wanted else 'off'}", True, not offered)


def _obstacle(gpu: Gpu, layout: Layout, pods: Iterable[Pod]) -> str:
    if users := sorted(f"{pod.namespace}/{pod.name}" for pod in pods if _uses(pod, gpu)):
        return f"its pods have ended, such as {users[0]}"
    if gpu.processes:
        return f"no process uses it, as {gpu.processes[0].pid} does"
    if gpu.partitioned and layout.partitions:  # The layout may be from before MIG went off.
        return "it has no instances; destroy those that the agent did not make with nvidia-smi mig"
    return ""


def _uses(pod: Pod, gpu: Gpu) -> bool:
    """A pod with a share in the other mode waits for the change: a reboot can turn MIG off."""
    if not pod.allocation:
        return bool(pod.request.asks)  # Another plugin gave it cards, and we cannot tell which.
    shares = (share for grant in pod.allocation for share in grant.shares)
    return any(each.card == gpu.uuid and bool(each.place) == gpu.partitioned for each in shares)
