"""A bound volume confines its pod to some nodes, and room elsewhere is no remedy."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hami_operator.formats import Json
from hami_operator.formats.volumes import is_usable, volume_reach
from hami_operator.model.pods import Pod


def claim_names(body: Json) -> Iterator[str]:
    for each in body["spec"].get("volumes") or ():
        if "ephemeral" in each:
            yield f"{body['metadata']['name']}-{each['name']}"
        elif claim := each.get("persistentVolumeClaim"):
            yield claim["claimName"]


def claim_fault(name: str, claim: Json | None) -> str:
    """Why no pod can mount it. Empty if one may."""
    what = f"PersistentVolumeClaim {name}"
    if not claim:
        return f"{what} does not exist; create it, or correct claimName"
    if not is_usable(claim, owner=""):
        return f"{what} is being deleted or has lost its volume; create it again"
    return ""


def confined(pod: Pod, volumes: Iterable[Json]) -> Pod:
    alternatives = pod.hosts.alternatives
    for allowed in (each for volume in volumes for each in volume_reach(volume)):
        alternatives = tuple(dict.fromkeys(a + b for a in alternatives for b in allowed))
    return replace(pod, hosts=pod.hosts._replace(alternatives=alternatives))
