"""`why` and `fit` for people: a headline, then one labelled paragraph for each finding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from hami_operator.console import text
from hami_operator.console.obstacles import Exclusion, Obstacles, Smaller
from hami_operator.console.spots import Holder, Spot
from hami_operator.console.text import counted, size
from hami_operator.console.whatif import Answer, Answers
from hami_operator.console.why import Explanation, GroupStatus
from hami_operator.formats import names

MOST_LINES = 8
_LABEL = 12


def _field(label: str, paragraphs: Iterable[str], wide: bool = True) -> Iterator[str]:
    paragraphs = list(filter(None, paragraphs))
    if not wide and len(paragraphs) > MOST_LINES + 1:
        paragraphs[MOST_LINES:] = [f"... and {len(paragraphs) - MOST_LINES:,} more (-o wide)"]
    for number, paragraph in enumerate(paragraphs):
        first = ("" if number else f"{label}:").ljust(_LABEL)
        yield from text.wrapped(paragraph, first, " " * (_LABEL + 2 * (len(paragraphs) > 1)))


def _headline(subject: str, verdict: str, colour: str) -> str:
    return f"{text.paint(subject, bold=True)} {text.paint(verdict, colour)}"


def render_why(each: Explanation, wide: bool) -> Iterator[str]:
    subject, reason = f"{each.namespace}/{each.name}", each.reason
    if each.waiting:
        yield _headline(subject, f"waits: {reason}", "yellow")
    else:
        yield _headline(subject, f"is not waiting for a scheduler: {reason}", "green")
    yield from _field("Asks for", each.request or ["no GPU"])
    passed_on = each.message and each.message == each.scheduler_message
    yield from _field(
        "Cause", [f"kube-scheduler says: {each.message}" if passed_on else each.message]
    )
    if not passed_on and (wide or reason == "RoomForIt"):
        yield from _field("Recorded", [each.scheduler_message])
    if each.spot:
        yield from _field("Room on" if each.waiting else "Placed on", [_spot(each.spot)])
    yield from _group(each.group)
    yield from _field("Evicts", map(_holder, each.evicts), wide)
    yield from _obstacles(each.obstacles, each.message, wide)
    if each.missing_permissions:
        missing = ", ".join(each.missing_permissions)
        yield from _field("Note", [f"to see what would fit, you need permission to {missing}"])


def render_fit(answers: Answers, wide: bool) -> Iterator[str]:
    notes = [
        *_field("Skipped", [", ".join(answers.skipped)]),
        *_field("Unchecked", [", ".join(answers.not_considered)]),
    ]
    return text.sections(*(_answer(each, wide) for each in answers.workloads), notes)


def _answer(each: Answer, wide: bool) -> Iterator[str]:
    subject, placed = f"{each.kind} {each.namespace}/{each.name}", len(each.spots)
    tally = f"{placed:,} of {counted(each.wanted, 'pod')}"
    if not each.fits:
        yield _headline(subject, f"does not fit: {tally}", "red")
    elif each.evicts:
        yield _headline(subject, f"fits only by evicting: {tally}", "yellow")
    else:
        yield _headline(subject, f"fits: {tally}", "green")
    yield from _field("Asks for", each.request)
    yield from _field("Warning", each.warnings)
    spots = Counter(map(_spot, each.spots)).items()
    yield from _field("Room on", (f"{at} x{n}" if n > 1 else at for at, n in spots), wide)
    yield from _field("Evicts", map(_holder, each.evicts), wide)
    if each.spare is not None:
        more = f"{'at least ' * each.spare_is_floor}{counted(each.spare, 'more such pod')}"
        yield from _field("Spare", [f"room for {more}" if each.spare else "no room for another"])
    yield from _field("Cause", [each.reason and f"{each.reason}: {each.message}"])
    yield from _group(each.group)
    yield from _obstacles(each.obstacles, each.message, wide)


def _spot(spot: Spot) -> str:
    shares: dict[tuple[int, int], list[str]] = {}
    for card in spot.cards:
        name = card.uuid if card.index is None else str(card.index)
        shares.setdefault((card.memory_mib, card.cores), []).append(name)
    parts = (
        f"card{'s' * (len(cards) > 1)} {', '.join(cards)} ({_amount(*amount)})"
        for amount, cards in shares.items()
    )
    return f"{spot.node} {', '.join(parts)}".strip()


def _amount(memory: int, cores: int) -> str:
    return f"{size(memory)}, {cores}%" if cores else size(memory)


def _holder(pod: Holder) -> str:
    amount = _amount(pod.memory_mib, pod.cores) if pod.memory_mib or pod.cores else ""
    amount = amount or (counted(pod.cards, "card") if pod.cards else "no GPU")
    priority = f", priority {pod.priority}" if pod.priority else ""
    return (
        f"{pod.namespace}/{pod.name} on {pod.node} ({amount}{priority}{', leaving' * pod.leaving})"
    )


def _group(group: GroupStatus | None) -> Iterator[str]:
    if group:
        counts = f"{group.running} placed, {group.waiting} waiting, {group.missing} missing"
        yield from _field("Group", [f"{group.name} needs {group.minimum} pods: {counts}"])


def _obstacles(found: Obstacles, message: str, wide: bool) -> Iterator[str]:
    def lines(exclusions: Sequence[Exclusion]) -> Iterator[str]:
        for each in exclusions:
            yield f"{text.some(each.places, len(each.places) if wide else 2)}: {each.cause}"

    if wide or len(found.nodes) != 1 or not message.startswith(found.nodes[0].cause):
        yield from _field("Nodes", lines(found.nodes), wide)
    yield from _field("Cards", lines(found.cards), wide)
    yield from _field("Quota", found.quotas)
    yield from _field("In the way", map(_holder, found.in_the_way), wide)
    options = (f"{'or ' * bool(n)}{_smaller(each)}" for n, each in enumerate(found.smaller))
    yield from _field("Would fit", options)


def _smaller(change: Smaller) -> str:
    memory = change.memory_mib and size(change.memory_mib)
    values = (names.ASK_COUNT, change.cards), (names.ASK_MEMORY, memory)
    given = [f'{key}: "{value}"' for key, value in values if value]
    if change.cores is not None:
        given.append(f'{names.ASK_CORES}: "{change.cores}%"')
    return " with ".join(given)
