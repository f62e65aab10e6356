"""`why` for people."""

from collections.abc import Iterator

from hami_operator.console.paragraphs import (
    field,
    group_field,
    headline,
    holder_words,
    obstacle_fields,
    spot_words,
)
from hami_operator.console.why import Explanation


def render_why(each: Explanation, wide: bool) -> Iterator[str]:
    subject, reason = f"{each.namespace}/{each.name}", each.reason
    if each.waiting:
        yield headline(subject, f"waits: {reason}", "yellow")
    else:
        yield headline(subject, f"is not waiting for a scheduler: {reason}", "green")
    yield from field("Asks for", each.request or ["no GPU"])
    passed_on = each.message and each.message == each.scheduler_message
    yield from field(
        "Cause", [f"kube-scheduler says: {each.message}" if passed_on else each.message]
    )
    if not passed_on and (wide or reason == "RoomForIt"):
        yield from field("Recorded", [each.scheduler_message])
    if each.spot:
        yield from field("Room on" if each.waiting else "Placed on", [spot_words(each.spot)])
    yield from group_field(each.group)
    yield from field("Evicts", map(holder_words, each.evicts), wide)
    yield from obstacle_fields(each.obstacles, each.message, wide)
    if each.missing_permissions:
        missing = ", ".join(each.missing_permissions)
        yield from field("Note", [f"to see what would fit, you need permission to {missing}"])
