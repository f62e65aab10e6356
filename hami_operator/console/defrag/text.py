"""`defrag` for people."""

from collections import Counter
from collections.abc import Iterator

from hami_operator.console.defrag.proposals import MOVES, MOVING, Proposal
from hami_operator.console.paragraphs import (
    field,
    group_field,
    headline,
    move_words,
    remedy_field,
    spot_words,
)
from hami_operator.console.text import counted

_FEWER = "the search reached its limit, so fewer moves may do"
_UNASKED = "these pods are marked movable, so the operator moves them unasked, at moves_per_minute"


def render(each: Proposal, wide: bool) -> Iterator[str]:
    yield _headline(each)
    yield from field("Asks for", each.request)
    yield from group_field(each.group)
    yield from field("Cause", [each.message])
    spots = Counter(map(spot_words, each.spots)).items()
    label = "Placed on" if each.reason == "NotWaiting" else "Room on"
    yield from field(label, (f"{at} x{n}" if n > 1 else at for at, n in spots), wide)
    yield from field("Moves", map(move_words, each.moves))
    stayers = (f"{pod.namespace}/{pod.name} on {pod.node}: {pod.cause}" for pod in each.stayers)
    yield from field("In the way", stayers, wide)
    for remedy in each.remedies:
        yield from remedy_field(remedy)
    alike = f"the same holds for {counted(each.alike, 'more pod')} like it" * bool(each.alike)
    fewer = _FEWER * (each.gave_up and each.runs)
    yield from field("Note", [alike, fewer, _UNASKED * each.unasked])


def _headline(each: Proposal) -> str:
    subject = f"{each.namespace}/{each.name}"
    if each.reason == MOVES:
        return headline(subject, f"can run after {counted(len(each.moves), 'move')}", "yellow")
    if each.reason == MOVING:
        return headline(subject, "needs no more moves", "green")
    if each.runs:
        return headline(subject, "needs no move", "green")
    verdict = "may or may not be helped" if each.gave_up else "is not helped"
    return headline(subject, f"{verdict} by moves: {each.reason}", "red")
