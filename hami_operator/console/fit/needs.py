"""What a workload needs besides room for its pods: its claims, and the quotas on objects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from uuid import uuid4

from hami_operator.admission.trial import UNKNOWN
from hami_operator.console.client import Resource
from hami_operator.console.fit import objects, rollouts
from hami_operator.console.fit.manifest import Manifest
from hami_operator.console.fit.objects import section
from hami_operator.console.fit.questions import Case
from hami_operator.console.fit.server import Server
from hami_operator.console.fit.tried import Fault
from hami_operator.formats import Json
from hami_operator.formats.quantities import millis
from hami_operator.formats.refusals import cause
from hami_operator.model.refusals import Reason, Refusal

_CLAIM, _CLAIMS = "PersistentVolumeClaim", Resource("persistentvolumeclaims")
_MAKES = {"Deployment": ("ReplicaSet", "apps/v1"), "CronJob": ("Job", "batch/v1")}


def missing_claim(case: Case, server: Server, manifest: Manifest) -> Fault | None:
    namespace, workload = case.tried.namespace, case.part.workload
    named = set(_claim_names(case)) - set(map(objects.name, workload.claims))
    named -= set(map(objects.name, manifest.all(_CLAIM, namespace)))
    if not (named and case.new) or (existing := server.items(_CLAIMS, namespace)) is None:
        return None
    named -= {objects.name(e) for e in existing if not e["metadata"].get("deletionTimestamp")}
    if not named:
        return None
    lack = f"there is no {_CLAIM} {min(named)}"
    if objects.is_custom(case.tried.body):
        return Fault(UNKNOWN, f"{lack}; unless its controller makes that, create it")
    return Fault("VolumeClaimMissing", f"{lack}; create it", final=False)


def _volumes(case: Case) -> list[Json]:
    return list(section(case.part.pod or {}, "spec").get("volumes") or ())


def _claim_names(case: Case) -> Iterator[str]:
    claims = (section(each, "persistentVolumeClaim") for each in _volumes(case))
    return (str(each.get("claimName")) for each in claims if each)


class Tally:
    """One namespace's objects other than pods, against its quotas. A dry run meets only one."""

    def __init__(self, quotas: Sequence[Json], server: Server, manifest: Manifest) -> None:
        self._server, self._manifest = server, manifest
        self._hard = [
            (objects.name(each), section(each, "spec", "hard"))
            for each in quotas
            if not section(each, "spec").keys() & {"scopes", "scopeSelector"}
        ]
        self._known: dict[Resource, set[str]] = {}
        self._used = Counter[str]()

    def add(self, case: Case) -> Fault | None:
        """Count the objects that it comes with, up to the first that would be refused."""
        bodies = self._objects(case) if self._hard else ()
        return next(filter(None, (self._add(each, case.tried.namespace) for each in bodies)), None)

    def _objects(self, case: Case) -> Iterator[Json]:
        tried, body = case.tried, case.tried.body
        if not objects.is_pod(body):
            yield body
        if body["kind"] in _MAKES and not (tried.same_pods or objects.is_custom(body)):
            yield _made(*_MAKES[body["kind"]], "", {})
        for name in _claim_names(case):
            if brought := self._manifest.find(_CLAIM, name, tried.namespace):
                yield _made(_CLAIM, "v1", name, brought)
        for claim in case.part.workload.claims:
            for member in rollouts.members(body, case.wanted):
                yield _made(_CLAIM, "v1", f"{objects.name(claim)}-{member}", claim)
        for volume in _volumes(case):
            if template := section(volume, "ephemeral", "volumeClaimTemplate"):
                yield from [_made(_CLAIM, "v1", "", template)] * (case.new - len(case.old))

    def _add(self, body: Json, namespace: str) -> Fault | None:
        if not (resource := self._server.resource(body)):
            return None
        amounts = _usage(body, resource)
        limits = [(n, key, hard[key]) for n, hard in self._hard for key in amounts if key in hard]
        if limits and resource not in self._known:
            if (existing := self._server.items(resource, namespace)) is None:
                lack = f"you may not list {resource.plural}"
                return Fault(UNKNOWN, f"ResourceQuota {limits[0][0]} counts them, and {lack}")
            self._known[resource] = set(map(objects.name, existing))
            for each in existing:
                self._used.update(_usage(each, resource))
        name = section(body, "metadata").get("name") or str(uuid4())
        if not limits or name in self._known[resource]:
            return None
        for quota, key, limit in limits:
            if self._used[key] + amounts[key] > millis(limit):
                detail = f"{key} in ResourceQuota {quota}"
                return Fault(Reason.QUOTA, f"{cause(Refusal(Reason.QUOTA, detail))}; raise it")
        self._known[resource].add(name)
        self._used.update(amounts)
        return None


def _made(kind: str, version: str, name: str, template: Json) -> Json:
    return template | {"kind": kind, "apiVersion": version, "metadata": {"name": name}}


def _usage(body: Json, resource: Resource) -> dict[str, int]:
    """By a quota's keys, in thousandths."""
    used = {} if resource.group else {resource.plural: 1000}
    if resource == _CLAIMS:
        size = section(body, "spec", "resources", "requests").get("storage") or 0
        used["requests.storage"] = millis(size)
        if named := section(body, "spec").get("storageClassName"):
            used |= {f"{named}.storageclass.storage.k8s.io/{k}": each for k, each in used.items()}
    return used | {f"count/{resource.plural}.{resource.group}".rstrip("."): 1000}
