"""`queues` for people."""

from collections.abc import Iterator, Sequence

from hami_operator.console import text
from hami_operator.console.queues import Cards, Standing, Standings
from hami_operator.formats.queues import vendor_word

_FIGURES = ("MODEL", "GUARANTEED", "LIMIT", "USED", "BORROWED", "WAITING")


def render_queues(report: Standings, in_full: bool) -> Iterator[str]:
    found = report.queues
    if not found:
        return iter(["There is no GpuQueue."])
    top = len(found[0].ancestors)
    others = any(c.vendor not in ("", vendor_word("")) for each in found for c in each.cards)
    header = "QUEUE", "WEIGHT", *["VENDOR"] * others, *_FIGURES
    source = "The figures are from the queues' status, which follows the cluster within seconds."
    return text.sections(
        text.table(header, (row for each in found for row in _rows(each, top, in_full, others))),
        _namespaces(found, in_full),
        _problems(found),
        text.wrapped(source) if report.missing_permissions else [],
    )


def amount(cards: float) -> str:
    return f"{cards:.2f}".rstrip("0").rstrip(".")


def _rows(queue: Standing, top: int, in_full: bool, by_vendor: bool) -> Iterator[tuple[str, ...]]:
    """A row that has no figure says only that the queue may borrow those cards."""
    shown = [each for each in queue.cards if in_full or _has_figures(each)] or queue.cards[:1]
    head = "  " * (len(queue.ancestors) - top) + queue.name, f"{queue.weight:g}"
    if not shown:
        yield *head, *["-"] * (by_vendor + len(_FIGURES))
    for at, each in enumerate(shown):
        promise = amount(each.honoured)
        named = any(cards.model for cards in queue.cards if cards.vendor in ("", each.vendor))
        if each.honoured < each.guaranteed:
            promise = text.paint(f"{promise} of {amount(each.guaranteed)}", "red")
        yield (
            *(("", "") if at else head),
            *[each.vendor or "-"] * by_vendor,
            each.model or ("other" if named else "any"),
            promise,
            "none" if each.limit is None else amount(each.limit),
            *map(amount, (each.used, each.borrowed, each.waiting)),
        )


def _has_figures(each: Cards) -> bool:
    return bool(each.guaranteed or each.used or each.waiting or each.limit is not None)


def _namespaces(found: Sequence[Standing], in_full: bool) -> Iterator[str]:
    if owners := [each for each in found if each.namespaces]:
        yield text.paint("NAMESPACES", bold=True)
    for each in owners:
        listed = text.some(each.namespaces, len(each.namespaces) if in_full else 5)
        yield from text.wrapped(f"{each.name}: {listed}", "", "  ")


def _problems(found: Sequence[Standing]) -> Iterator[str]:
    if any(each.problems for each in found):
        yield text.paint("PROBLEMS", bold=True)
    for each in found:
        for problem in each.problems:
            yield from text.wrapped(f"{each.name}: {problem.message}", "", "  ")
