"""A bound volume confines its pod to some nodes, and room elsewhere is no remedy."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from hami_operator.console.client import PODS, Client, Resource
from hami_operator.formats import Json, is_name
from hami_operator.formats.volumes import (
    claims_of,
    is_bound,
    is_usable,
    mounted,
    volume_reach,
)
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod

CLAIMS, VOLUMES = Resource("persistentvolumeclaims"), Resource("persistentvolumes")


class Volumes:
    def __init__(self, client: Client) -> None:
        self._client, self._find = client, cache(client.find)

    def claim(self, name: str, namespace: str) -> Json | None:
        return self._find(CLAIMS, name, namespace) if is_name(name) else None

    def bound(self, body: Json) -> list[Json]:
        """The volumes of those of the pod's claims that have one."""
        return self._of(_claim_names(body), body)

    def lasting(self, body: Json) -> list[Json]:
        """Those that its replacement would mount too. An ephemeral one goes with the pod."""
        return self._of(sorted(mounted(body)), body)

    def _of(self, names: Iterable[str], body: Json) -> list[Json]:
        claims = (self.claim(name, body["metadata"]["namespace"]) for name in names)
        return list(filter(None, map(self._volume, filter(None, claims))))

    def confine(self, pod: Pod) -> Pod:
        body = self._client.find(PODS, pod.name, pod.namespace)
        return confined(pod, self.bound(body)) if body else pod

    def reach(self, running: Pod) -> Reach | None:
        """None where the operator is unsure too, and so moves the pod only within its node."""
        body = self._client.find(PODS, running.name, running.namespace)
        if not body or (claims := claims_of(body)) is None:
            return None
        reach: Reach = ()
        for name, owner in claims.items():
            claim = self.claim(name, running.namespace)
            if not (claim and is_usable(claim, owner) and is_bound(claim)):
                return None
            volume = self._volume(claim)
            if not volume or "ReadWriteOncePod" in claim["spec"]["accessModes"]:
                return None
            reach += volume_reach(volume)
        return reach

    def _volume(self, claim: Json) -> Json | None:
        name = claim["spec"].get("volumeName", "")
        return self._find(VOLUMES, name) if is_name(name) else None


def _claim_names(body: Json) -> Iterator[str]:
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
