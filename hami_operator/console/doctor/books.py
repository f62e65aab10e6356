"""The pods that hold cards."""

from hami_operator.console import surveying
from hami_operator.console.doctor.nodes import theirs
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import natural, sizes, some
from hami_operator.model.selectors import selects


def pods(site: Installation) -> Verdicts:
    books = surveying.survey(site.client, site.published.defaults).books
    nodes = [books.nodes[name] for name in sorted(books.nodes, key=natural)]
    # Whole cards are for the default scheduler where NVIDIA's own plugin offers them.
    others = [node.labels for node in theirs(site)]
    strays = [
        pod
        for pod in books.strays.values()
        if not any(selects(terms, labels) for terms in pod.hosts.alternatives for labels in others)
    ]
    troubles = {
        "uses cards without an allocation, which closes its node": [
            book.charges[uid].pod for book in nodes for uid in book.unaccounted if book.node.cards
        ],
        "has a card that its node no longer lists": [
            charge.pod for book in nodes for charge, _ in book.lost_cards()
        ],
        "asks for GPUs and names another scheduler": strays,
    }
    for what, found in troubles.items():
        if found:
            listed = some(sorted({pod.key for pod in found}))
            yield Verdict("warning", f"{listed}: {what}", "delete it, and create it again")
    overfull = [
        f"{book.node.name} card {card.index} ({amount})"
        for book in nodes
        for card, used in zip(book.node.cards, book.used, strict=True)
        for amount, over in (
            (sizes(used.memory, card.memory), used.memory > card.memory),
            (f"{used.cores}/{card.cores} cores", used.cores > card.cores),
            (f"{used.slots}/{card.slots} slots", used.slots > card.slots),
        )
        if over
    ]
    if overfull:
        yield Verdict(
            "warning",
            f"{some(overfull)}: pods hold more than the card offers",
            "give the agent the memory_scaling, core_scaling and split_count under which they "
            "were placed, or let some of them end",
        )
    elif not any(troubles.values()):
        yield Verdict("ok", "every GPU pod is accounted for")
