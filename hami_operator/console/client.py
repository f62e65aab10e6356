"""Calling the API server as the user."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import orjson

from hami_operator import __version__
from hami_operator.console import AccessError
from hami_operator.console.kubeconfig import Target, credentials
from hami_operator.formats import Json, queues

PAGE = 1000
RENEW_SECONDS = 10
"""Credentials that are refused are fetched again, unless they are newer than this."""


class Resource(NamedTuple):
    plural: str
    group: str = ""
    version: str = "v1"

    def path(self, namespace: str, name: str = "") -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


NODES, PODS, QUOTAS = Resource("nodes"), Resource("pods"), Resource("resourcequotas")
CONFIG_MAPS, NAMESPACES = Resource("configmaps"), Resource("namespaces")
BUDGETS = Resource("poddisruptionbudgets", "policy")
PRIORITY_CLASSES = Resource("priorityclasses", "scheduling.k8s.io")
DEPLOYMENTS, DAEMON_SETS = Resource("deployments", "apps"), Resource("daemonsets", "apps")
WEBHOOKS = Resource("mutatingwebhookconfigurations", "admissionregistration.k8s.io")
GPU_QUEUES = Resource(queues.PLURAL, queues.GROUP, queues.VERSION)
RUNTIME_CLASSES = Resource("runtimeclasses", "node.k8s.io")


class Refused(AccessError):  # noqa: N818
    """The API server answered, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Forbidden(AccessError):  # noqa: N818
    def __init__(self, *permissions: str) -> None:
        super().__init__(f"you need permission to {', '.join(permissions)}")
        self.permissions = permissions


