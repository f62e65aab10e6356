"""A dry run of `kubectl apply` for one object."""

import re
from contextlib import suppress
from http import HTTPStatus

from hami_operator.console.client import Forbidden, Refused, Resource
from hami_operator.console.fit import objects, offline, updates
from hami_operator.console.fit.answers import REFUSED
from hami_operator.console.fit.manifest import Manifest
from hami_operator.console.fit.server import Server
from hami_operator.console.fit.tried import POLICY, Fault, Tried, fault_of, lacks_namespace
from hami_operator.console.fit.workloads import read_contents
from hami_operator.formats import Json

_IMMUTABLE = re.compile(r"field is immutable|Forbidden: (pod )?updates|cannot change the GPUs")
_STAND_IN = "default"
"""Validation is the same in every namespace, so this one does for one that is yet to be made."""


class Applying:
    def __init__(self, server: Server, manifest: Manifest) -> None:
        self._server, self._client, self._manifest = server, server.client, manifest

    def resource(self, tried: Tried) -> Resource | None:
        body = tried.body
        if resource := self._server.resource(body):
            return resource
        tried.unchecked.append(f"the fields of the new kind {body['kind']}")
        if not self._manifest.defines(body):
            advice = "check its kind and apiVersion" + ", or install its CRD" * objects.is_custom(
                body
            )
            message = f"the cluster has no kind {body['kind']} in {body['apiVersion']}; {advice}"
            tried.fault = Fault(REFUSED, message, final=False)
        return None

    def find(self, tried: Tried, resource: Resource) -> None:
        """The object of that name, and its pods."""
        if not (name := tried.body["metadata"].get("name")):
            return
        try:
            with suppress(Refused):  # For a name that no object can have.
                tried.existing = self._client.find(resource, str(name), tried.namespace)
        except Forbidden:
            tried.unchecked.append("whether it exists and replaces its pods (you may not get it)")
        # A CronJob's next run comes on top of its last.
        if tried.existing and tried.body["kind"] != "CronJob":
            tried.owned = self._server.owned(tried.existing)

    def apply(self, tried: Tried, resource: Resource) -> None:
        existing = tried.existing
        body, form = updates.patch(tried.body, existing) if existing else (tried.body, "")
        try:
            stored = self._client.dry_run(resource, tried.namespace, body, form, strict=True)
        except Forbidden:
            self.check_fields(tried)
            self._compare_offline(tried)
        except Refused as error:
            self._judge(tried, resource, error)
        else:
            tried.body, tried.warnings = stored
            tried.contents = tried.contents._replace(workloads=read_contents(tried.body).workloads)
            tried.same_pods = bool(existing) and (
                objects.is_pod(tried.body) or _templates(existing) == _templates(tried.body)
            )

    def _compare_offline(self, tried: Tried) -> None:
        if not (existing := tried.existing):
            return
        tried.same_pods = updates.is_within(_templates(tried.body), _templates(existing))
        if "replicas" in existing.get("spec", {}):  # A manifest without a count keeps this one.
            spec = {"replicas": existing["spec"]["replicas"]} | tried.body["spec"]
            workloads = read_contents(tried.body | {"spec": spec}).workloads
            tried.contents = tried.contents._replace(workloads=workloads)

    def _judge(self, tried: Tried, resource: Resource, error: Refused) -> None:
        if error.status == HTTPStatus.CONFLICT:  # It has passed every check, and it exists.
            return
        if lacks_namespace(error):
            self.without_namespace(tried, resource, tried.body)
        elif tried.existing and _IMMUTABLE.search(str(error)):
            message = "it exists and cannot be changed in this way; use kubectl replace --force"
            tried.fault = Fault(REFUSED, message, final=False)
        else:
            tried.fault = fault_of(error)

    def without_namespace(self, tried: Tried, resource: Resource, body: Json) -> None:
        """Find what is wrong with the body in any namespace."""
        if self._manifest.find("Namespace", tried.namespace):
            tried.unchecked.append(
                f"Pod Security and webhooks in the new namespace {tried.namespace}"
            )
        else:
            tried.fault = Fault(
                REFUSED, f"there is no namespace {tried.namespace}; create it", False
            )
        try:
            strict = body is tried.body or not objects.is_custom(tried.body)
            self._client.dry_run(resource, _STAND_IN, updates.as_new(body, _STAND_IN), "", strict)
        except Forbidden:
            self.check_fields(tried)
        except Refused as error:
            invalid = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
            if invalid and not POLICY.search(str(error)):
                tried.fault = fault_of(error)

    def check_fields(self, tried: Tried) -> None:
        """As far as that can be done without a dry run."""
        tried.unchecked.append("the values of its fields (you may not apply it)")
        faults = list(offline.bad_fields(tried.body, self._server.schemas(tried.body)))
        if not (objects.is_pod(tried.body) or objects.is_custom(tried.body)):
            faults += offline.requests_alone(tried.contents.workloads[0].pod)
        if faults:
            tried.fault = Fault(REFUSED, ", ".join(faults))


def _templates(body: Json | None) -> list[Json]:
    return [each.pod for each in read_contents(body).workloads] if body else []
