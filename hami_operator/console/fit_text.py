"""`fit` for people."""

from collections import Counter
from collections.abc import Iterator

from hami_operator.console import text
from hami_operator.console.paragraphs import (
    field,
    group_field,
    headline,
    holder_words,
    obstacle_fields,
    spot_words,
)
from hami_operator.console.text import counted
from hami_operator.console.whatif import Answer, Answers


def render_fit(answers: Answers, wide: bool) -> Iterator[str]:
    notes = [
        *field("Skipped", [", ".join(answers.skipped)]),
        *field("Unchecked", [", ".join(answers.not_considered)]),
    ]
    return text.sections(*(_answer(each, wide) for each in answers.workloads), notes)


def _answer(each: Answer, wide: bool) -> Iterator[str]:
    subject, placed = f"{each.kind} {each.namespace}/{each.name}", len(each.spots)
    tally = f"{placed:,} of {counted(each.wanted, 'pod')}"
    if not each.fits:
        yield headline(subject, f"does not fit: {tally}", "red")
    elif each.evicts:
        yield headline(subject, f"fits only by evicting: {tally}", "yellow")
    else:
        yield headline(subject, f"fits: {tally}", "green")
    yield from field("Asks for", each.request)
    yield from field("Warning", each.warnings)
    spots = Counter(map(spot_words, each.spots)).items()
    yield from field("Room on", (f"{at} x{n}" if n > 1 else at for at, n in spots), wide)
    yield from field("Evicts", map(holder_words, each.evicts), wide)
    if each.spare is not None:
        more = f"{'at least ' * each.spare_is_floor}{counted(each.spare, 'more such pod')}"
        yield from field("Spare", [f"room for {more}" if each.spare else "no room for another"])
    yield from field("Cause", [each.reason and f"{each.reason}: {each.message}"])
    yield from group_field(each.group)
    yield from obstacle_fields(each.obstacles, each.message, wide)