class Client:
    def __init__(self, target: Target, seconds: float | None = 60) -> None:
        cluster, self.namespace = target.cluster, target.namespace
        self.server = str(cluster.get("server", ""))
        self.now = datetime.now(UTC)
        """By the API server's clock, once it has answered."""
        name = cluster.get("tls-server-name")
        self._extensions = {"sni_hostname": name} if name else {}
        self._target, self._seconds, self._renewing = target, seconds, threading.Lock()
        self._http, self._connected = self._connect(), time.monotonic()

    def _connect(self) -> httpx2.Client:
        cluster, seconds = self._target.cluster, self._seconds
        tls, headers = credentials(cluster, self._target.user)
        try:
            return httpx2.Client(
                base_url=self.server,
                verify=tls,
                headers=[("User-Agent", f"kubectl-hami/{__version__}"), *headers],
                proxy=cluster.get("proxy-url") or None,
                timeout=httpx2.Timeout(seconds, connect=min(seconds or 10, 10)),
            )
        except (httpx2.InvalidURL, ValueError, ImportError) as error:
            raise AccessError(f"cannot use the kubeconfig's cluster: {error}") from None

    def close(self) -> None:
        self._http.close()

    def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return self.call(resource.path(namespace, name), _right("get", resource, namespace))
        except Refused as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def items(self, resource: Resource, namespace: str = "", **params: str) -> Iterator[Json]:
        for page in self.pages(resource, namespace, **params):
            yield from page["items"] or ()

    def pages(self, resource: Resource, namespace: str = "", **params: str) -> Iterator[Json]:
        """One consistent list."""
        right, params["limit"] = _right("list", resource, namespace), str(PAGE)
        while True:
            yield (page := self.call(resource.path(namespace), right, **params))
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    @contextmanager
    def watch(
        self, resource: Resource, namespace: str, since: str, seconds: int, **params: str
    ) -> Iterator[Iterator[Json]]:
        """The events after a version, until the time is up or the call is cut or falls silent."""
        params |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(seconds)}
        right, path = _right("watch", resource, namespace), resource.path(namespace)
        timeout = httpx2.Timeout(10, read=seconds * 1.25)
        with closing(self._send("GET", path, stream=True, params=params, timeout=timeout)) as reply:
            if not reply.is_success:
                self._answer(reply, right)
            yield _events(reply)

    def create(self, resource: Resource, namespace: str, body: Json, **params: str) -> Json:
        right = _right("create", resource, namespace)
        return self.call(resource.path(namespace), right, "POST", body, **params)

    def dry_run(
        self, resource: Resource, namespace: str, body: Json, patch: str = "", strict: bool = False
    ) -> tuple[Json, list[str]]:
        """What would be stored, and the warnings. `patch` is the media type of a change."""
        name = body["metadata"]["name"] if patch else ""
        response = self._send(
            "PATCH" if patch else "POST",
            resource.path(namespace, name),
            params={"dryRun": "All", "fieldValidation": "Strict" if strict else "Warn"},
            headers={"Content-Type": patch or "application/json"},
            json=body,
        )
        answer = self._answer(response, _right("patch" if patch else "create", resource, namespace))
        quoted = (each.partition('"')[2][:-1] for each in response.headers.get_list("Warning"))
        return answer, [re.sub(r"\\(.)", r"\1", each) for each in quoted]

    def patch(self, resource: Resource, target: Json, changes: Json, part: str = "") -> Json:
        """A strategic merge into that very object, or into its subresource `part`."""
        namespace, name, uid = map(target["metadata"].get, ("namespace", "name", "uid"))
        response = self._send(
            "PATCH",
            resource.path(namespace, name) + (part and f"/{part}"),
            headers={"Content-Type": "application/strategic-merge-patch+json"},
            json=changes | {"metadata": {"uid": uid}},
        )
        named = resource._replace(plural=f"{resource.plural}/{part}") if part else resource
        return self._answer(response, _right("patch", named, namespace))

    def delete_all(self, resource: Resource, namespace: str, labels: str) -> None:
        right = _right("deletecollection", resource, namespace)
        options = {"labelSelector": labels, "propagationPolicy": "Background"}
        self.call(resource.path(namespace), right, "DELETE", **options)

    def call(
        self, path: str, right: str, method: str = "GET", body: Json | None = None, /, **params: str
    ) -> Json:
        return self._answer(self._send(method, path, params=params, json=body), right)

    def _send(self, method: str, path: str, stream: bool = False, **parts: Any) -> httpx2.Response:
        """A long command outlives its token, so a refused one is renewed."""
        http = self._http
        try:
            request = http.build_request(method, path, extensions=self._extensions, **parts)
            response = http.send(request, stream=stream)
            if not response.is_success:
                response.read()
        except httpx2.HTTPError as error:
            raise AccessError(f"no answer from the API server at {self.server}: {error}") from None
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            with self._renewing:
                if time.monotonic() >= self._connected + RENEW_SECONDS:
                    self._http, self._connected = self._connect(), time.monotonic()
            if self._http is not http:
                return self._send(method, path, stream, **parts)
        return response

    def _answer(self, response: httpx2.Response, right: str) -> Json:
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED:
            raise AccessError(f"{self.server} does not accept your credentials; log in again")
        try:
            answer = dict(orjson.loads(response.content))
        except (ValueError, TypeError):
            message = f"{self.server} answered HTTP {status}, and not in JSON"
            # An API group that does not exist is not found in plain text.
            plain = response.text.strip() == "404 page not found"
            raise (Refused(status, message) if plain else AccessError(message)) from None
        if response.is_success:
            if date := response.headers.get("Date"):
                self.now = parsedate_to_datetime(date)
            return answer
        message = answer.get("message") or f"{self.server} answered HTTP {status}"
        # Admission plugins answer 403 too, and their words are worth passing on.
        if status == HTTPStatus.FORBIDDEN and f'cannot {right.split()[0]} resource "' in message:
            raise Forbidden(right)
        raise Refused(status, message)


def _events(response: httpx2.Response) -> Iterator[Json]:
    rest = b""
    with suppress(httpx2.HTTPError):
        # httpx's own lines also end at characters that JSON may hold, such as U+0085.
        for chunk in response.iter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            try:
                events = [dict(orjson.loads(line)) for line in lines if line]
            except (ValueError, TypeError):
                raise AccessError(
                    f"{response.url.host} answered a watch, and not in JSON"
                ) from None
            for event in events:
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"].get("message", ""))
                yield event


def _right(verb: str, resource: Resource, namespace: str) -> str:
    namespaced = resource in (PODS, QUOTAS, BUDGETS, DEPLOYMENTS, DAEMON_SETS)
    everywhere = " in all namespaces" if namespaced else ""
    return f"{verb} {resource.plural}" + (f" in namespace {namespace}" if namespace else everywhere)
