"""An object's pods as admission would leave them: by a dry run, or else by our own code alone."""

import re
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from uuid import UUID

from hami_operator.console import client as api
from hami_operator.console.client import Forbidden, Refused, Resource
from hami_operator.console.fit import objects, offline, updates
from hami_operator.console.fit.applying import Applying
from hami_operator.console.fit.manifest import Manifest
from hami_operator.console.fit.server import Server
from hami_operator.console.fit.tried import (
    OUR_WEBHOOK,
    POLICY,
    Fault,
    Part,
    Tried,
    fault_of,
    lacks_namespace,
)
from hami_operator.console.fit.workloads import Contents
from hami_operator.formats import FormatError, Json
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Reason

_WEBHOOK_DOWN = Fault(
    "WebhookDown",
    "the operator's webhook does not answer, so no GPU pod can be created; run kubectl hami doctor",
    final=False,
)
_NEEDED = {
    "ServiceAccount": (r'serviceaccount "(.+)" not found', "serviceAccountName"),
    "PriorityClass": (r"no PriorityClass with name (\S+) was found", "priorityClassName"),
    "RuntimeClass": (r'RuntimeClass "(.+)" not found', "runtimeClassName"),
}
"""How the API server misses each kind that a pod can need, and the field that names it."""
_POD_TEMPLATES = Resource("podtemplates")


