"""Which nodes to probe."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hami_operator.console.findings import Verdict
from hami_operator.console.status import NodeStatus
from hami_operator.console.text import size, some
from hami_operator.formats import Json

_SOFTWARE = ("architecture", "osImage", "containerRuntimeVersion")
_DRIVER = "nvidia.com/cuda.driver-version.full"
"""The label by which NVIDIA's feature discovery gives it, where that runs."""


class Kind(NamedTuple):
    """All that is likely to make GPU pods work on one node and not on another."""

    models: tuple[str, ...]
    software: tuple[str, ...]
    has_agent: bool


def kind_of(node: NodeStatus, body: Json, has_agent: bool) -> Kind:
    driver = (body["metadata"].get("labels") or {}).get(_DRIVER, "")
    software = (body["status"]["nodeInfo"][key] for key in _SOFTWARE)
    models = {card.model + " MIG" * bool(card.profiles) for card in node.cards}
    return Kind(tuple(sorted(models)), (*software, driver), has_agent)


def choose(
    nodes: Iterable[NodeStatus], kinds: Mapping[str, Kind], share: int
) -> tuple[list[str], list[Verdict]]:
    """The roomiest node of each kind, and a verdict for each kind that has no room."""
    by_kind: dict[Kind, list[NodeStatus]] = {}
    for node in nodes:
        by_kind.setdefault(kinds[node.name], []).append(node)
    chosen, passed_over = [], []
    for alike in by_kind.values():
        best = max(alike, key=lambda node: (_room(node), not node.problem))
        if _room(best) >= share:
            chosen.append(best.name)
            continue
        if best.problem:
            why, fix = f"{best.name} takes no GPU pods ({best.problem})", "mend that first"
        else:
            why, fix = f"no card has {size(share)} free", "probe again when a pod there has ended"
        listed = some([node.name for node in alike])
        passed_over.append(Verdict("unknown", f"{listed}: not probed, as {why}", fix))
    return chosen, passed_over


def _room(node: NodeStatus) -> int:
    return max((card.offer_memory_mib or 0 for card in node.cards), default=0)
