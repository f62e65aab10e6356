"""`why` for people."""

from collections.abc import Iterator

from hami_operator.console.paragraphs import (
    field,
    group_field,
    headline,
    holder_words,
    move_words,
    obstacle_fields,
    reclaim_words,
    spot_words,
)
from hami_operator.console.why.explanations import Explanation

_TO_APPLY = {
    "": "a pod's request is fixed, so change its manifest and create it again",
    "Deployment": "change the pod template of {}",
    **dict.fromkeys(
        ("StatefulSet", "ReplicaSet", "DaemonSet"),
        "change the pod template of {}, then delete this pod",
    ),
    "Job": "the template of {} is fixed, so change its manifest and create it again",
    "CronJob": "change the template of {} for its next run, and delete this pod's Job",
}


def render_why(each: Explanation, wide: bool) -> Iterator[str]:
    yield _headline(each)
    if each.kind == "Pod" and (each.request or not each.evicted):
        yield from field("Asks for", each.request or ["no GPU"])
    if pods := each.pods:
        counts = f"{pods.placed} placed, {pods.waiting} waiting, {pods.missing} not created"
        yield from field("Pods", [counts])
    passed_on = each.message and each.message == each.scheduler_message
    yield from field(
        "Cause", [f"kube-scheduler says: {each.message}" if passed_on else each.message]
    )
    if not passed_on and (wide or each.reason == "RoomForIt"):
        yield from field("Recorded", [each.scheduler_message])
    if each.spot:
        yield from field("Room on" if each.waiting else "Placed on", [spot_words(each.spot)])
    yield from group_field(each.group)
    yield from field("Evicts", map(holder_words, each.evicts), wide)
    yield from field("Reclaims", reclaim_words(each.reclaims), wide)
    yield from field("Moves", map(move_words, each.moves), wide)
    yield from field("Autoscaler", [each.autoscaler])
    yield from field("Evicted", each.evictions, wide)
    yield from obstacle_fields(each.obstacles, each.message, wide)
    if each.obstacles.rewrites:
        other = "change the manifest of {}, and create it again"
        how = _TO_APPLY.get(each.owner.partition(" ")[0], other)
        yield from field("To apply", [how.format(each.owner)])
    if each.missing_permissions:
        missing = ", ".join(each.missing_permissions)
        scope = "Only the quota was checked." if each.quota_only else ""
        yield from field("Note", [f"{scope} For more, you need permission to {missing}".strip()])


def _headline(each: Explanation) -> str:
    subject = f"{each.kind} {each.namespace}/{each.name}".removeprefix("Pod ")
    if each.evicted:
        return headline(subject, f"was evicted: {each.reason}", "red")
    if each.waiting:
        return headline(subject, f"waits: {each.reason}", "yellow")
    idle = "is not waiting for a scheduler" if each.kind == "Pod" else "is not waiting"
    return headline(subject, f"{idle}: {each.reason}", "green")