class Admitting:
    def __init__(
        self,
        server: Server,
        manifest: Manifest,
        settings: PublicSettings,
        books_of: Callable[[str], Snapshot],
    ) -> None:
        self._server, self._manifest, self._applying = server, manifest, Applying(server, manifest)
        self._settings, self._books_of = settings, books_of
        self._is_down = False
        """A call to a webhook that is down can take 10 s, so we find that out only once."""

    def try_out(self, body: Json, contents: Contents, copies: bool) -> Tried:
        """With `copies`, a Pod stands for several like it, and none of them has its name."""
        namespace, is_pod = self._manifest.namespace(body), objects.is_pod(body)
        tried = Tried(updates.as_new(body, namespace), namespace, contents)
        if contents.mistake:
            tried.fault = Fault(Reason.BAD_REQUEST, contents.mistake)
        elif resource := self._applying.resource(tried):
            if not (is_pod and copies):
                self._applying.find(tried, resource)
            if tried.existing or not is_pod:
                self._applying.apply(tried, resource)
        tried.parts = list(map(Part, tried.contents.workloads))
        for part in () if tried.fault and tried.fault.final else tried.parts:
            if is_pod and tried.existing and tried.same_pods:
                part.pod = tried.existing | {"spec": tried.existing["spec"] | {"nodeName": ""}}
            else:
                self._admit(tried, part, is_pod and not (copies or tried.existing or tried.fault))
        return tried

    def _admit(self, tried: Tried, part: Part, as_written: bool) -> None:
        prefix = re.sub(r"[^a-z0-9]+", "-", objects.name(tried.body).lower()).strip("-")
        naming = {"namespace": tried.namespace, "generateName": f"{prefix[:50] or 'pod'}-"}
        pod = part.workload.pod | {"metadata": part.workload.pod["metadata"] | naming}
        is_homeless = False
        try:
            if not self._is_down:
                part.pod, part.warnings = self._create(tried, tried.body if as_written else pod)
                return
        except Forbidden:
            lack = "you may not create pods"
            tried.unchecked.append(f"LimitRanges, Pod Security and other webhooks ({lack})")
            if objects.is_pod(tried.body):
                self._applying.check_fields(tried)
        except Refused as error:
            if not (is_homeless := lacks_namespace(error)):
                part.fault = self._fault(tried, part, error)
        if not (part.fault or (tried.fault and tried.fault.final)):
            self._admit_offline(tried, part, pod)
        if part.pod and is_homeless:
            # Unlike a pod, this is validated and meets no LimitRange, quota or Pod Security.
            holder = {"metadata": naming, "template": {"spec": part.pod["spec"]}}
            holder["template"]["metadata"] = part.workload.pod["metadata"]
            self._applying.without_namespace(tried, _POD_TEMPLATES, holder)
        elif part.pod and self._is_down:
            tried.unchecked.append("LimitRanges, Pod Security and other webhooks (ours is down)")
            known = read_pod(part.pod, self._settings.defaults)
            part.fault = _WEBHOOK_DOWN if known.ours or known.request.asks else None

    def _create(self, tried: Tried, pod: Json) -> tuple[Json, list[str]]:
        """Getting round the lack of what will be there when the real pod is created."""
        # A controller drops the fields that it does not know.
        strict = not objects.is_custom(tried.body)
        try:
            return self._server.client.dry_run(api.PODS, tried.namespace, pod, strict=strict)
        except Refused as error:
            said = str(error)
            for kind, (pattern, key) in _NEEDED.items():
                named, home = re.search(pattern, said), tried.namespace * (kind == "ServiceAccount")
                brought = named and self._manifest.find(kind, named[1], home)
                if brought and (spec := _without(pod["spec"], key)) != pod["spec"]:
                    stored = self._create(tried, pod | {"spec": spec})
                    _restore(tried, stored[0], brought)
                    return stored
            is_bare = not (objects.is_pod(tried.body) or "ownerReferences" in pod["metadata"])
            if is_bare and POLICY.search(said) and OUR_WEBHOOK not in said:
                with suppress(Refused):  # Some policies refuse any pod without a controller.
                    return self._create(tried, _with_owner(pod, tried.body))
            raise

    def _fault(self, tried: Tried, part: Part, error: Refused) -> Fault | None:
        """None if the refusal would not be the real pod's."""
        said = str(error)
        if f"failed calling {OUR_WEBHOOK}" in said:
            self._is_down = True
            return None
        if error.status == HTTPStatus.CONFLICT:
            return None  # A Pod that the user may not get has passed, and exists.
        fault = fault_of(error)
        is_full = fault.reason == Reason.QUOTA and (tried.owned or not part.workload.count.pods)
        quotas = map(objects.name, self._manifest.all("ResourceQuota", tried.namespace))
        changes = any(re.search(rf"[qQ]uota:? {re.escape(n)}[ ,:]", said) for n in quotas)
        gets_defaults = "must specify" in said and self._manifest.all("LimitRange", tried.namespace)
        if is_full or changes or gets_defaults:
            # It is full of the pods that these replace, or the manifest may cure the refusal.
            tried.unchecked.append("LimitRanges and other webhooks (a quota refused the dry run)")
            return None
        return fault

    def _admit_offline(self, tried: Tried, part: Part, pod: Json) -> None:
        existing = self._server.items(api.PRIORITY_CLASSES)
        classes = (*self._manifest.all("PriorityClass"), *(existing or ()))
        known, spec = {objects.name(each): each for each in classes}, pod["spec"]
        try:
            if objects.is_custom(tried.body):  # Its own schema may say nothing of the template.
                self._server.check(pod | {"apiVersion": "v1", "kind": "Pod"}, strict=False)
            if existing is not None or spec.get("priorityClassName") in known:
                pod = pod | {"spec": spec | offline.priority(spec, known)}
            stored = offline.admitted(pod, self._settings, self._books_of(tried.namespace))
            hash(read_pod(stored.pod, self._settings.defaults))
            part.pod, part.warnings = stored
        except FormatError as error:
            part.fault = Fault(Reason.BAD_REQUEST, str(error))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise FormatError(
                f"{objects.title(tried.body)}: the pod's spec is malformed; "
                "kubectl apply --dry-run=server names the field"
            ) from None


def _without(spec: Json, key: str) -> Json:
    """`serviceAccountName` has the older name `serviceAccount`."""
    return {k: each for k, each in spec.items() if k not in (key, key.removesuffix("Name"))}


def _restore(tried: Tried, pod: Json, brought: Json) -> None:
    if brought["kind"] == "PriorityClass":
        name = objects.name(brought)
        pod["spec"] |= offline.priority({"priorityClassName": name}, {name: brought})
    elif brought["kind"] == "RuntimeClass":
        tried.unchecked.append(f"the new {objects.title(brought)}")


def _with_owner(pod: Json, body: Json) -> Json:
    api_version, kind = body["apiVersion"], body["kind"]
    kind = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(kind, kind)
    owner = {"apiVersion": api_version, "kind": kind, "name": objects.name(body)}
    reference = owner | {"uid": str(UUID(int=0)), "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [reference]}}
