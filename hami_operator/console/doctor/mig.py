"""Cards in MIG mode."""

from hami_operator.console.doctor.nodes import ours
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted, some

MANAGER = "nvidia.com/mig.config"
"""The label from which NVIDIA's MIG Manager takes a node's mode and instances."""
_DEPLOY = "nvidia.com/gpu.deploy.mig-manager"


def mig(site: Installation) -> Verdicts:
    """Says nothing on a cluster without such cards."""
    mode = site.vendors.default.partitioned_mode
    nodes = list(map(site.default_part, ours(site)))
    cards = [(node, card) for node in nodes for card in node.cards if card.mode == mode]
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
            f"kubectl label node NODE --overwrite {_DEPLOY}=false {MANAGER}-",
        )
    if bare := [f"{node.name} card {card.index}" for node, card in cards if card.partitioned]:
        yield Verdict(
            "failed",
            f"{some(bare)}: in MIG mode, and it lists no profile, so it takes no pods",
            "see the log of the node's device plugin; HAMi's lists only the profiles that its "
            "configuration allows for the model",
        )
    if cards and not (managed or bare):
        yield Verdict("ok", f"{counted(len(cards), 'card')} in MIG mode")
