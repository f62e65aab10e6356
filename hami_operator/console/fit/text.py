"""`fit` for people."""

from collections import Counter
from collections.abc import Iterator

from hami_operator.admission.trial import UNKNOWN
from hami_operator.console import text
from hami_operator.console.fit.answers import Answer, Answers, Evacuee, Vacated
from hami_operator.console.paragraphs import (
    MOST_LINES,
    field,
    group_field,
    headline,
    holder_words,
    obstacle_fields,
    reclaim_words,
    spot_words,
)
from hami_operator.console.text import counted


def render_fit(answers: Answers, wide: bool) -> Iterator[str]:
    is_complete = all(each.placed is not None for each in answers.workloads)
    notes = [
        *field(
            "Skipped", [text.some(answers.skipped, len(answers.skipped) if wide else MOST_LINES)]
        ),
        *field("Unchecked", ["; ".join(answers.not_considered) or "nothing" * is_complete]),
    ]
    vacated = _vacated(answers.without, wide) if answers.without else ()
    return text.sections(vacated, *(_answer(each, wide) for each in answers.workloads), notes)


def _vacated(found: Vacated, wide: bool) -> Iterator[str]:
    subject, placed = f"The pods of {text.some(found.nodes)}", [p for p in found.pods if p.spot]
    tally = f"{len(placed):,} of {counted(len(found.pods), 'pod')}"
    if not found.fits:
        yield headline(subject, f"do not fit elsewhere: {tally}", "red")
    elif found.evicts:
        yield headline(subject, f"fit elsewhere only by evicting: {tally}", "yellow")
    else:
        yield headline(subject, f"fit elsewhere: {tally}", "green")
    homeless = (pod for pod in found.pods if not pod.spot)
    yield from field("No room", (f"{_key(p)}: {p.reason}: {p.message}" for p in homeless), wide)
    yield from field(
        "Room on", (f"{spot_words(p.spot)}: {_key(p)}" for p in placed if p.spot), wide
    )
    yield from field("Evicts", map(holder_words, found.evicts), wide)
    yield from field("Not remade", (_not_remade(p) for p in found.pods if not p.remade), wide)
    yield from field("Budgets", found.budgets, wide)


def _key(pod: Evacuee) -> str:
    return f"{pod.namespace}/{pod.name}"


def _not_remade(pod: Evacuee) -> str:
    who = f"its {pod.controller} may not" if pod.controller else "nobody would"
    return f"{_key(pod)}: {who} make it again"


def _answer(each: Answer, wide: bool) -> Iterator[str]:
    subject = f"{each.kind} {each.namespace}/{each.name}" + (each.part and f" ({each.part})")
    tally = f"{each.placed or 0:,} of {counted(each.wanted, 'pod')}"
    if each.reason == UNKNOWN:
        yield headline(subject, "may or may not fit", "yellow")
    elif each.placed is None:
        yield headline(subject, "does not fit" if each.request else "would be refused", "red")
    elif not each.fits and each.placed == each.wanted:
        yield headline(subject, f"would not start, though there is room for {tally}", "red")
    elif not each.fits:
        yield headline(subject, f"does not fit: {tally}", "red")
    elif each.evictions:
        yield headline(subject, f"fits only by evicting: {tally}", "yellow")
    else:
        yield headline(subject, f"fits: {tally}", "green")
    yield from field("Asks for", each.request)
    yield from field("Warning", each.warnings)
    staying = each.running and f"{counted(each.running, 'pod')}, which would stay"
    going = each.replaces and f"{counted(each.replaces, 'pod')}, which would make way"
    yield from field("Runs now", [staying or "", going or ""])
    profiles = Counter(card.profile for spot in each.spots for card in spot.cards if card.profile)
    yield from field("Instances", [", ".join(f"{n} of {name}" for name, n in profiles.items())])
    spots = Counter(map(spot_words, each.spots)).items()
    yield from field("Room on", (f"{at} x{n}" if n > 1 else at for at, n in spots), wide)
    yield from field("Queue", [_queue(each)])
    yield from field("Evicts", list(map(holder_words, each.evicts)) or _unnamed(each), wide)
    yield from field("Reclaims", reclaim_words(each.reclaims), wide)
    if each.spare is not None:
        more = f"{'at least ' * each.spare_is_floor}{counted(each.spare, 'more such pod')}"
        yield from field("Spare", [f"room for {more}" if each.spare else "no room for another"])
    yield from field("Cause", [each.reason and f"{each.reason}: {each.message}"])
    yield from group_field(each.group)
    yield from obstacle_fields(each.obstacles, each.message, wide)


def _queue(each: Answer) -> str:
    if not (each.queue and (each.placed or 0) > each.running):
        return each.queue
    if not each.borrowed:
        return f"{each.queue}, within its guarantee"
    loans = f"{counted(each.borrowed, 'pod')} would run on borrowed cards"
    return f"{each.queue}; {loans}, and may be evicted to give them back"


def _unnamed(each: Answer) -> list[str]:
    lower = each.evictions - sum(each.reclaims.values())
    return [f"{counted(lower, 'pod')} of lower priority, or idle"] if lower else []
