"""The pods that hold cards."""

from hami_operator.console import surveying
from hami_operator.console.doctor import consent
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import natural, sizes, some
from hami_operator.formats.refusals import words
from hami_operator.model.cards import Card, Usage
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.foreign import misrouted

_SCALING = (
    "give the agent the memory_scaling, core_scaling and split_count under which they were placed"
)
_LET_SOME_END = "let some of them end"


def pods(site: Installation) -> Verdicts:
    books = surveying.survey(site.client, site.published.defaults).books
    nodes = [books.nodes[name] for name in sorted(books.nodes, key=natural)]
    troubles = {
        "uses cards without an allocation, which closes its node": [
            book.charges[uid].pod for book in nodes for uid in book.unaccounted if book.node.cards
        ],
        "has a card that its node no longer lists": [
            charge.pod for book in nodes for charge, _ in book.lost_cards()
        ],
        "asks for GPUs and names another scheduler": misrouted(books),
    }
    for what, found in troubles.items():
        if found:
            listed = some(sorted({pod.key for pod in found}))
            yield Verdict("warning", f"{listed}: {what}", "delete it, and create it again")
    yield from consent.of_pods(books.pods.values())
    twice = Refusal(Reason.DRA)
    if published := [book.node.name for book in nodes if book.node.problem == twice]:
        what, _, fix = words(twice, site.vendors.default).rpartition("; ")
        yield Verdict("failed", f"{some(published)}: {what}", fix)
    overfull: dict[str, list[str]] = {}
    for book in nodes:
        for card, used in zip(book.node.cards, book.used, strict=True):
            if lack := card.lacks(used.memory, used.cores, used.slots):
                lack = lack if site.vendors[card.vendor].memory else "slots"
                fix = _LET_SOME_END if card.vendor else f"{_SCALING}, or {_LET_SOME_END}"
                place = f"{book.node.name} card {card.index} ({_excess(card, used, lack)})"
                overfull.setdefault(fix, []).append(place)
    for fix, places in overfull.items():
        yield Verdict("warning", f"{some(places)}: pods hold more than the card offers", fix)
    if not (overfull or any(troubles.values())):
        yield Verdict("ok", "every GPU pod is accounted for")


def _excess(card: Card, used: Usage, lack: str) -> str:
    taken, most = getattr(used, lack), getattr(card, lack)
    return sizes(taken, most) if lack == "memory" else f"{taken}/{most} {lack}"
