"""What the queues' status tells someone who sees one namespace about a pod that waits."""

from collections.abc import Sequence
from dataclasses import replace

from hami_operator.console.queues import Cards, Standing
from hami_operator.console.rationing import BEYOND, NEVER, standing_words
from hami_operator.console.why.explanations import Explanation
from hami_operator.formats.queues import vendor_word
from hami_operator.model.parts import CARD
from hami_operator.model.pods import Pod
from hami_operator.model.queues import title
from hami_operator.placement.accepting import accepts_model

_UNSEEN = (
    "if it stays within its queue's guarantee, then the room is held by pods in no queue, within "
    "their guarantees or under a PodDisruptionBudget; an administrator's kubectl hami why tells "
    "which"
)


def with_standing(
    known: Explanation, pod: Pod, lineage: Sequence[Standing], lacks_room: bool
) -> Explanation:
    """`lineage` is its queue, and then those above."""
    pools = [(queue, each) for queue in lineage for each in queue.cards if _serves(each, pod)]
    words = ""
    if lacks_room and pools:
        has_more = any(each.used < each.honoured for _, each in pools)
        words = BEYOND if not has_more else _UNSEEN if pod.may_preempt else NEVER
    figures = [_words(queue.name, each, pod.vendor) for queue, each in pools]
    found = replace(known.obstacles, queues=figures, no_reclaim=words)
    return replace(known, queue=lineage[0].name, obstacles=found)


def _serves(cards: Cards, pod: Pod) -> bool:
    models = cards.models if cards.vendor == vendor_word(pod.vendor) else ()
    return any(accepts_model(pod.request.selector, model) for model in models)


def _words(name: str, cards: Cards, vendor: str) -> str:
    used, honoured = round(cards.used * CARD), round(cards.honoured * CARD)
    limit = None if cards.limit is None else round(cards.limit * CARD)
    return standing_words(name, title(vendor, cards.model), used, honoured, limit)
