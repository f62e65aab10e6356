"""Checks one-container pods and their nodes as the API server has them, without our books."""

import json
from collections import Counter

from hami_operator.formats.quantities import quantity


def audit(nodes, pods):
    """The overcommitted cards, and the names of the waiting pods that fit."""
    cards, free = {}, Counter()
    for node in nodes:
        name = node["metadata"]["name"]
        cards[name] = json.loads(node["metadata"]["annotations"]["hami.io/node-nvidia-register"])
        for resource in ("cpu", "memory"):
            free[name, resource] = quantity(node["status"]["allocatable"][resource])
        for card in cards[name]:
            for key in ("devmem", "devcore", "count"):
                free[card["id"], key] = card[key]
    for pod in pods:
        if node := pod["spec"].get("nodeName"):
            for resource in ("cpu", "memory"):
                free[node, resource] -= _wanted(pod, resource)
            text = pod["metadata"].get("annotations", {}).get("hami.io/vgpu-devices-allocated", "")
            shares = [share.split(",") for share in text.replace(";", "").split(":") if share]
            assert len(shares) == _wanted(pod, "nvidia.com/gpu"), pod["metadata"]["name"]
            for card, _, memory, cores in shares:
                assert card in {each["id"] for each in cards[node]}, pod["metadata"]["name"]
                free.subtract({(card, "devmem"): int(memory), (card, "devcore"): int(cores)})
                free[card, "count"] -= 1
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
    fitting = [pod for pod in waiting if any(_fits(pod, n, cards[n], free) for n in cards)]
    overcommitted = sorted({owner for (owner, _), left in free.items() if left < 0})
    return overcommitted, [pod["metadata"]["name"] for pod in fitting]


def _wanted(pod, resource):
    return quantity(pod["spec"]["containers"][0]["resources"]["requests"].get(resource, "0"))


def _fits(pod, node, cards, free):
    if any(_wanted(pod, resource) > free[node, resource] for resource in ("cpu", "memory")):
        return False
    models = pod["metadata"].get("annotations", {}).get("nvidia.com/use-gputype", "").split(",")
    memory, cores = _wanted(pod, "nvidia.com/gpumem"), _wanted(pod, "nvidia.com/gpucores")
    roomy = sum(
        any(model in card["type"] for model in models)
        and free[card["id"], "devmem"] >= memory
        and free[card["id"], "devcore"] >= max(1, cores)
        and free[card["id"], "count"] >= (card["count"] if cores == 100 else 1)
        for card in cards
    )
    return roomy >= _wanted(pod, "nvidia.com/gpu")
