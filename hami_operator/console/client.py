"""Calling the API server as the user."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlencode

import orjson
import urllib3
from urllib3 import BaseHTTPResponse as Response
from urllib3.exceptions import HTTPError

from hami_operator import __version__
from hami_operator.console import AccessError, connections
from hami_operator.console.kubeconfig import Target, credentials
from hami_operator.formats import Json, queues

PAGE = 1000
RENEW_SECONDS = 10
"""Credentials that are refused are fetched again, unless they are newer than this."""
_JSON, STRATEGIC = "application/json", "application/strategic-merge-patch+json"
_HEADERS = (
    ("User-Agent", f"kubectl-hami/{__version__}"),
    ("Accept", "*/*"),
    ("Accept-Encoding", "gzip"),
)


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
LIMIT_RANGES, STATEFUL_SETS = Resource("limitranges"), Resource("statefulsets", "apps")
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
        self._target, self._renewing = target, threading.Lock()
        self._timeout = urllib3.Timeout(connect=min(seconds or 10, 10), read=seconds)
        self._http, self._connected = self._connect(), time.monotonic()

    def _connect(self) -> urllib3.PoolManager:
        tls, identity = credentials(self._target.cluster, self._target.user)
        http = connections.pool(self._target.cluster, tls)
        # They are sent as Latin-1, and the server reads a name as UTF-8.
        named = ((key, str(value).encode().decode("latin-1")) for key, value in identity)
        http.headers = urllib3.HTTPHeaderDict([*_HEADERS, *named])
        return http

    def close(self) -> None:
        self._http.clear()

    def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        # The API server unquotes a path before it splits it, and nothing has such a name.
        if any(each in (".", "..") or "/" in each or "%" in each for each in (name, namespace)):
            return None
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
        timeout = urllib3.Timeout(connect=10, read=seconds * 1.25)
        with closing(self._send("GET", path, params, stream=timeout)) as reply:
            if reply.status != HTTPStatus.OK:
                self._answer(reply, right)
            yield _events(reply, self.server)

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
            {"dryRun": "All", "fieldValidation": "Strict" if strict else "Warn"},
            body,
            patch or _JSON,
        )
        answer = self._answer(response, _right("patch" if patch else "create", resource, namespace))
        quoted = (each.partition('"')[2][:-1] for each in response.headers.getlist("Warning"))
        return answer, [re.sub(r"\\(.)", r"\1", each) for each in quoted]

    def patch(self, resource: Resource, target: Json, changes: Json, part: str = "") -> Json:
        """A strategic merge into that very object, or into its subresource `part`."""
        namespace, name, uid = map(target["metadata"].get, ("namespace", "name", "uid"))
        response = self._send(
            "PATCH",
            resource.path(namespace, name) + (part and f"/{part}"),
            {},
            changes | {"metadata": changes.get("metadata", {}) | {"uid": uid}},
            STRATEGIC,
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
        return self._answer(self._send(method, path, params, body), right)

    def _send(
        self,
        method: str,
        path: str,
        params: dict[str, str],
        body: Json | None = None,
        media: str = _JSON,
        stream: urllib3.Timeout | None = None,
    ) -> Response:
        """A long command outlives its token, so a refused one is renewed."""
        http = self._http
        try:
            response = http.urlopen(
                method,
                f"{self.server.rstrip('/')}{path}{'?' * bool(params)}{urlencode(params)}",
                body=None if body is None else json.dumps(body).encode(),
                headers=urllib3.HTTPHeaderDict(http.headers) | {"Content-Type": media},
                timeout=stream or self._timeout,
                preload_content=False,
                redirect=False,
            )
            if not stream or response.status != HTTPStatus.OK:
                response.read(cache_content=True)
        except (HTTPError, ValueError) as error:
            cause = error.__cause__ or error
            raise AccessError(f"no answer from the API server at {self.server}: {cause}") from None
        if response.status == HTTPStatus.UNAUTHORIZED:
            with self._renewing:
                if time.monotonic() >= self._connected + RENEW_SECONDS:
                    self._http, self._connected = self._connect(), time.monotonic()
            if self._http is not http:
                return self._send(method, path, params, body, media, stream)
        return response

    def _answer(self, response: Response, right: str) -> Json:
        status = response.status
        if status == HTTPStatus.UNAUTHORIZED:
            raise AccessError(f"{self.server} does not accept your credentials; log in again")
        try:
            answer = dict(orjson.loads(response.data))
        except (ValueError, TypeError):
            message = f"{self.server} answered HTTP {status}, and not in JSON"
            # An API group that does not exist is not found in plain text.
            plain = response.data.strip() == b"404 page not found"
            raise (Refused(status, message) if plain else AccessError(message)) from None
        if status < HTTPStatus.MULTIPLE_CHOICES:
            if date := response.headers.get("Date"):
                self.now = parsedate_to_datetime(date)
            return answer
        message = answer.get("message") or f"{self.server} answered HTTP {status}"
        # Admission plugins answer 403 too, and their words are worth passing on.
        if status == HTTPStatus.FORBIDDEN and f'cannot {right.split()[0]} resource "' in message:
            raise Forbidden(right)
        raise Refused(status, message)


def _events(response: Response, server: str) -> Iterator[Json]:
    rest = b""
    with suppress(HTTPError):
        while chunk := response.read1():
            *lines, rest = (rest + chunk).split(b"\n")
            try:
                events = [dict(orjson.loads(line)) for line in lines if line]
            except (ValueError, TypeError):
                raise AccessError(f"{server} answered a watch, and not in JSON") from None
            for event in events:
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"].get("message", ""))
                yield event


def _right(verb: str, resource: Resource, namespace: str) -> str:
    namespaced = resource in (PODS, QUOTAS, BUDGETS, DEPLOYMENTS, DAEMON_SETS)
    everywhere = " in all namespaces" if namespaced else ""
    return f"{verb} {resource.plural}" + (f" in namespace {namespace}" if namespace else everywhere)
