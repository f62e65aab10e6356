"""The quotas that Kubernetes itself enforces. A dry run meets them with only one pod."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hami_operator.console.fit.objects import name, section
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults, containers
from hami_operator.formats.pods import is_finished, read_pod
from hami_operator.formats.quantities import millis
from hami_operator.formats.quotas import read_quota
from hami_operator.model.quotas import Traits
from hami_operator.model.requests import peak

ALL_PODS = "count/pods"
"""The one key that counts finished pods too."""
_LIMITED = ("cpu", "memory", "ephemeral-storage")
_DEMANDED = {
    f"{prefix}{resource}": f"{prefix or 'requests.'}{resource}"
    for prefix in ("", "requests.", "limits.")
    for resource in ("cpu", "memory")
}
"""With one of these keys in a quota, each container has to state that amount."""


def usage(pod: Json) -> Counter[str]:
    """By a quota's keys, in thousandths."""
    if is_finished(pod):
        return Counter({ALL_PODS: 1000})
    spec, used = pod["spec"], Counter({"pods": 1000, ALL_PODS: 1000})
    members = [(each.role, _sides(body)) for each, body in containers(spec)]
    whole_pod, overhead = _sides(spec), section(spec, "overhead")
    for key in {key for _, given in members for key in given} | whole_pod.keys():
        side, _, resource = key.partition(".")
        if side == "requests" or resource in _LIMITED:
            amount = whole_pod.get(key) or peak((role, own.get(key, 0)) for role, own in members)
            used[key] = amount + millis(overhead.get(resource, 0))
        if side == "requests" and "/" not in resource:
            used[resource] = used[key]
    return used


def _sides(holder: Json) -> dict[str, int]:
    limits, requests = (section(holder, "resources", side) for side in ("limits", "requests"))
    sides = {
        "limits": limits,
        "requests": requests if "containers" in holder else limits | requests,
    }
    return {f"{side}.{k}": millis(v) for side, given in sides.items() for k, v in given.items()}


class Quotas:
    """One namespace's, and what its pods use of them."""

    def __init__(self, quotas: Iterable[Json], pods: Iterable[Json], defaults: Defaults) -> None:
        self._defaults = defaults
        self._quotas = [
            (read_quota(each, defaults, defaults.vendor), section(each, "spec", "hard"))
            for each in quotas
        ]
        self._used: dict[str, Counter[str]] = {quota.name: Counter() for quota, _ in self._quotas}
        for pod in pods:
            self.count(pod, 1)

    def _traits(self, pod: Json) -> Traits:
        """Kubernetes counts the pods of every vendor alike."""
        return read_pod(pod, self._defaults).traits._replace(vendor="")

    def count(self, pod: Json, times: int) -> None:
        traits, amounts = self._traits(pod), usage(pod)
        for quota, _ in self._quotas:
            if quota.covers(traits):
                self._used[quota.name].update({k: times * each for k, each in amounts.items()})

    def most(self, pod: Json, wanted: int) -> tuple[int, str]:
        """How many of so many more can be created, and what stops the rest."""
        traits, amounts = self._traits(pod), usage(pod)
        limits = [
            (max(0, millis(limit) - self._used[quota.name][key]) // amounts[key], quota.name, key)
            for quota, hard in self._quotas
            if quota.covers(traits)
            for key, limit in hard.items()
            if amounts[key]
        ]
        most, quota, key = min(limits, default=(wanted, "", ""))
        return (most, f"{key} in ResourceQuota {quota}") if most < wanted else (wanted, "")

    def unstated(self, pod: Json) -> str:
        """Why the pod is refused however much is left, if it is."""
        traits, spec = self._traits(pod), pod["spec"]
        lacks = (
            f"ResourceQuota {quota.name} has {key}, so container {each.name} must set {wanted}"
            for quota, hard in self._quotas
            if quota.covers(traits) and not _sides(spec)
            for key, wanted in _DEMANDED.items()
            for each, body in containers(spec)
            if key in hard and wanted not in _sides(body)
        )
        return next(lacks, "")


def in_force(existing: Sequence[Json], brought: Sequence[Json]) -> list[Json]:
    return list({name(each): each for each in (*existing, *brought)}.values())
