"""Cards in MIG mode."""

from contextlib import suppress

import orjson

from hami_operator.console.doctor.nodes import annotation, ours
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted, some
from hami_operator.formats import Json
from hami_operator.vendors.nvidia import MIG_NOTES

MANAGER = "nvidia.com/mig.config"
"""The label from which NVIDIA's MIG Manager takes a node's mode and instances."""
_DEPLOY = "nvidia.com/gpu.deploy.mig-manager"


def mig(site: Installation) -> Verdicts:
    """Says nothing on a cluster without such cards."""
    mode = site.vendors.default.partitioned_mode
    nodes = [(site.default_part(body), _notes(body)) for body in ours(site)]
    cards = [(node, card) for node, _ in nodes for card in node.cards if card.mode == mode]
    noted = {
        f"{node.name} card {indexes.get(card, card)}": str(note)
        for node, notes in nodes
        for indexes in [{card.uuid: card.index for card in node.cards}]
        for card, note in notes.items()
    }
    for note in dict.fromkeys(noted.values()):
        places = some([place for place in noted if noted[place] == note])
        yield Verdict("warning", f"{places}: {note}", "see the agent's notes in docs/mig.md")
    managed = {
        node.name: None
        for node, _ in cards
        if MANAGER in node.labels and node.labels.get(_DEPLOY) != "false"
    }
    if managed:
        yield Verdict(
            "failed",
            f"{some(list(managed))}: NVIDIA's MIG Manager ({MANAGER}) may change the cards' mode "
            "and destroy the instances of running pods",
            f"kubectl label node NODE {_DEPLOY}=false --overwrite",
        )
    unlisted = (f"{node.name} card {card.index}" for node, card in cards if card.partitioned)
    if bare := [place for place in unlisted if place not in noted]:
        yield Verdict(
            "failed",
            f"{some(bare)}: in MIG mode, and it lists no profile, so it takes no pods",
            "give our agent mode: mig for it, as in docs/mig.md; under HAMi's plugin, add the "
            "model to migProfileAllowlist",
        )
    if cards and not (managed or bare or noted):
        yield Verdict("ok", f"{counted(len(cards), 'card')} in MIG mode")


def _notes(body: Json) -> Json:
    with suppress(ValueError, TypeError):
        return dict(orjson.loads(annotation(body, MIG_NOTES)))
    return {}
