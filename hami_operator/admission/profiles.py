"""Which of our kube-scheduler's two profiles a pod goes to.

One stops after 100 nodes, which is much faster. That is sound while most of those have cards, and
while we can tell which other nodes it would accept. Any other pod gets the one that tries all.
"""

from itertools import islice

from hami_operator.formats import Json
from hami_operator.formats.limits import containers
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.evidence import SAMPLED_FROM


def needs_all_nodes(spec: Json, books: Snapshot) -> bool:
    if len(books.nodes) <= SAMPLED_FROM:
        return False
    # The map's order follows hashes, so its first entries are a fair sample.
    with_cards = sum(bool(book.node.cards) for book in islice(books.nodes.values(), SAMPLED_FROM))
    return with_cards < SAMPLED_FROM / 2 or _is_hard_to_forecast(spec)


def _is_hard_to_forecast(spec: Json) -> bool:
    affinity = spec.get("affinity") or {}
    ports = (port for _, body in containers(spec) for port in body.get("ports") or ())
    claims = ("persistentVolumeClaim", "ephemeral")
    return bool(
        affinity.get("podAffinity")
        or affinity.get("podAntiAffinity")
        or (affinity.get("nodeAffinity") or {}).get(
            "preferredDuringSchedulingIgnoredDuringExecution"
        )
        or spec.get("topologySpreadConstraints")
        or spec.get("resourceClaims")
        or any(port.get("hostPort") for port in ports)
        or any(kind in volume for volume in spec.get("volumes") or () for kind in claims)
    )
