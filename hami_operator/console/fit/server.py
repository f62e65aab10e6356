"""What `fit` reads of the API server besides the books. Each thing is read once."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from hami_operator.console import client as api
from hami_operator.console.client import Client, Forbidden, Refused, Resource
from hami_operator.console.controllers import controller, revision
from hami_operator.console.fit import objects, offline
from hami_operator.formats import FormatError, Json
from hami_operator.formats.pods import LIVE, is_finished

_Value = TypeVar("_Value")
_MOST_OWNERS = 6


class Owned(NamedTuple):
    pod: Json
    outdated: bool
    """It is left from an earlier template of its Deployment or StatefulSet."""


class Server:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._known: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def _once(self, key: Hashable, read: Callable[[], _Value]) -> _Value:
        with self._lock:
            if key not in self._known:
                self._known[key] = read()
            value: _Value = self._known[key]
            return value

    def resource(self, body: Json) -> Resource | None:
        """None if the cluster has no such kind in that version."""
        group, version, path = _address(body)
        for each in self._document(path).get("resources") or ():
            if each["kind"] == body["kind"] and "/" not in each["name"]:
                return Resource(each["name"], group, version)
        return None

    def schemas(self, body: Json) -> Json:
        """Those of its group and version, by name. Every user may read them."""
        document = self._document(f"/openapi/v3{_address(body)[2]}")
        return dict(document.get("components", {}).get("schemas", {}))

    def check(self, body: Json, strict: bool = True) -> None:
        """Raises `FormatError` for the first field that its schema rules out."""
        for fault in offline.bad_fields(body, self.schemas(body), strict):
            raise FormatError(f"{objects.title(body)}: {fault}")

    def _document(self, path: str) -> Json:
        def read() -> Json:
            try:
                return self.client.call(path, f"get {path}")
            except Refused as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return {}
                raise

        return self._once(path, read)

    def items(self, resource: Resource, namespace: str = "") -> list[Json] | None:
        """None without the right."""

        def read() -> list[Json] | None:
            live = {"fieldSelector": LIVE} if resource == api.PODS else {}
            with suppress(Forbidden):
                return list(self.client.items(resource, namespace, **live))
            return None

        return self._once((resource, namespace), read)

    def owned(self, owner: Json) -> list[Owned]:
        """The live pods that are the object's, through any chain of controllers."""
        metadata = owner["metadata"]
        namespace = metadata.get("namespace", "")
        found = self._once(("owned", namespace), lambda: self._by_owner(namespace))
        pods = found.get(metadata["uid"], ())
        return [Owned(pod, _is_outdated(pod, made, owner)) for pod, made in pods]

    def finished(self, namespace: str) -> list[Json]:
        return list(filter(is_finished, self.client.items(api.PODS, namespace)))

    def _by_owner(self, namespace: str) -> dict[str, list[tuple[Json, int]]]:
        found: dict[str, list[tuple[Json, int]]] = {}
        for pod in self.items(api.PODS, namespace) or ():
            uids, body, made = [pod["metadata"]["uid"]], pod, 0
            while len(uids) < _MOST_OWNERS and (reference := controller(body))["uid"]:
                uids.append(reference["uid"])
                body = self._by_uid(reference, namespace).get(reference["uid"], {"metadata": {}})
                made = made or revision(body)
            for uid in uids:
                found.setdefault(uid, []).append((pod, made))
        return found

    def _by_uid(self, reference: Json, namespace: str) -> dict[str, Json]:
        def read() -> dict[str, Json]:
            with suppress(Refused):  # A node, which owns its static pods, is in no namespace.
                if resource := self.resource(reference):
                    return {b["metadata"]["uid"]: b for b in self.items(resource, namespace) or ()}
            return {}

        return self._once((reference["apiVersion"], reference["kind"], namespace), read)


def _is_outdated(pod: Json, made: int, owner: Json) -> bool:
    if owner["kind"] == "StatefulSet":
        has = objects.section(pod, "metadata", "labels").get("controller-revision-hash")
        return objects.section(owner, "status").get("updateRevision") not in (None, has)
    return made not in (0, revision(owner)) and owner["kind"] == "Deployment"


def _address(body: Json) -> tuple[str, str, str]:
    group, _, version = (quote(each, safe="") for each in str(body["apiVersion"]).rpartition("/"))
    return group, version, f"/apis/{group}/{version}" if group else f"/api/{version}"
